# SPDX-License-Identifier: GPL-2.0-only
"""The modules of pmusim's runner."""
from pathlib import Path

BUILD = Path(__file__).resolve().parents[3] / "build"


class UsageError(Exception):
    """The run cannot start, for a reason that the user can mend."""


def built(name: str) -> Path:
    """The path of something that make builds."""
    path = BUILD / name
    if not path.exists():
        raise UsageError(f"{path} is not built yet: run make")
    return path
