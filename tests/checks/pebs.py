# SPDX-License-Identifier: GPL-2.0-only
"""Checks of precise sampling, and of the events that need an extra MSR.

Each is judged by what is known of its workload, and then against the stock host.
"""
import re
import statistics
import subprocess
from collections import Counter

from checks.lbr import MIN_SAMPLES, expect_nearly_all, judge_any_branch
from harness.common import BUILD, Broken, Failed, expect
from harness.perf_check import check, counts, perf_script
from harness.workload import Workload

MISC_EXACT_IP = 1 << 14
LOOP_ROUNDS, LOOP_ROUND, LOOP_PERIOD = 1000000, 10, 100003
CHASE_ROUNDS, CHASE_PERIOD = 1000000, 10007
SHORT_PERIODS = (5003, 7001)
SPRAWL_JUMPS = 10 * 32768
# What perf mem asks for by default, in cycles
MIN_LATENCY = 30


def like_host(commands, percent=0):
    """Define a check from a function that judges one result, and gives figures to compare."""
    def register(measure):
        def judge(result, host):
            try:
                expect(not host.status, f"status {host.status}")
                wanted = measure(host)
            except (Failed, OSError) as error:
                raise Broken(f"on the host: {error}\n{host.output}") from None
            found = measure(result)
            for name, value in wanted.items():
                expect(found[name] == value
                       or percent and abs(found[name] - value) <= value * percent / 100,
                       f"{name}: {found[name]}, and {value} on the host")
            return "; ".join(f"{name}: {found[name]} (host {value})"
                             for name, value in wanted.items())

        judge.__name__ = measure.__name__
        return check(commands, needs_reference=True)(judge)
    return register


def precise_ips(result):
    """The samples' addresses.  Each must come from a PEBS record."""
    samples = re.findall(r"PERF_RECORD_SAMPLE\(IP, (\w+)\): \S+ (\w+)",
                         perf_script(result, "ip", "--dump-raw-trace"))
    expect(len(samples) >= MIN_SAMPLES, f"only {len(samples)} samples")
    vague = sum(not int(misc, 16) & MISC_EXACT_IP for misc, _ in samples)
    expect(not vague, f"{vague} of {len(samples)} samples are not exact")
    return [int(ip, 16) for _, ip in samples]


def in_main_loop(program, ips):
    return [ip for ip in ips if program.function(ip) == "main_loop"]


def chase_load():
    """The address of the load in the loop of "chase": where its backward branch goes."""
    return next(insn.target for address, insn in Workload("chase").code.items()
                if insn.function == "main_loop" and insn.mnemonic == "jne"
                and insn.target < address)


def share_on_load(result):
    """Skid would blame the instructions after the load that takes the time."""
    ips = in_main_loop(Workload("chase"), precise_ips(result))
    on_load = ips.count(chase_load())
    expect(on_load >= max(MIN_SAMPLES, 0.85 * len(ips)),
           f"only {on_load} of the loop's {len(ips)} samples are on its load")
    return {"percent on the load": round(100 * on_load / len(ips))}


@like_host("perf record -e cycles:ppp chase 2000000", percent=15)
def precise_cycles(result):
    return share_on_load(result)


@like_host("perf record -e cycles:ppp -b branches 400000", percent=5)
def precise_branches(result):
    """A stack is from the moment of its record, so it leads to the sampled instruction."""
    program = Workload("branches")
    precise_ips(result)
    judge_any_branch(result)

    samples = [[int(word, 16) for word in words]
               for words in re.findall(r"^ *(\w+) 0x(\w+)/0x(\w+)/",
                                       perf_script(result, "ip,brstack"), re.M)]
    samples = [sample for sample in samples if all(map(program.function, sample))]

    def leads_to_sample(sample):
        ip, source, target = sample
        return ip == source or program.falls_through(target, ip)

    expect_nearly_all(samples, leads_to_sample, "lead to their sample")
    return {"percent of stacks that lead to their sample":
            round(100 * sum(map(leads_to_sample, samples)) / len(samples))}


@check("perf record -e instructions:uppp -b -c 100003 branches 200000")
def precise_filter(result):
    """This event applies its own branch filter.  That shows only as a boot's first profile."""
    stacks = [line for line in perf_script(result, "ip,brstack").splitlines() if "/" in line]
    expect(len(stacks) >= 20, f"only {len(stacks)} samples have a branch stack")


@like_host(f"perf record -e instructions:ppp -c {LOOP_PERIOD} loop {LOOP_ROUNDS}", percent=6)
def precise_instructions(result):
    """The kernel's instructions take some of the periods, and shift the others."""
    found = len(in_main_loop(Workload("loop"), precise_ips(result)))
    wanted = LOOP_ROUNDS * LOOP_ROUND / LOOP_PERIOD
    expect(abs(found - wanted) <= 0.06 * wanted,
           f"{found} samples in the loop, not {wanted:.0f}")
    return {"samples in the loop": found}


