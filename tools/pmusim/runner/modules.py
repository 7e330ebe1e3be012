# SPDX-License-Identifier: GPL-2.0-only
"""--module: modules for the host's kernel."""
import re
import subprocess
from pathlib import Path

from . import UsageError
from .rootfs import RootFS


def name_of(module: Path) -> str:
    info = subprocess.run(["readelf", "-p", ".modinfo", module.absolute()], capture_output=True)
    match = re.search(rb"\] +name=(\w+)$", info.stdout, re.M)
    if not match:
        raise UsageError(f"--module: {module} is not an uncompressed kernel module")
    return match[1].decode()


def parameters(name: str, kernel_arguments: str) -> str:
    """The kernel leaves it to a module's loader to pass on NAME.PARAMETER=VALUE."""
    words = (word.partition(".") for word in re.findall(r'(?:[^\s"]|"[^"]*")+', kernel_arguments))
    return " ".join(rest for owner, _, rest in words if owner.replace("-", "_") == name)


def add(root: RootFS, modules: list[Path], kernel_arguments: str) -> list[str]:
    """Returns the words of /job/modules."""
    words = []
    for module in modules:
        if not module.is_file():
            raise UsageError(f"--module: there is no file {module}")
        name = name_of(module)
        path = f"/lib/modules/{name}.ko"
        if path in root.entries:
            raise UsageError(f"--module: {name} is given twice")
        root.add_file(path, module)
        words += [path, parameters(name, kernel_arguments)]
    return words
