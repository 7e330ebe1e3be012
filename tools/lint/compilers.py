# SPDX-License-Identifier: GPL-2.0-only
"""W=1 and sparse, on the lines of kernel code that the series adds or changes."""

import os
import re
from pathlib import Path

from check import Results, complaints, planted, run

Lines = set[tuple[str, int]]

# Kbuild finds this among the objects, so that it never enters the source tree.
PLANTED = "arch/x86/kvm/planted.c"
FAULTS = """\
#include <linux/kvm_host.h>
int ours(int __user *p);
int ours(int __user *p) { int set_by_us; set_by_us = 1; return *p; }
int upstream(int __user *p);
int upstream(int __user *p) { int set_upstream; set_upstream = 1; return *p; }
"""


def our_lines(diff: list[str]) -> Lines:
    lines: Lines = set()
    for line in diff:
        if line.startswith("+++ "):
            path = line.removeprefix("+++ b/")
        elif hunk := re.match(r"@@ \S+ \+(\d+)(?:,(\d+))? @@", line):
            # Where lines only went away, their neighbour stands for them.
            first, count = int(hunk[1]), int(hunk[2] or 1) or 1
            lines |= {(path, number) for number in range(first, first + count)}
    return lines


def diagnostics(output: list[str], lines: Lines) -> list[str]:
    """Those on LINES, and errors anywhere: after one, sparse warns no more."""
    found = []
    for line in output:
        match = re.match(r"(?:Warning: |Error: )?(?:\.\./)?([^\s:]+):(\d+)", line)
        if match and "note: in included file" not in line and (
                (os.path.normpath(match[1]), int(match[2])) in lines or " error: " in line):
            found.append(line)
    return found


def check(tree: Path, sparse: Path) -> Results:
    status, diff = run("git", "-C", tree, "diff-index", "-p", "-U0", "base", "--", "*.[chS]",
                       ":!tools", ":!scripts", ":!Documentation")
    if status:
        return {"W=1": diff, "sparse": diff}
    lines = our_lines(diff)
    sources = sorted({path for path, _ in lines if path.endswith(".c")})
    objects = [path[:-1] + "o" for path in [*sources, PLANTED]]

    obj = tree / ".lint"
    (obj / PLANTED).parent.mkdir(parents=True, exist_ok=True)
    (obj / PLANTED).write_text(FAULTS)
    for name in objects:
        (obj / name).unlink(missing_ok=True)    # only a compiler that runs can warn

    make = ["make", "-C", str(tree), "O=.lint", "W=1", "-k", "-Otarget", f"-j{os.cpu_count()}"]
    if failure := complaints(*make, "prepare"):
        return {"W=1": failure, "sparse": failure}

    results: Results = {}
    passes: list[tuple[str, list[str], str, str]] = [
        ("W=1", [], "CC", "set but not used"),
        ("sparse", ["C=2", f"CHECK={sparse}", "CF=-fmax-warnings=unlimited"], "CHECK",
         "dereference of noderef expression")]
    for name, options, verb, fault in passes:
        status, output = run(*make, *options, *objects)
        done = {os.path.splitext(line.split()[1].removeprefix("../"))[0]
                for line in output if line.startswith(f"  {verb} ")}
        results[name] = output[-40:] if status else diagnostics(output, lines) + [
            f"{path} was not checked" for path in sources if path[:-2] not in done]
        results |= planted(name, fault, diagnostics(output, {(PLANTED, 3)}))
        results[name] += [f"blamed on us: {line}" for line in diagnostics(output, lines)
                          if PLANTED in line]
    return results
