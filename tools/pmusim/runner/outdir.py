# SPDX-License-Identifier: GPL-2.0-only
"""--out: bring COMMAND's files back."""
import os
import subprocess
from pathlib import Path

from . import UsageError


def prepare(directory: Path) -> None:
    """Fail now, rather than after the run."""
    if directory.exists() and not directory.is_dir():
        raise UsageError(f"--out: {directory} is not a directory")
    directory.mkdir(parents=True, exist_ok=True)
    if not os.access(directory, os.W_OK | os.X_OK):
        raise UsageError(f"--out: cannot write to {directory}")


def unpack(archive: bytes, directory: Path) -> bool:
    """GNU tar keeps every member inside the directory, and says what it could not write."""
    return not subprocess.run(["tar", "-x", "-f", "-", "--touch", "--no-same-owner",
                               "--no-same-permissions", "--no-overwrite-dir"],
                              cwd=directory, input=archive).returncode
