# SPDX-License-Identifier: GPL-2.0-only
"""checkpatch --strict, on each patch as it would be mailed and on the C of the tools."""

import re
from pathlib import Path

from check import Results, complaints, planted, run
from checkout import files


def as_patch(name: str | Path, text: bytes, patch: Path) -> Path:
    """Given --file and a path with a space, checkpatch passes the file unread."""
    lines = text.splitlines(keepends=True)
    patch.write_bytes(f"--- /dev/null\n+++ b/{name}\n@@ -0,0 +1,{len(lines)} @@\n".encode()
                      + b"".join(b"+" + line for line in lines))
    return patch


def checkpatch(what: str, patches: dict[str, Path], fault: Path, cwd: Path,
               *command: str | Path) -> Results:
    """One run for all PATCHES, since it spends half a second on each path that is new to it."""
    patches = {"fault": as_patch("fault.c", b"int one = 2-1;\n", fault)} | patches
    # Its licence check needs modules of Debian's own Python.  The sender signs off, and
    # Linux's MAINTAINERS covers new files by their folders.  The tree has no history in
    # which to look up a Fixes tag, and a fix whose cause is unknown has none.
    _, output = run("env", "PATH=/usr/bin:/bin", *command, "--strict", "--show-types",
                    "--showfile", "--no-signoff",
                    "--ignore=FILE_PATH_CHANGES,UNKNOWN_COMMIT_ID,MISSING_FIXES_TAG",
                    *patches.values(), cwd=cwd)
    _, *parts = re.split(r"^-+\n(/.*)\n-+\n", "\n".join(output), flags=re.M)
    reports = dict(zip(parts[::2], parts[1::2]))

    results = {}
    for name, path in patches.items():
        report = reports.get(str(path), "\n".join(["it was not checked:", *output[-5:]]))
        # A new line of this table has to look like all the others.
        known = len(re.findall(r"^arch/x86/include/asm/cpufeatures.h:\d+: CHECK:SPACING",
                               report, re.M))
        clean = re.search(rf"^total: 0 errors, 0 warnings, {known} checks, [1-9]", report, re.M)
        results[f"checkpatch {name}"] = [] if clean else [
            line for line in report.partition("\ntotal: ")[0].split("\n") if line]
    return planted(f"checkpatch of {what}", "CHECK:SPACING",
                   results.pop("checkpatch fault")) | results


def check_patches(tree: Path, tmp: Path) -> Results:
    failure = complaints("tools/series/mail", tree, tmp / "mails")
    mails = {f"{mail.parent.name}/{mail.stem}": mail for mail in sorted(tmp.glob("mails/*/*"))
             if not mail.name.startswith("0000-")}
    # It leaves a cache in its working directory, which Linux's .gitignore covers.
    return {"the series makes mails": failure} | (
        checkpatch("patches", mails, tmp / "fault", tree, "scripts/checkpatch.pl") if mails else {})


def check_tools(tree: Path, tmp: Path) -> Results:
    patches = {str(path): as_patch(path, path.read_bytes(), tmp / f"{number}.patch")
               for number, path in enumerate(files(Path(), "c")) if not (tree / path).exists()}
    # These are no commits, and have none of Linux's macros.
    return checkpatch("tools", patches, tmp / "fault.patch", tmp, tree / "scripts/checkpatch.pl",
                      "--no-tree", "--ignore=COMMIT_MESSAGE,PREFER_DEFINED_ATTRIBUTE_MACRO")
