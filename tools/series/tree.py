# SPDX-License-Identifier: GPL-2.0-only
"""The git tree of the series, and its record of when it last agreed with the checkout."""

import hashlib
import json
from pathlib import Path

from commits import Git
from common import Error, write
from series import File, render

CHECKOUT = Path()


def digest(file: File | None) -> str | None:
    return file and hashlib.sha256(repr(tuple(file)).encode()).hexdigest()


def digests(files: dict[str, File]) -> dict[str, str | None]:
    return {path: digest(file) for path, file in files.items()}


class Tree:
    """The commits base..head are what the checkout's files, with these digests, gave."""

    def __init__(self, top: Path) -> None:
        if not (top / ".git").exists():
            raise Error(f"{top} is not a git tree; 'make tree' creates it")
        self.git = Git(top)
        self.git.check_idle()
        self.record = self.git.path("series.json")
        self.base = self.head = self.git("rev-parse", "--verify", "refs/tags/base^{commit}")
        self.files = digests(render([]))
        if self.record.exists():
            self.base, self.head, self.files = json.loads(self.record.read_text())
        self.changes = self.git.changes()

    def agree(self, base: str, head: str, files: dict[str, str | None]) -> None:
        self.base, self.head, self.files = base, head, files
        write(self.record, json.dumps([base, head, files], indent=1).encode())

    def check_committed(self) -> None:
        if self.changes:
            raise Error(f"{self.git.top} has uncommitted changes ({some(self.changes)}): "
                        "commit them and run 'make export', or 'git stash -u' them")

    def check_exported(self) -> None:
        self.check_committed()
        if self.git("rev-parse", "HEAD") != self.head:
            raise Error(f"{self.git.top} has unexported commits: run 'make export', or drop "
                        f"them with 'git -C {self.git.top} reset --hard {self.head[:12]}'")


def some(paths: list[str]) -> str:
    return ", ".join(paths[:3]) + (f" and {len(paths) - 3} more" if paths[3:] else "")
