# SPDX-License-Identifier: GPL-2.0-only
"""A second working tree that moves from commit to commit, and remembers what has built."""

import fcntl
import hashlib
import json
import os
import shutil
from collections.abc import Callable
from pathlib import Path
from typing import Any

from check import run

HERE = Path(__file__).resolve().parent

# What an x86 build of perf and KVM never opens.  The selftests borrow a few drivers' headers.
SPARSE = ["/*", "!/Documentation/", "!/drivers/", "!/fs/", "!/net/", "!/sound/", "!/tools/perf/",
          "!/arch/*/", "/arch/x86/", "Kconfig*", "Makefile*", "Kbuild*", "/drivers/dma/**/*.h",
          "/drivers/net/ethernet/intel/igb/*.h"]


class Failure(Exception):
    """Its arguments are the lines to show."""


def must(*command: str | Path, silent: bool = False) -> list[str]:
    """The output of COMMAND.  If it is to be SILENT, a warning is a failure too."""
    status, output = run(*command)
    if status or (silent and output):
        raise Failure(*output or [f"{command[0]}: exit status {status}"])
    return output


def digest(*parts: object) -> str:
    return hashlib.sha256(repr(parts).encode()).hexdigest()[:32]


class Workshop:
    def __init__(self, origin: Path, top: Path, jobs: int) -> None:
        self.origin = origin
        self.jobs = jobs
        self.tree = top / "linux"
        self.memory = top / "memory"
        self.memory.mkdir(parents=True, exist_ok=True)
        fcntl.flock(os.open(top, os.O_RDONLY), fcntl.LOCK_EX)
        self.commit = ""

    def git(self, *args: str) -> list[str]:
        return must("git", "-C", self.origin, *args)

    def checkout(self, commit: str) -> None:
        if commit == self.commit:
            return
        git = ["git", f"--git-dir={self.tree}/.git", f"--work-tree={self.tree}"]
        switch = [*git, "checkout", "--quiet", "--force", "--detach", commit]
        # The clone borrows its objects, so it breaks if the origin is made anew.
        if run(*switch)[0]:
            shutil.rmtree(self.tree, ignore_errors=True)
            must("git", "clone", "--quiet", "--shared", "--no-checkout", self.origin, self.tree)
            must(*git, "sparse-checkout", "set", "--no-cone", *SPARSE)
            must(*switch)
        self.commit = commit

    def make(self, *args: str | Path, folder: str = "") -> None:
        must("make", "-C", self.tree / folder, "-sk", "-Otarget", "--no-print-directory",
             f"-j{self.jobs}", *args, silent=True)

    def content(self, commit: str, *paths: str) -> list[str]:
        """What PATHS hold at COMMIT, whatever its history and its changelog."""
        changes = self.git("diff-tree", "-r", "base", commit, "--", *paths)
        return self.git("rev-parse", "base^{tree}") + changes

    def recall(self, key: str, wanted: list[str],
               build: Callable[[list[str]], dict[str, Any]]) -> dict[str, Any]:
        """What BUILD returns for each of WANTED.  It is asked only for those that KEY lacks."""
        path = self.memory / key
        known: dict[str, Any] = json.loads(path.read_text()) if path.exists() else {}
        if missing := [name for name in wanted if name not in known]:
            known |= build(missing)
            path.with_suffix(".new").write_text(json.dumps(known))
            path.with_suffix(".new").replace(path)
        return {name: known[name] for name in wanted}
