# SPDX-License-Identifier: GPL-2.0-only
"""checkpatch --strict, on each patch as it would be mailed and on the C of the tools."""

from collections.abc import Iterator
from functools import partial
from pathlib import Path

from check import Job, Results, complaints, planted
from checkout import files

# The odd name has checkpatch fill its cache of such names, before parallel runs race to.
FAULT = "--- a/fault.c\n+++ b/fault.c\n@@ -9,0 +10 @@\n+int oddName = 2-1;\n"


def checkpatch(tree: Path, *args: str | Path) -> list[str]:
    # It leaves that cache in its working directory, and its licence check needs modules
    # of Debian's own Python.  The sender signs off, and Linux's MAINTAINERS covers new
    # files by their folders.
    return complaints("env", "PATH=/usr/bin:/bin", "scripts/checkpatch.pl", "--strict", "--terse",
                      "--no-summary", "--show-types", "--showfile", "--no-signoff",
                      "--ignore=FILE_PATH_CHANGES", *args, cwd=tree)


def job(name: str, tree: Path, *args: str | Path) -> Results:
    return {f"checkpatch {name}": checkpatch(tree, *args)}


def jobs(tree: Path, tmp: Path) -> Iterator[Job]:
    (tmp / "fault.patch").write_text(FAULT)
    first = planted("checkpatch", "CHECK:SPACING", checkpatch(tree, tmp / "fault.patch"))
    first["the series makes mails"] = complaints("tools/series/mail", tree, tmp / "mails")
    yield lambda: first

    for mail in sorted(tmp.glob("mails/*/*.patch")):
        if not mail.name.startswith("0000-"):
            yield partial(job, f"{mail.parent.name}/{mail.stem}", tree, mail)
    for path in files(Path(), "c"):
        if not (tree / path).exists():
            yield partial(job, str(path), tree, "--no-tree", "--file", path.resolve())
