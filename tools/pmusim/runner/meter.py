# SPDX-License-Identifier: GPL-2.0-only
"""--stats, --profile and --marks: what COMMAND cost the host."""
import bisect
import json
import struct
from collections import Counter
from dataclasses import dataclass
from typing import Optional

from .port import Channel

CHANNELS = (Channel.STATS, Channel.MARK, Channel.HOTSPOTS, Channel.SYMBOLS)

IN_STATS_LINE = ("vm_exits", "guest_pmis", "host_instructions", "host_msr_reads",
                 "host_msr_writes", "host_rdpmcs")

# struct pmusim_stats and struct pmusim_hotspot
STATS = (*IN_STATS_LINE, "host_lbr_accesses")
HOTSPOT = struct.Struct("<QQ")


@dataclass
class Reading:
    """The counts since COMMAND started.  init's own readings have no label."""
    label: Optional[str]
    counts: dict[str, int]
    hotspots: Counter[int]


class Symbols:
    def __init__(self, kallsyms: str) -> None:
        self.names = {0: "[user]"}
        for address, kind, name, *_ in map(str.split, kallsyms.splitlines()):
            if kind in "tTwW":
                self.names[int(address, 16)] = name
        self.addresses = sorted(self.names)

    def by_function(self, hotspots: Counter[int]) -> dict[str, int]:
        functions: Counter[str] = Counter()
        for address, count in hotspots.items():
            start = self.addresses[bisect.bisect(self.addresses, address) - 1]
            functions[self.names[start] if start or not address else "[unknown]"] += count
        return dict(functions.most_common())


class Meter:
    def __init__(self) -> None:
        self.readings: list[Reading] = []
        self.origin: tuple[int, ...] = ()
        self.label: Optional[str] = None
        self.hotspots: Counter[int] = Counter()
        self.kallsyms = bytearray()

    def receive(self, channel: int, data: bytes) -> None:
        if channel == Channel.SYMBOLS:
            self.kallsyms += data
        elif channel == Channel.MARK:
            self.label = data.decode(errors="replace")
        elif channel == Channel.HOTSPOTS:
            for address, count in HOTSPOT.iter_unpack(data):
                self.hotspots[address] += count
        else:
            totals = struct.unpack(f"<{len(STATS)}Q", data)
            self.origin = self.origin or totals
            counts = {name: now - then for name, now, then in zip(STATS, totals, self.origin)}
            self.readings.append(Reading(self.label, counts, self.hotspots.copy()))
            self.label = None

    def command_runs(self) -> bool:
        return sum(reading.label is None for reading in self.readings) == 1

    def symbols(self) -> Symbols:
        return Symbols(self.kallsyms.decode(errors="replace"))

    def stats_line(self) -> str:
        return " ".join(f"{name}={self.readings[-1].counts[name]}" for name in IN_STATS_LINE)

    def profile(self) -> str:
        functions = self.symbols().by_function(self.readings[-1].hotspots)
        return "".join(f"{count} {name}\n" for name, count in functions.items())

    def marks(self) -> str:
        symbols = self.symbols()
        return "".join(json.dumps({"label": reading.label, "counts": reading.counts,
                                   "profile": symbols.by_function(reading.hotspots)}) + "\n"
                       for reading in self.readings if reading.label is not None)
