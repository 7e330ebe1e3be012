# SPDX-License-Identifier: GPL-2.0-only
"""Boot one machine, do its rows' runs, and take the difference of each pair."""
import json
import re
import subprocess
import tempfile
from collections import Counter
from dataclasses import dataclass
from pathlib import Path
from typing import Optional

from rows import Row

ROOT = Path(__file__).resolve().parents[2]
BUILD = ROOT / "build"
TIMEOUT = 1800

# perf record would spend most of its time on the kernel's symbols.
PREAMBLE = "echo 2 >/proc/sys/kernel/kptr_restrict\n"

# What perf says of a feature that the guest's CPU lacks.
REFUSAL = re.compile(r"doesn't support|not supported|No such file or directory|Invalid argument")


class Failure(Exception):
    """There is no figure to give."""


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


def samples(row: Row, data: Path) -> int:
    branches = "-b" in row.record.split()
    script = subprocess.run([BUILD / "bin/perf", "script", "-i", data, "-F",
                             "ip,brstack" if branches else "ip"],
                            env={}, capture_output=True, text=True)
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
        # The workload's start and end, outside the marks, can add a sample each.
        elif not 0 <= recorded - units <= 2:
            raise Failure(f"{label}: {units} PMIs gave {recorded} good samples")
    return Run(units, counts, profile)


def cost(row: Row, directory: Path) -> Optional[Cost]:
    """None means that the guest is not offered what the row needs."""
    dense, sparse = (read_run(row, period, directory) for period in row.periods)
    if not dense or not sparse:
        return None
    units = dense.units - sparse.units
    if units <= 0:
        raise Failure(f"{row.name}: the runs have {dense.units} and {sparse.units} {row.unit}s")

    def each(more: Counter[str], fewer: Counter[str]) -> dict[str, float]:
        return {name: (more[name] - fewer[name]) / units for name in more | fewer}

    return Cost(units, each(dense.counts, sparse.counts), each(dense.profile, sparse.profile))


def script(rows: list[Row]) -> str:
    """A first run goes unmeasured: it takes the EPT faults of all that the row touches."""
    return PREAMBLE + "".join(f"{row.command(period)} >$OUT/{row.label(period)}.log 2>&1\n"
                              for row in rows for period in (row.periods[1] + 1, *row.periods)
                              ) + "true"


def measure(cpu: str, kernel: str, rows: list[Row], profile: bool) -> dict[Row, Optional[Cost]]:
    """The rows must share their machine."""
    machine = rows[0].machine
    with tempfile.TemporaryDirectory(prefix="bench.") as name:
        options = [f"--cpu={cpu}", f"--kernel={kernel}", *machine.options(),
                   f"--timeout={TIMEOUT}", f"--add={BUILD}/bin/span", f"--marks={name}/marks",
                   *[f"--out={name}"] * (machine.guests == 1),
                   *[f"--profile={name}/profile"] * profile]
        pmusim = subprocess.run([ROOT / "tools/pmusim/pmusim", *options, "--", "sh", "-c",
                                 script(rows)], capture_output=True, text=True, errors="replace")
        if pmusim.returncode:
            raise Failure(f"pmusim ended with status {pmusim.returncode}\n{pmusim.stderr}")
        return {row: cost(row, Path(name)) for row in rows}
