# SPDX-License-Identifier: GPL-2.0-only
"""What the benchmark measures.  A row is two runs that differ in one number."""
from dataclasses import dataclass, replace

INTEL_CPUS = ("icx", "spr")
AMD_CPUS = ("genoa", "turin")
BOTH = INTEL_CPUS + AMD_CPUS

# CONFIG_HZ of both kernels
TICK_MS = 4
SPAN_MS = 10 * TICK_MS

# A span starts at a multiple of its grid.  Several guests meet at the first, which exceeds their
# boot, and the second then keeps them in step.
MEETING_GRID_MS = 20000
GUESTS_GRID_MS = 1000

EXTRA_EVENTS = ("cycles", "ref-cycles", "branches", "branch-misses", "cache-references",
                "cache-misses")


@dataclass(frozen=True)
class Machine:
    mode: str
    pmu: bool = True
    extended: bool = True
    guests: int = 1

    def options(self) -> list[str]:
        return [f"--mode={self.mode}", f"--guests={self.guests}" if self.guests > 1 else "--guest",
                *([] if self.pmu else ["--guest-cpu=host,pmu=off"]),
                *(f"--append={module}.enable_extended_pmu=0"
                  for module in ("kvm_intel", "kvm_amd") if not self.extended)]


@dataclass(frozen=True)
class Row:
    name: str
    machine: Machine
    # perf record's options.  With none there is no perf, and the unit is a VM exit.
    record: str = ""
    # The two runs' sample periods, or their rounds between exits.
    periods: tuple[int, int] = (20_000, 400_000)
    milliseconds: int = SPAN_MS
    # A PMI brings many samples, so only perf.data can tell their number.
    large_pebs: bool = False
    grid: int = TICK_MS
    # The median of their differences leaves out what the host does now and then for itself.
    slices: int = 5
    cpus: tuple[str, ...] = INTEL_CPUS

    @property
    def unit(self) -> str:
        return "sample" if self.record else "exit"

    def warm_up(self) -> "Row":
        return replace(self, name="warm-up", milliseconds=TICK_MS, slices=1,
                       grid=MEETING_GRID_MS if self.machine.guests > 1 else self.grid)

    def label(self, period: int) -> str:
        return f"{self.name}.{period}"

    def command(self, period: int) -> str:
        span = f"span {self.label(period)} {self.milliseconds} {self.slices} {self.grid}"
        if not self.record:
            return f"{span} {period}"
        return (f"perf record --no-buildid --synth=no -o $OUT/{self.label(period)} -c {period} "
                f"{self.record} {span} 0")


def rows_of(mode: str) -> list[Row]:
    record = Row(f"{mode}-record", Machine(mode), "-e instructions:u")
    counters = "".join(f" -e {event}/period={2**31 - 1}/u" for event in EXTRA_EVENTS)
    exits = (10, 200)
    # The rows of a machine share a boot, in this order: "idle" has to precede any perf.
    return [
        Row(f"{mode}-idle", Machine(mode), periods=exits, cpus=BOTH),
        replace(record, cpus=BOTH),
        replace(record, name=f"{mode}-cycles", record="-e cycles", periods=(10_000, 200_000)),
        replace(record, name=f"{mode}-instructions", record="-e instructions"),
        # A preemption moves all the branch records, and can hit three slices of five.
        replace(record, name=f"{mode}-branches", record=f"{record.record} -b", slices=10,
                cpus=BOTH),
        replace(record, name=f"{mode}-7-counters", record=record.record + counters),
        Row(f"{mode}-pebs", Machine(mode), "-e mem_inst_retired.all_loads:upp", (400, 8000),
            large_pebs=True, slices=1),
        replace(record, name=f"{mode}-ibs", record="-e ibs_op//", cpus=AMD_CPUS),
        replace(record, name=f"{mode}-10x", milliseconds=10 * SPAN_MS),
        replace(record, name=f"{mode}-4-guests", machine=Machine(mode, guests=4),
                milliseconds=4 * SPAN_MS, grid=GUESTS_GRID_MS, slices=1),
        replace(record, name=f"{mode}-unasked", machine=Machine(mode, extended=False), cpus=BOTH),
        Row(f"{mode}-no-pmu", Machine(mode, pmu=False), periods=exits),
    ]


ROWS = rows_of("mediated") + rows_of("perf")
