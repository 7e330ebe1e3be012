# SPDX-License-Identifier: GPL-2.0-only
"""Checks of enumeration, counting and sampling."""
import re

from harness.common import expect
from harness.perf_check import check, counts, perf_script
from harness.table import AMD_CPUS
from harness.workload import Workload

LOOP_ROUND = {"instructions:u": 10, "branches:u": 1}
PMU_NAMES = {"bdx": "broadwell", "skx": "skylake", "icx": "icelake", "spr": "sapphire_rapids",
             "gnr": "granite_rapids", "cwf": "darkmont"}


@check("dmesg >dmesg; cat /sys/devices/cpu/caps/pmu_name >name")
def version(result, wanted):
    """Linux finds the CPU's own PMU, with this version of PerfMon."""
    match = re.search(r"\.\.\. version: +(\d+)", result.text("dmesg"))
    expect(match, "the kernel found no PMU")
    expect(match[1] == wanted, f"PerfMon version {match[1]}, not {wanted}")
    name = result.text("name").strip()
    expect(name == PMU_NAMES[result.cpu], f"the PMU is {name}")


@check("for n in 100000 300000; do\n"
       "perf stat -x, -o $n -e instructions:u,branches:u,cycles:u loop $n; done")
def stat(result):
    """More rounds of a loop add exactly their instructions and branches."""
    short, long = counts(result, "100000"), counts(result, "300000")
    for event, each in LOOP_ROUND.items():
        expect(long[event] - short[event] == 200000 * each
               and 0 < short[event] - 100000 * each < 200,
               f"{event}: {short[event]} in 100000 rounds, {long[event]} in 300000")
    expect(2 < long["cycles:u"] / max(short["cycles:u"], 1) < 4,
           f"cycles: {short['cycles:u']} in 100000 rounds, {long['cycles:u']} in 300000")


@check("perf record -e instructions:u -c 10007 loop 200000")
def record(result):
    """There is a sample for each period, and it lies in the loop."""
    loop = Workload("loop")
    places = [loop.function(int(ip, 16)) for ip in perf_script(result, "ip").split()]
    wanted = 200000 * LOOP_ROUND["instructions:u"] // 10007
    expect(len(places) == wanted, f"{len(places)} samples, not {wanted}")
    # Skid can carry a sample into an interrupt handler, and on AMD so can a virtual NMI.
    expect(places.count("main_loop") >= wanted - (4 if result.cpu in AMD_CPUS else 2),
           f"only {places.count('main_loop')} of {wanted} samples are in the loop")


@check("perf record -e branches:u -c 2003 loop 4000000")
def frequent_samples(result):
    """No sample is lost at a short period, however late the PMIs are."""
    found, wanted = len(perf_script(result, "ip").split()), 4000000 // 2003
    expect(found == wanted, f"{found} samples, not {wanted}")


@check("""cd /proc/sys/kernel
echo 25 >perf_cpu_time_max_percent
echo 250 >perf_event_max_sample_rate
cd -
perf record -e instructions -e instructions -e instructions -e instructions -c 20011 naps 4000
perf report --stats >stats""")
def throttled(result):
    """Perf throttles an event, now and then just as it stops that.

    Each event is one more chance of that.  This check changes the machine's settings for good.
    """
    expect("THROTTLE" in result.text("stats"), "perf did not throttle")
