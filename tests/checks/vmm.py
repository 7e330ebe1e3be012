# SPDX-License-Identifier: GPL-2.0-only
"""Checks that QEMU's VMs are not harmed by the series, and that one which asks gets all of it."""
import re
import shlex
import shutil
import subprocess

from checks import runner
from checks.lbr import MIN_SAMPLES
from checks.pebs import LOOP_ROUND
from checks.qemu import DS_AREA, LONG_RUN, SHORT_RUN, migrate
from harness.common import BUILD, Broken, expect
from harness.perf_check import HIDE_KALLSYMS, check

TINY_VM = tuple(BUILD / "kit" / name for name in ("ask-guest", "probe", "guest.bin"))
READ_PARAMETERS = ("grep -H Y /sys/module/kvm_intel/parameters/enable_*_pmu >on || :\n"
                   "cat /proc/cmdline >cmdline\n")

ARCH_LBR_CPUS = ("spr", "gnr", "cwf")
DS_PEBS_CPUS = ("icx", "spr", "gnr")
# QEMU's name for each host, its model number, and its LBR format
MODELS = {"bdx": ("Broadwell", 79, 4), "skx": ("Skylake-Server", 85, 5),
          "icx": ("Icelake-Server", 106, 5), "spr": ("SapphireRapids", 143, 0x3f),
          "gnr": ("GraniteRapids", 173, 0x3f), "cwf": ("ClearwaterForest", 221, 0x3f)}
FEATURES = ("version", "general", "fixed", "lbr", "topdown", "pebs")

# The flags of a usual Windows VM
HYPER_V = "hv-relaxed,hv-vapic,hv-time,hv-vpindex,hv-runtime,hv-synic,hv-stimer"
WINDOWS, PASSTHROUGH = f"host,{HYPER_V}", "host,hv-passthrough"
NO_PMU, UNFILTERED_NO_PMU = "host,pmu=off", "host,migratable=off,pmu=off"
NO_DS = "host,migratable=off,ds=off"
ASKS = "host,host-pmu-caps=on"

# Cloud Hypervisor adds 28 MSRs to KVM's list, and starts no VM if that makes more than 256.
MOST_MSRS = 228


def facts(text):
    return dict(line.partition(" ")[::2] for line in text.splitlines())


def features(view):
    return {name: view.get(name) for name in FEATURES}


def started(view, setting):
    expect("error" not in view, f"-cpu {setting} does not start: {view.get('error')}")
    return view


def tiny_vms(settings):
    """Define a check that starts a VM for each -cpu, with any further options, of settings(cpu).

    Its judge gets the result, and what each of those VMs saw.
    """
    def script(cpu):
        return READ_PARAMETERS + "/cwd/probe kvm >offer\n" + "".join(
            f"/cwd/ask-guest qemu-system-x86_64 {shlex.join(setting.split())} >vm{number}\n"
            for number, setting in enumerate(settings(cpu)))

    def register(function):
        def judge(result):
            return function(result, {setting: facts(result.text(f"vm{number}"))
                                     for number, setting in enumerate(settings(result.cpu))})

        judge.__name__ = function.__name__
        return check(script, files=TINY_VM)(judge)
    return register


def is_on(result, parameter):
    """A parameter that is on by default excuses nothing."""
    name = f"enable_{parameter}_pmu"
    return f"/{name}:" in result.text("on") and f"{name}=1" in result.text("cmdline")


def usual_settings(cpu):
    avoiding = ([f"{WINDOWS},arch-lbr=off", f"{PASSTHROUGH},arch-lbr=off"]
                if cpu in ARCH_LBR_CPUS else [f"{UNFILTERED_NO_PMU},lbr-fmt=0"])
    return ["host", WINDOWS, PASSTHROUGH, NO_PMU, UNFILTERED_NO_PMU, NO_DS, *avoiding]


def known_failures(result):
    """The settings with which Debian's QEMU stops, and its words."""
    extended, mediated = is_on(result, "extended"), is_on(result, "mediated")
    known = {}
    if result.cpu in ARCH_LBR_CPUS and extended:
        known |= dict.fromkeys((WINDOWS, PASSTHROUGH), "kvm_msr_entry_add")
    # Stock offers a perf-backed guest legacy LBRs and PEBS, and so fails in these two ways too.
    if result.cpu not in ARCH_LBR_CPUS and (extended or not mediated):
        known[UNFILTERED_NO_PMU] = "LBR is unsupported without pmu=on"
    if result.cpu in DS_PEBS_CPUS and not extended and not mediated:
        known[NO_DS] = "failed to set MSR 0x345"
    return known