@like_host(f"perf record -e instructions:uppp -c {LOOP_PERIOD} loop {LOOP_ROUNDS}")
def precise_stride(result):
    """Without the kernel, each sample is exactly a period after the last."""
    ips = precise_ips(result)
    wanted = LOOP_ROUNDS * LOOP_ROUND // LOOP_PERIOD
    expect(len(ips) == wanted, f"{len(ips)} samples, not {wanted}")

    places = sorted(set(ips))
    expect(len(places) == LOOP_ROUND, f"samples on {len(places)} instructions")
    steps = Counter((places.index(later) - places.index(earlier)) % LOOP_ROUND
                    for earlier, later in zip(ips, ips[1:]))
    # A record that is the first to touch its page comes after an EPT violation.
    expect(steps[LOOP_PERIOD % LOOP_ROUND] >= len(ips) - 4, f"steps between samples: {steps}")
    return {"samples": len(ips)}


@like_host(f"perf record -e mem_inst_retired.all_loads:upp -c {CHASE_PERIOD} chase {CHASE_ROUNDS}")
def precise_loads(result):
    ips = precise_ips(result)
    wanted = CHASE_ROUNDS // CHASE_PERIOD
    expect(ips == [chase_load()] * wanted,
           f"{ips.count(chase_load())} of {len(ips)} samples are on the load, not {wanted}")
    return {"samples": len(ips)}


# Raw samples cannot be batched, so each record reaches the threshold.
@check(f"perf stat -x, -o stat -e cycles:u loop {LOOP_ROUNDS}\n"
       f"perf record -R -e cycles/period={SHORT_PERIODS[0]}/pp "
       f"-e cycles/period={SHORT_PERIODS[1]}/pp loop {LOOP_ROUNDS}")
def two_precise(result):
    """Sampling goes on after a record is written in the handler, where its PMI is masked."""
    found = len(in_main_loop(Workload("loop"), precise_ips(result)))
    wanted = sum(counts(result, "stat")["cycles:u"] // period for period in SHORT_PERIODS)
    expect(found >= wanted / 2, f"{found} samples in the loop, of {wanted}")
    return f"{found} samples in the loop, of {wanted}"


def chase_array():
    symbols = subprocess.check_output(["nm", "-S", BUILD / "workloads/chase"], text=True)
    start, size = (int(word, 16) for word in re.search(r"(\w+) (\w+) B lines", symbols).groups())
    return range(start, start + size, 64)


@like_host("perf mem record chase 1500000\nperf mem report --stdio >report")
def mem(result):
    """Loads have their true address, the level that served them, and its latency."""
    lines, load = chase_array(), chase_load()
    samples = re.findall(r"(mem-loads,|mem-stores)\S* +(\w+) .*\|LVL (.*?)\|.*?"
                         r"BLK +\S+ +(\d+) +(\w+)$",
                         perf_script(result, "event,addr,data_src,weight,ip"), re.M)
    loads = [(int(address, 16), level, int(weight))
             for event, address, level, weight, ip in samples
             if event == "mem-loads," and int(ip, 16) == load]
    expect(len(loads) >= MIN_SAMPLES, f"only {len(loads)} samples of the load")
    for address, _, weight in loads:
        expect(address in lines, f"{address:#x} is not the start of a line in the array")
        expect(weight > MIN_LATENCY, f"a latency of {weight}")
    expect(len({address for address, _, _ in loads}) > len(loads) / 2, "the addresses repeat")

    expect(any(event == "mem-stores" and int(address, 16) in lines
               for event, address, *_ in samples), "no sample of a store to the array")
    level = statistics.mode(level for _, level, _ in loads)
    expect(re.search(rf"{level} +\[\.\] main_loop", result.text("report")),
           f"the report has no {level} in main_loop")
    return {"level": level, "latency": statistics.median(weight for _, _, weight in loads)}


def extra_events(cpu):
    frontend = "0x3" if cpu == "gnr" else "0x1"
    offcore = "0x2a" if cpu in ("spr", "gnr") else "0xb7"
    return (f"perf stat -x, -o code -e cpu/event=0xc6,umask={frontend},frontend=0x13,name=n/u "
            "sprawl 10\n"
            f"perf stat -x, -o data -e cpu/event={offcore},umask=0x1,offcore_rsp=0x10001,name=n/u "
            "chase 200000")


@like_host(extra_events, percent=1)
def extra_msrs(result):
    """Each jump of one workload misses L2, and so does each load of the other."""
    found = {"fetches": counts(result, "code")["n"], "loads": counts(result, "data")["n"]}
    for name, wanted in ("fetches", SPRAWL_JUMPS), ("loads", 200000):
        expect(abs(found[name] - wanted) <= wanted / 20,
               f"{found[name]} {name} missed L2, not {wanted}")
    return found


@check("perf record -e branches:u -c 1 loop 10 || echo refused >refused\n"
       "dmesg >dmesg; cat /proc/cpuinfo >cpuinfo")
def no_bts(result):
    """Linux sees the debug store, but leaves BTS, which perf uses for this event, alone."""
    flags = re.search(r"^flags\s*: (.*)", result.text("cpuinfo"), re.M)[1].split()
    expect("dts" in flags, "the CPU has no debug store")
    expect("bts" not in flags, "the CPU claims to have BTS")
    expect((result.directory / "refused").exists(), "perf traced branches")
    expect("MSR access error" not in result.text("dmesg"), "the kernel logged an MSR error")
