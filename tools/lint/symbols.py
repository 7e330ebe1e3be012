# SPDX-License-Identifier: GPL-2.0-only
"""In place of a link: does each object get the symbols that it needs?"""

import re
import subprocess
from pathlib import Path
from typing import TypedDict

EXPORT = "__export_symbol_"

# No kernel has these: libgcc's 64-bit division, and what a misused macro calls on purpose.
NOWHERE = re.compile(r"__u?(div|mod|divmod)di[34]|__bad_\w+|__\w+_wrong_size")


class Object(TypedDict):
    module: str
    defines: list[str]
    exports: list[str]
    needs: list[str]


Objects = dict[str, Object]


def read(top: Path, names: list[str]) -> Objects:
    objects: Objects = {}
    for name in names:
        path = top / name
        with path.with_name(f".{path.name}.cmd").open() as file:
            module = re.search(r" -DMODULE .*-D__KBUILD_MODNAME=(\w+)", file.readline())
        objects[name] = Object(module=module[1] if module else "vmlinux",
                               defines=[], exports=[], needs=[])
    for line in subprocess.check_output(["nm", "--quiet", "-AP", *names], cwd=top,
                                        text=True).splitlines():
        name, symbol, kind = line.split()[:3]
        entry = objects[name.removesuffix(":")]
        if symbol.startswith(EXPORT):
            entry["exports"].append(symbol.removeprefix(EXPORT))
        elif kind == "U":
            entry["needs"].append(symbol)
        elif kind.isupper():
            entry["defines"].append(symbol)
    return objects


def defined(*builds: Objects) -> set[str]:
    return {symbol for objects in builds for entry in objects.values()
            for symbol in entry["defines"]}


def unresolved(objects: Objects, ours: set[str]) -> list[str]:
    """OURS are the symbols that the rest of the kernel, which is not built, cannot supply."""
    homes: dict[str, set[str]] = {}
    for entry in objects.values():
        for symbol in entry["defines"]:
            homes.setdefault(symbol, set()).add(entry["module"])
    exported = {symbol for entry in objects.values() for symbol in entry["exports"]}

    found = []
    for name, entry in objects.items():
        for symbol in entry["needs"]:
            if symbol not in homes:
                if symbol in ours or NOWHERE.fullmatch(symbol):
                    found.append(f"{name}: {symbol} is not defined")
            elif entry["module"] not in homes[symbol]:
                if entry["module"] == "vmlinux":
                    found.append(f"{name}: {symbol} is in a module")
                elif symbol not in exported:
                    found.append(f"{name}: {symbol} is not exported")
    return found
