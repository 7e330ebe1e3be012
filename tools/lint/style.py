# SPDX-License-Identifier: GPL-2.0-only
"""checkpatch, shellcheck, flake8 and mypy, each tried on a planted fault too."""

import os
import re
import subprocess
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

Results = dict[str, list[str]]      # what each check, by name, complains of
Command = list[str | Path]


def run(*command: str | Path) -> tuple[int, list[str]]:
    result = subprocess.run(command, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE,
                            stderr=subprocess.STDOUT, errors="replace",
                            env={**os.environ, "MAKEFLAGS": "", "LC_ALL": "C.UTF-8"})
    return result.returncode, result.stdout.splitlines()


def complaints(*command: str | Path) -> list[str]:
    status, output = run(*command)
    return (output or [f"exit status {status}"]) if status else []


def expect(fault: str, found: list[str]) -> list[str]:
    return [] if any(fault in line for line in found) else [f"no {fault!r} among:", *found]


def clean(name: str, command: Command) -> Results:
    return {name: complaints(*command)}


def planted(name: str, command: Command, file: Path, text: str, fault: str) -> Results:
    file.write_text(text)
    return {f"{name} finds a planted fault": expect(fault, complaints(*command, file))}


def language(path: Path) -> str:
    with path.open("rb") as file:
        script = re.match(rb"#!.*(sh|python)", file.readline())
    if script:
        return script[1].decode()
    return {".c": "c", ".h": "c", ".py": "python", ".sh": "sh"}.get(path.suffix, "")


def sources() -> Iterator[Path]:
    for folder, folders, names in os.walk("."):
        folders[:] = sorted(set(folders) - {".git", *["build"] * (folder == ".")})
        yield from (path for name in sorted(names) if (path := Path(folder, name)).is_file())


def checks(tree: Path, tmp: Path) -> Iterator[Callable[[], Results]]:
    files = {path: language(path) for path in sources()}
    c, shell, python = ([path for path in files if files[path] == kind]
                        for kind in ("c", "sh", "python"))

    # The sender signs off, and MAINTAINERS covers the new files by their folders.
    checkpatch: Command = [tree / "scripts/checkpatch.pl", f"--root={tree}", "--strict",
                           "--terse", "--no-summary", "--show-types", "--no-signoff",
                           "--ignore=FILE_PATH_CHANGES"]
    failure = complaints("tools/series/mail", tree, tmp / "mails")
    yield lambda: {"the series makes mails": failure}
    for mail in sorted(tmp.glob("mails/*/*.patch")):
        if not mail.name.startswith("0000-"):
            yield partial(clean, f"checkpatch {mail.parent.name}/{mail.stem}", [*checkpatch, mail])
    for path in c:
        if not (tree / path).exists():
            yield partial(clean, f"checkpatch {path}", [*checkpatch, "--file", path])
    yield partial(planted, "checkpatch", checkpatch, tmp / "fault.patch",
                  "--- a/fault.c\n+++ b/fault.c\n@@ -9,0 +10 @@\n+int one = 2-1;\n",
                  "CHECK:SPACING")

    shellcheck: Command = ["shellcheck", "--external-sources", "--format=gcc"]
    yield partial(clean, "shellcheck", [*shellcheck, *shell])
    yield partial(planted, "shellcheck", shellcheck, tmp / "fault.sh", "#!/bin/sh\nls $1\n",
                  "SC2086")

    flake8: Command = ["flake8", "--max-line-length=100"]
    yield partial(clean, "flake8", [*flake8, *python])
    yield partial(planted, "flake8", flake8, tmp / "unused.py", "import os\n", "F401")

    def mypy(name: str) -> Command:
        return ["mypy", "--strict", "--scripts-are-modules",
                f"--cache-dir={tree.parent}/obj/mypy/{name}"]

    # One program a folder of tools/, since their modules may share names.
    typed = [path for path in python if "tests" not in path.parts]
    for top in sorted({path.parts[:2] for path in typed}):
        yield partial(clean, f"mypy {Path(*top)}",
                      [*mypy(top[-1]), *(path for path in typed if path.parts[:2] == top)])
    yield partial(planted, "mypy", mypy("fault"), tmp / "untyped.py", "def f(x): pass\n",
                  "no-untyped-def")
