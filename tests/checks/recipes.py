# SPDX-License-Identifier: GPL-2.0-only
"""Checks of what people do with perf, mostly the recipes of Documentation/recipes.md."""
import os
import re
import subprocess
from collections import Counter, defaultdict

from checks import runner
from checks.lbr import judge_any_branch
from checks.pebs import like_host
from checks.topdown import MAX_POINTS_APART, shares, stat_command
from harness.common import BUILD, ROOT, Broken, Failed, Result, expect
from harness.perf_check import HIDE_KALLSYMS, check
from harness.workload import Workload

# perf2bolt knows its job by its name, so /usr/bin/perf2bolt-19 will not do.
LLVM = "/usr/lib/llvm-19/bin"
LUA = BUILD / "recipes/lua"
SCRIPTS = {name: ROOT / f"tests/programs/lua/{name}.lua" for name in ("sort", "match")}
MIN_OVERLAP = 90

# Once the guest takes samples, it runs only while the host looks, so it need not run for long.
# What is said in the kernel's log is all that gets out of --beside.
BESIDE = HIDE_KALLSYMS + """\
cd /tmp
mount -t tracefs none /sys/kernel/tracing
qemu=$(pidof qemu-system-x86_64)
echo "kill -CONT $qemu; sleep {seconds}; kill -STOP $qemu" >look
say() {{ while read -r line; do echo "$1: $line" >/dev/kmsg; done; }}
until [ $(cat /sys/kernel/debug/kvm/nmi_injections) -gt 10 ]; do sleep 0.02; done
kill -STOP $qemu
{commands}
echo yes | say finished
kill -CONT $qemu
"""
# How a PMI exits.  Only its vector tells a mediated guest's from the host's timer.
PMI_EXITS = {"perf": ("EXCEPTION_NMI", "0x80000202"),
             "mediated": ("EXTERNAL_INTERRUPT", "0x800000f5")}
HOST_PROFILERS = {
    "default": "perf record -a",
    "precise": "perf kvm record -a -e cycles:Gpp",
    "kvm": "perf kvm record -a",
    "clock": "perf kvm record -a -e cpu-clock",
}
MIN_HOST_SAMPLES = 15

C2C_PERIOD, CHASE_ROUNDS, CHASE_LINES = 1009, 100000, 65536

# For each event of level 1, perf's name for its metric and for the two parts of that
LEVEL_2 = {
    "retiring": ("retiring", "heavy_operations", "light_operations"),
    "bad-spec": ("bad_speculation", "branch_mispredicts", "machine_clears"),
    "fe-bound": ("frontend_bound", "fetch_latency", "fetch_bandwidth"),
    "be-bound": ("backend_bound", "memory_bound", "core_bound"),
}
BOTTLENECKS = {"chase": "memory_bound", "coinflip": "branch_mispredicts"}
MUX_INTERVAL = "/sys/bus/event_source/devices/cpu/perf_event_mux_interval_ms"


def tool(*argv):
    """Run a program outside the machine, where the LLVM tools must find our perf."""
    path = os.pathsep.join([str(BUILD / "bin"), LLVM, os.environ["PATH"]])
    process = subprocess.run(argv, env=os.environ | {"PATH": path}, text=True, errors="replace",
                             stdout=subprocess.PIPE, stderr=subprocess.STDOUT, timeout=600)
    expect(not process.returncode, f"{argv[0]}: status {process.returncode}\n{process.stdout}")
    return process.stdout


def on_host(measure, host, *arguments):
    try:
        expect(not host.status, f"status {host.status}")
        return measure(host, *arguments)
    except (Failed, OSError) as error:
        raise Broken(f"on the host: {error}\n{host.output}") from None


class Bolt:
    RECORD = "perf record -e cycles:u -j any,u -c 20011"

    def convert(self, data, profile):
        log = tool("perf2bolt", "-p", data, "-o", profile, LUA)
        expect("mismatching disassembled function contents: 0 " in log,
               f"some branch records do not fit the program\n{log}")

    def overlap(self, *profiles):
        """The share of all branches that both have.  A line is FROM TO MISPREDICTS COUNT."""
        shares = []
        for profile in profiles:
            branches = Counter()
            for *ends, _, count in map(str.split, profile.read_text().splitlines()):
                branches[tuple(ends)] += int(count)
            total = branches.total()
            shares.append(Counter({ends: count / total for ends, count in branches.items()}))
        return 100 * (shares[0] & shares[1]).total()

    def optimise(self, profile, program):
        log = tool("llvm-bolt", LUA, "-o", program, "-data", profile, "-reorder-blocks=ext-tsp",
                   "-reorder-functions=cdsort", "-split-functions", "-dyno-stats")
        expect(re.search(r" : taken branches \(-", log), f"BOLT saved no taken branch\n{log}")


