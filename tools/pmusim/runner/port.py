# SPDX-License-Identifier: GPL-2.0-only
"""The runner's end of the port.  See bochs/port_abi.h."""
import enum
import os
import select
import struct
import time
from typing import Iterator, Optional

HEADER = struct.Struct("<II")


class Channel(enum.IntEnum):
    STDOUT = 0
    STDERR = 1
    HOST_LOG = 2
    GUEST_LOG = 3
    ARCHIVE = 4
    STATUS = 5
    DONE = 6
    FAILURE = 7
    STATS = 8
    STDIN = 9
    VMM = 10
    MARK = 11
    HOTSPOTS = 12
    SYMBOLS = 13
    MSR_BEFORE = 14
    MSR_AFTER = 15


def frames(fd: int, timeout: Optional[float]) -> Iterator[tuple[int, bytes]]:
    """Yield each channel and its data until Bochs ends, or raise TimeoutError."""
    start = time.monotonic()
    pending = b""
    while True:
        if timeout is not None and time.monotonic() - start > timeout:
            raise TimeoutError
        if not select.select([fd], [], [], 0.1)[0]:
            continue
        data = os.read(fd, 1 << 16)
        if not data:
            return
        pending += data
        while len(pending) >= HEADER.size:
            channel, length = HEADER.unpack_from(pending)
            end = HEADER.size + length
            if len(pending) < end:
                break
            yield channel, pending[HEADER.size:end]
            pending = pending[end:]
