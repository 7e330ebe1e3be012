# SPDX-License-Identifier: GPL-2.0-only
"""What all the series tools need: errors, commands, text and the kernel's version."""

import fcntl
import os
import re
import subprocess
import sys
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

RELEASE = "7.3"


class Error(Exception):
    """A failure that the user can mend; its text names the cause."""


def main(function: Callable[[], None]) -> None:
    # Under a hook or "git rebase --exec", these would point git at the checkout.
    for name in ("GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE"):
        os.environ.pop(name, None)
    try:
        function()
    except (Error, OSError) as error:
        sys.exit(f"error: {error}")
    except KeyboardInterrupt:
        sys.exit(130)


def run(*command: str | Path, stdin: bytes = b"", cwd: Path | None = None,
        env: Mapping[str, str] | None = None) -> bytes:
    result = subprocess.run(command, input=stdin, cwd=cwd, env={**os.environ, **(env or {})},
                            capture_output=True)
    if result.returncode:
        reason = result.stderr.decode(errors="replace").strip()
        raise Error(reason or f"{command[0]} failed with status {result.returncode}")
    return result.stdout


@contextmanager
def explain(what: str) -> Iterator[None]:
    """Put WHAT above the text of any failure."""
    try:
        yield
    except (Error, OSError) as error:
        raise Error(f"{what}:\n    " + str(error).replace("\n", "\n    ")) from None


def lock(directory: Path) -> None:
    """Keep other runs of these tools out of DIRECTORY until this one ends."""
    directory.mkdir(parents=True, exist_ok=True)
    fcntl.flock(os.open(directory, os.O_RDONLY), fcntl.LOCK_EX)


def write(path: Path, data: bytes, executable: bool = False) -> None:
    """Replace PATH in one step, and only if it differs: make goes by its date."""
    if path.is_file() and (path.read_bytes(), is_executable(path)) == (data, executable):
        return
    path.parent.mkdir(parents=True, exist_ok=True)
    new = path.with_name(f".{path.name}.new")
    new.unlink(missing_ok=True)
    new.touch(0o777 if executable else 0o666)
    new.write_bytes(data)
    new.replace(path)


def is_executable(path: Path) -> bool:
    return bool(path.stat().st_mode & 0o100)


def decode(data: bytes, name: str | Path) -> str:
    """The text of a file, however an editor saved it."""
    try:
        text = data.decode("utf-8-sig")
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        raise Error(f"{name}:{line}: not UTF-8 text; save the file as UTF-8") from None
    if "\0" in text:
        raise Error(f"{name}: not UTF-8 text; save the file as UTF-8")
    text = re.sub(r"\r*\n|\r", "\n", text)
    return text if text.endswith("\n") or not text else text + "\n"


def linux_version(tree: Path) -> str:
    """The version of the kernel in TREE, which must be one that the series is for."""
    makefile = tree / "Makefile"
    text = makefile.read_text(errors="replace") if makefile.is_file() else ""
    match = re.search(r"^VERSION = (\d+)\nPATCHLEVEL = (\d+)\nSUBLEVEL = (\d+)\n"
                      r"EXTRAVERSION = ?(.*)", text, re.M)
    if not match:
        raise Error("it is not a Linux source tree: it has no Makefile with a kernel version")
    release = f"{match[1]}.{match[2]}"
    version = release + ("" if match[3] == "0" else f".{match[3]}") + match[4]
    if release != RELEASE:
        raise Error(f"it is Linux {version}, and the series is for {RELEASE}")
    return version