@tiny_vms(usual_settings)
def vmm_starts(result, views):
    """Debian's QEMU starts, and CPUID promises nothing that faults or is lost in a migration."""
    known, faults = known_failures(result), []
    for setting, view in views.items():
        if setting in known:
            if known[setting] not in view.get("error", ""):
                faults.append(f"{setting}: not the known failure, but {view}")
        elif "error" in view:
            faults.append(f"{setting}: {view['error']}")
        elif view["lbr_in_cpuid"] != view["lbr_ctl_works"]:
            faults.append(f"{setting}: CPUID and IA32_LBR_CTL disagree")
        elif "migratable=off" not in setting and int(view["fixed"]) > 3:
            faults.append(f"{setting}: {view['fixed']} fixed counters, of which QEMU migrates 3")
        elif setting == NO_DS and "pebs" in view:
            faults.append(f"{setting}: it has PEBS")
        elif int(view["version"]) > 2 and not is_on(result, "extended"):
            faults.append(f"{setting}: version {view['version']}, without asking")
    expect(not faults, "\n".join(faults))
    return f"{len(views) - len(known)} settings start, and {len(known)} fail as known"


@tiny_vms(lambda cpu: ["host -smp 2,threads=2"])
def vmm_siblings(result, views):
    """Versions 3 and 4 promise AnyThread, which cannot count a sibling vCPU."""
    (setting, view), = views.items()
    version = int(started(view, setting)["version"])
    expect(version == (5 if result.cpu != "bdx" and is_on(result, "extended") else 2),
           f"the guest has version {version}")


@check("/cwd/kvm-dump >dump", files=(BUILD / "bin/kvm-dump",))
def vmm_msr_list(result):
    count = sum(line.startswith("save ") for line in result.text("dump").splitlines())
    expect(0 < count <= MOST_MSRS, f"KVM lists {count} MSRs")
    return f"{count} MSRs"


def named_settings(cpu):
    """Debian's QEMU has no model after Ice Lake.  The first setting gives LBRs, the second none."""
    name, model, lbr_format = MODELS[cpu]
    if cpu in ARCH_LBR_CPUS:
        base = f"Icelake-Server,model={model},pmu=on"
        return [f"{base},arch-lbr=on,min-level=0x1c", base]
    base = f"{name},pmu=on,pdcm=on,lbr-fmt={lbr_format}"
    return [f"{base},model={model}", f"{base},model=60"]


@tiny_vms(named_settings)
def vmm_named_models(result, views):
    with_lbrs, without = (started(view, setting) for setting, view in views.items())
    expect("lbr" in with_lbrs, f"no LBRs: {with_lbrs}")
    expect("lbr" not in without, f"LBRs that the guest cannot use: {without}")
    return f"{with_lbrs['lbr']} LBRs"


def asking_settings(cpu):
    """The first list gets all that KVM offers.  The others get no LBRs, and nothing new."""
    name, model, lbr_format = MODELS[cpu]
    named = f"{name},model={model},pmu=on"
    return ([ASKS, f"{ASKS},{HYPER_V}", f"{ASKS},hv-passthrough", f"{ASKS} -smp 2",
             f"{named},host-pmu-caps=on,lbr-fmt={lbr_format}",
             f"{named} -global x86_64-cpu.host-pmu-caps=on"],
            [f"{named},host-pmu-caps=on,{'arch-lbr=off' if cpu in ARCH_LBR_CPUS else 'lbr-fmt=0'}"],
            [WINDOWS, f"{ASKS},pmu=off", f"{name},host-pmu-caps=on"])


@tiny_vms(lambda cpu: sum(asking_settings(cpu), []))
def vmm_asks(result, views):
    """The patched QEMU, on a host that offers the new features only to a VM that asks."""
    offer = features(facts(result.text("offer")))
    expect(int(offer["version"]) > 2 and offer["lbr"], f"KVM offers only {offer}")
    everything, no_lbrs, nothing = asking_settings(result.cpu)
    for setting, view in views.items():
        found = features(started(view, setting))
        if setting in nothing:
            good = int(found["version"]) <= 2 and not found["lbr"] and not found["topdown"]
        else:
            good = found == (offer if setting in everything else offer | {"lbr": None})
        expect(good, f"-cpu {setting} gets {found}, and KVM offers {offer}")
    return ", ".join(f"{name} {value}" for name, value in offer.items())


def stat_count(result, name, event):
    """The count in a file from "perf stat -x,", or None if perf refused the event."""
    for fields in (line.split(",") for line in result.text(name).splitlines()):
        if len(fields) > 2 and fields[2].startswith(event) and fields[0].isdigit():
            return int(fields[0])
    return None