class AutoFdo:
    RECORD = "perf record -b -e br_inst_retired.near_taken:uppp -c 1009"

    def convert(self, data, profile):
        tool("llvm-profgen", "--binary", LUA, "--perfdata", data, "--output", profile)

    def overlap(self, *profiles):
        report = tool("llvm-profdata", "overlap", "--sample", *profiles)
        return float(re.search(r"Whole program profile similarity: (.*)%", report)[1])

    def optimise(self, profile, program):
        log = tool(ROOT / "tests/programs/lua/build", BUILD / "src/lua", program,
                   f"-fprofile-sample-use={profile}", "-Rpass=sample-profile-inline")
        expect("to match profiling context" in log, f"clang made no use of the profile\n{log}")


def profile_of(result, optimiser, script):
    profile = result.directory / f"{script}.profile"
    optimiser.convert(result.directory / script, profile)
    return profile


def lua_check(optimiser, *scripts, **settings):
    return check("\n".join(f"{optimiser.RECORD} -o {name} lua /cwd/{name}.lua" for name in scripts),
                 files=(LUA, *SCRIPTS.values()), **settings)


def judge_recipe(optimiser, result, host):
    wanted = on_host(profile_of, host, optimiser, "sort")
    found = profile_of(result, optimiser, "sort")
    overlap = optimiser.overlap(wanted, found)
    expect(overlap >= MIN_OVERLAP, f"the profile overlaps the host's by only {overlap:.1f}%")

    program = result.directory / "lua"
    optimiser.optimise(found, program)
    for script in SCRIPTS.values():
        expect(tool(program, script) == tool(LUA, script),
               f"the optimised Lua gets {script.name} wrong")
    return f"the profile overlaps the host's by {overlap:.1f}%"


def judge_control(optimiser, result):
    overlap = optimiser.overlap(*(profile_of(result, optimiser, name) for name in SCRIPTS))
    expect(overlap < MIN_OVERLAP, f"the profiles of two scripts overlap by {overlap:.1f}%")
    return f"the profiles of two scripts overlap by {overlap:.1f}%"


@lua_check(Bolt, "sort", needs_reference=True)
def bolt(result, host):
    """The profile is like the host's, and the program that is made from it works."""
    return judge_recipe(Bolt(), result, host)


@lua_check(AutoFdo, "sort", needs_reference=True)
def autofdo(result, host):
    return judge_recipe(AutoFdo(), result, host)


@lua_check(Bolt, *SCRIPTS)
def bolt_control(result):
    """It takes more than the same interpreter to reach the bar."""
    return judge_control(Bolt(), result)


@lua_check(AutoFdo, *SCRIPTS)
def autofdo_control(result):
    return judge_control(AutoFdo(), result)


def beside_guest(machine, commands, seconds):
    """Run commands on the host while a guest profiles, unharmed.  Give what they said, by topic."""
    machine.settings["cwd"] = ROOT
    log = machine.run("--guest", "--verbose", "--out", machine.directory,
                      "--beside", BESIDE.format(commands=commands, seconds=seconds),
                      "--", "sh", "-c",
                      f"{HIDE_KALLSYMS}perf record -o $OUT/perf.data -e cycles:u -c 200003 -b "
                      "branches 4000000").stderr
    said = defaultdict(str)
    for topic, line in re.findall(r"^host: (\w+): (.*\n)", log, re.M):
        said[topic] += line
    if not said["finished"]:
        raise Broken(f"the guest ended before the host's commands\n{log}")
    judge_any_branch(Result(option(machine, "cpu"), machine.directory))
    return said


def option(machine, name):
    return next(word.partition("=")[2] for word in machine.argv[1:]
                if word.startswith(f"--{name}="))


@runner.check
def kvm_record(machine):
    """A timer sees into a guest in both modes, a counter in one, and a precise event in none."""
    said = beside_guest(machine, "".join(
        f"{command} -F 1000 -o {name} sh look 2>&1 | tail -n 3 | say {name}\n"
        f"perf kvm -i {name} report --stdio -n --sort sym 2>&1 | say {name}\n"
        for name, command in HOST_PROFILERS.items()), seconds=0.04)
    mediated = option(machine, "mode") == "mediated"
    program, found = Workload("branches"), {}
    for name, command in HOST_PROFILERS.items():
        refused = mediated and name == "precise"
        runner.holds(said[name], "Failure to open" if refused else "Captured and wrote")
        samples = re.findall(r"% +(\d+) +\[([gu])\] (\w+)", said[name])
        if name == "clock" or name == "kvm" and not mediated:
            found[command] = sum(int(count) for count, level, address in samples
                                 if level == "u" and program.function(int(address, 16)))
            expect(found[command] >= MIN_HOST_SAMPLES,
                   f"{command}: {found[command]} samples in the guest's program\n{said[name]}")
        else:
            expect(not samples, f"{command} saw into the guest\n{said[name]}")
    return "; ".join(f"{command}: {count} samples" for command, count in found.items())


