# SPDX-License-Identifier: GPL-2.0-only
"""From a boot's marks to a row's cost: the difference between its two runs."""
import json
import re
import subprocess
from collections import Counter
from dataclasses import dataclass
from pathlib import Path
from typing import Optional, Union

from boot import BUILD, Failure
from rows import Row

# What perf says of a feature that the guest's CPU lacks.
REFUSAL = re.compile(r"doesn't support|not supported")


@dataclass
class Run:
    units: int
    counts: Counter[str]
    profile: Counter[str]


@dataclass
class Cost:
    """What one more sample or exit costs.  units is how many the two runs differ by."""
    units: int
    counts: dict[str, float]
    profile: dict[str, float]


# Or why there is none: the guest lacks the feature, or sampling stops early.
Outcome = Union[Cost, str]


def samples(row: Row, data: Path) -> int:
    branches = "-b" in row.record.split()
    script = subprocess.run([BUILD / "bin/perf", "script", "-i", data, "-F",
                             "ip,brstack" if branches else "ip"],
                            env={"PERF_CONFIG": "/dev/null"}, capture_output=True, text=True)
    if script.returncode:
        raise Failure(f"{data.name}: perf script: {script.stderr}")
    return sum(not branches or "/" in line for line in script.stdout.splitlines())


def read_run(row: Row, period: int, directory: Path) -> Optional[Run]:
    label, guests = row.label(period), row.machine.guests
    marks = [json.loads(line) for line in (directory / "marks").read_text().splitlines()]
    places = [place for place, mark in enumerate(marks) if mark["label"] == label]
    if not places:
        log = (directory / f"{label}.log").read_text() if guests == 1 else "it did not start"
        if REFUSAL.search(log):
            return None
        raise Failure(f"{label}: {log}")
    if len(places) != 2 * guests or places[-1] - places[0] >= len(places):
        raise Failure(f"{label}: the guests did not run together")

    counts, profile = (Counter(marks[places[-1]][part]) - Counter(marks[places[0]][part])
                       for part in ("counts", "profile"))
    units = counts["guest_pmis" if row.record else "vm_exits"]
    if row.record and guests == 1:
        recorded = samples(row, directory / label)
        if row.large_pebs:
            units = recorded
        # Stock KVM loses a branch stack now and then.  Any surplus is from outside the marks.
        elif recorded < 0.95 * units - 2:
            raise Failure(f"{label}: {units} PMIs gave {recorded} good samples")
    return Run(units, counts, profile)


def cost(row: Row, directory: Path) -> Outcome:
    dense, sparse = (read_run(row, period, directory) for period in row.periods)
    if not dense or not sparse:
        return "not offered"
    units = dense.units - sparse.units
    if units <= 0:
        return "stalls"

    def each(more: Counter[str], fewer: Counter[str]) -> dict[str, float]:
        return {name: (more[name] - fewer[name]) / units for name in more | fewer}

    return Cost(units, each(dense.counts, sparse.counts), each(dense.profile, sparse.profile))
