# SPDX-License-Identifier: GPL-2.0-only
"""Reading kernel configurations, and having kbuild complete them."""

import re
from pathlib import Path

from common import Error, decode, explain, run


def parse(data: bytes, name: str | Path) -> dict[str, str]:
    found = {}
    for number, line in enumerate(decode(data, name).split("\n"), 1):
        line = " ".join(line.split()) if '"' not in line else line.strip()
        if match := re.fullmatch(r"# ?(CONFIG_\w+) is not set( .*)?", line):
            found[match[1]] = "n"
        elif match := re.fullmatch(r"(CONFIG_\w+) ?= ?(.+)", line):
            found[match[1]] = match[2]
        elif line and not line.startswith("#"):
            raise Error(f"{name}:{number}: expected CONFIG_NAME=VALUE, not {line[:60]!r}")
    return found


class Draft:
    """A configuration in the making: a failure must not leave a .config that make takes as done."""

    def __init__(self, tree: Path, obj: str) -> None:
        self.tree, self.obj, self.path = tree, obj, tree / obj / ".config.draft"

    def make(self, target: str) -> dict[str, str]:
        with explain(f"cannot configure {self.tree}"):
            run("make", "-C", self.tree, f"O={self.obj}", f"KCONFIG_CONFIG={self.path.name}",
                target, env={"MAKEFLAGS": ""})
        return parse(self.path.read_bytes(), self.path)

    def complete(self, options: dict[str, str]) -> dict[str, str]:
        self.path.parent.mkdir(parents=True, exist_ok=True)
        self.path.write_text("".join(f"{name}={value}\n" for name, value in options.items()),
                             "utf-8")
        return self.make("olddefconfig")

    def accept(self) -> None:
        self.path.replace(self.path.with_name(".config"))