@runner.check
def migrate_plain_host(machine):
    """Debian's QEMU does not migrate the slots counter, so its plain -cpu host has none."""
    machine.argv.append("--guest-cpu=host")
    events = "cpu/event=0,umask=4,name=slots/u,instructions:u"
    runs = {"moved": LONG_RUN["loop"], "still": SHORT_RUN}
    result, _ = migrate(machine, "".join(
        f"perf stat -x, -o {name} -e {events} loop {rounds}\n"
        for name, rounds in runs.items()))

    found, wanted = stat_count(result, "moved", "instructions"), runs["moved"] * LOOP_ROUND
    expect(found and 0 <= found - wanted < wanted / 10000, f"{found} instructions, not {wanted}")
    slots = {name: stat_count(result, name, "slots") for name in runs}
    if slots == dict.fromkeys(runs):
        return f"{found} instructions, and perf refuses slots"
    expect(all(slots.values()), f"the slots are {slots}")
    ratio = slots["moved"] / runs["moved"] / (slots["still"] / runs["still"])
    expect(abs(ratio - 1) < 0.05, f"{ratio:.3f} times the slots for each round")
    return f"{found} instructions, and {ratio:.3f} times the slots"


@runner.check
def migrate_without_ds_area(machine):
    """Debian's QEMU drops IA32_DS_AREA, and Linux does not set it again while an event is open."""
    result, msrs = migrate(machine, f"""perf stat -a -e cycles -o stat sh -ec '
        loop {LONG_RUN["loop"]}
        perf record -e cycles:ppp -F 1000 loop {SHORT_RUN}'
        echo yes >survived""")
    if not msrs[DS_AREA][0] or msrs[DS_AREA][1]:
        raise Broken(f"IA32_DS_AREA was not lost: {msrs[DS_AREA]}")
    expect(result.text("survived") == "yes\n", "the guest did not go on")


# For a Linux guest that a check starts by itself
INIT = f"""#!/bin/busybox sh
/bin/busybox --install -s /bin
export PATH=/bin
mount -t proc proc /proc; mount -t sysfs sysfs /sys; mount -t devtmpfs dev /dev
{HIDE_KALLSYMS}"""
LINUX_VM = """qemu-system-x86_64 -nodefaults -display none -m 256 -serial stdio \\
    -machine microvm,accel=kvm,acpi=off -bios /usr/share/seabios/bios-microvm.bin \\
    -L /usr/share/qemu -kernel /cwd/bzImage -initrd /cwd/initrd \\
    -append 'console=ttyS0 quiet mitigations=off tsc=reliable no_timer_check pci=off nokaslr
        reboot=t cryptomgr.notests sysctl.kernel.perf_cpu_time_max_percent=0'"""

# Each boot takes a plain profile and a precise one, and asks for a reset in the middle of a third.
# All three use the first counter.
REBOOTING_INIT = f"""
perf record -e branches:u -c 10007 loop {2 * SHORT_RUN}
perf record -e branches:upp -c 10007 loop {2 * SHORT_RUN}
perf record -a -e branches:pp -c 100003 sh -c 'loop {SHORT_RUN}; echo reset me; loop 1000000000'
"""
REBOOTING_HOST = f"""mkfifo monitor.in monitor.out
exec 3<>monitor.in 4<>monitor.out
command=system_reset
timeout 30 {LINUX_VM} -cpu host,migratable=off -monitor pipe:monitor 2>&1 |
while read -r line; do
    echo "$line"
    case $line in *'reset me'* | *'Kernel panic'*) echo $command >&3; command=quit ;; esac
done"""


def pack_initrd(directory, init, *workloads):
    root, perf = directory / "root", BUILD / "bin/perf"
    for name in "bin", "proc", "sys", "dev":
        (root / name).mkdir(parents=True)
    for program in (perf, shutil.which("busybox"),
                    *(BUILD / "workloads" / name for name in workloads)):
        shutil.copy(program, root / "bin")
    for library in re.findall(r"/\S+", subprocess.check_output(["ldd", perf], text=True)):
        (root / library[1:]).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(library, root / library[1:])
    (root / "init").write_text(INIT + init)
    (root / "init").chmod(0o755)
    subprocess.run("find . | busybox cpio -o -H newc >../initrd", shell=True, cwd=root, check=True,
                   capture_output=True)


@runner.check
def reset_while_precise(machine):
    """Debian's QEMU resets no PEBS MSR, and yet the next kernel gets its samples."""
    pack_initrd(machine.directory, REBOOTING_INIT, "loop")
    output = machine.run("--add=initrd", f"--add={BUILD}/stock/bzImage", "--",
                         "sh", "-c", REBOOTING_HOST).stdout.decode(errors="replace")
    samples = [int(count) for count in re.findall(r"\((\d+) samples\)", output)]
    if len(samples) < 2 or min(samples[:2]) < MIN_SAMPLES:
        raise Broken(f"the first boot took no profile\n{output}")
    expect(len(samples) == 4 and min(samples) > 0.9 * max(samples) and "Call Trace" not in output,
           f"the boots got {samples} samples\n{output}")
    return f"{samples[:2]} samples before the reset, and {samples[2:]} after it"
