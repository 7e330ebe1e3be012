# SPDX-License-Identifier: GPL-2.0-only
"""What every check needs: running a tool, and saying what it found."""

import os
import subprocess
from collections.abc import Callable
from pathlib import Path

Results = dict[str, list[str]]      # what each check, by name, complains of
Job = Callable[[], Results]


def run(*command: str | Path, cwd: Path | None = None) -> tuple[int, list[str]]:
    # Linux's tools/ paste $PWD into commands unquoted.
    env = {**os.environ, "MAKEFLAGS": "", "LC_ALL": "C.UTF-8", "PWD": "/"}
    try:
        result = subprocess.run(command, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE,
                                stderr=subprocess.STDOUT, errors="replace", cwd=cwd, env=env)
    except OSError as error:
        return 127, [str(error)]
    return result.returncode, result.stdout.splitlines()


def complaints(*command: str | Path, cwd: Path | None = None) -> list[str]:
    status, output = run(*command, cwd=cwd)
    return (output or [f"exit status {status}"]) if status else []


def planted(name: str, fault: str, found: list[str]) -> Results:
    """A check that cannot fail proves nothing, so each is shown a FAULT in every run."""
    seen = any(fault in line for line in found)
    return {f"{name} finds a planted fault": [] if seen else [f"no {fault!r} among:", *found]}


def report(results: Results) -> bool:
    for name, lines in results.items():
        print("not ok" if lines else "ok", name)
        print("".join(f"# {line}\n" for line in lines), end="", flush=True)
    return not any(results.values())