@runner.check
def kvm_stat(machine):
    """It counts the exits that the guest's samples cause, each of which starts with a PMI."""
    reason, info = PMI_EXITS[option(machine, "mode")]
    said = beside_guest(machine, "perf kvm stat record -a sh look 2>&1 | tail -n 3 | say exits\n"
                        "perf kvm stat report --stdio 2>&1 | say exits\n"
                        f"perf script -i perf.data.guest | grep -c 'kvm_exit.*intr_info {info}' "
                        "| say pmis",
                        seconds=0.2)
    exits = {name: int(count)
             for name, count in re.findall(r"^([A-Z_]+) +(\d+) ", said["exits"], re.M)}
    pmis = int(said["pmis"])

    # The report leaves out the last exit if the recording ends before the guest is entered again.
    expect(exits.get(reason, 0) + 1 >= pmis >= 20 and exits.get("MSR_WRITE", 0) + 1 >= pmis,
           f"{pmis} PMIs\n{said['exits']}")
    return f"{pmis} PMIs; " + ", ".join(f"{count} {name}" for name, count in exits.items())


@like_host(f"perf c2c record -- --all-user -c {C2C_PERIOD} chase {CHASE_ROUNDS}\n"
           "perf c2c report --stdio >report", percent=5)
def c2c(result):
    """The chase stores to each of its lines once, and then loads them from L3."""
    report, found = result.text("report"), {}
    runner.holds(report, "Shared Data Cache Line Table")
    for row, accesses in ("Load LLC hit", CHASE_ROUNDS), ("Store L1D Miss", CHASE_LINES):
        found[row] = int(re.search(rf"{row} +: +(\d+)", report)[1])
        wanted = accesses / C2C_PERIOD
        expect(abs(found[row] - wanted) <= wanted / 10, f"{row}: {found[row]}, not {wanted:.0f}")
    return found


def metrics(result, name):
    """The metrics in percent, from a file of "perf stat -x, -M".  Each must be a number."""
    found = re.findall(r",([^,]*),% +tma_(\w+)", result.text(name))
    for value, metric in found:
        expect(re.fullmatch(r"[\d.]+", value), f"{name}: {metric} is {value!r}")
    return {metric: float(value) for value, metric in found}


@check(f'trap "echo $(cat {MUX_INTERVAL}) >{MUX_INTERVAL}" EXIT; echo 1 >{MUX_INTERVAL}\n'
       + "".join(f"perf stat -x, -M TopdownL2 -o {name} {name} 2000000\n" for name in BOTTLENECKS))
def level_2(result):
    """On Ice Lake it takes more events than there are counters, so the shares are estimates."""
    seen = []
    for workload, bottleneck in BOTTLENECKS.items():
        found = metrics(result, workload)
        expect(len(found) == 2 * len(LEVEL_2) and max(found, key=found.get) == bottleneck,
               f"{workload}: {found}")
        seen.append(f"{workload}: {bottleneck} {found[bottleneck]}%")
    return "; ".join(seen)


def measure_parts(cpu):
    """The events for the parts of one metric fit into the counters, so these shares are exact.

    The kernel is left out: only the host's has enough memory to use huge pages.
    """
    return "".join(f"{stat_command(cpu)} --all-user -o {name} {name} 200000\n"
                   + "".join(f"perf stat -x, -M tma_{metric}_group --all-user -o {name}.{event} "
                             f"{name} 200000\n" for event, (metric, *_) in LEVEL_2.items())
                   for name in BOTTLENECKS)


def parts(result, workload):
    found = {}
    for event, share in shares(result, workload).items():
        pair = metrics(result, f"{workload}.{event}")
        expect(pair.keys() == set(LEVEL_2[event][1:])
               and abs(sum(pair.values()) - share) <= MAX_POINTS_APART,
               f"{workload}: {event} is {share:.1f}%, and its parts are {pair}")
        found |= pair
    return found


@check(measure_parts, needs_reference=True)
def level_2_parts(result, host):
    """Each pair of metrics adds up to its parent, and a guest gets the host's."""
    worst = 0
    for workload in BOTTLENECKS:
        wanted = on_host(parts, host, workload)
        for metric, share in parts(result, workload).items():
            worst = max(worst, abs(share - wanted[metric]))
            expect(worst <= MAX_POINTS_APART,
                   f"{workload}: {metric} is {share}%, and {wanted[metric]}% on the host")
    return f"at most {worst:.1f} points from the host"
