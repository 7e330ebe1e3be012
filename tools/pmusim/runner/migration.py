# SPDX-License-Identifier: GPL-2.0-only
"""--msrs: the vCPU on both sides of a migration, as migration/msrs.c reports it."""
import struct

from .port import Channel

CHANNELS = (Channel.MSR_BEFORE, Channel.MSR_AFTER)
KVM_MSR_ENTRY = struct.Struct("<I4xQ")


class Migration:
    def __init__(self) -> None:
        self.before: dict[int, int] = {}
        self.after: dict[int, int] = {}
        self.in_time = False

    def receive(self, channel: int, data: bytes, command_runs: bool) -> None:
        index, value = KVM_MSR_ENTRY.unpack(data)
        if channel == Channel.MSR_BEFORE:
            self.before[index] = value
        else:
            self.after[index] = value
            self.in_time = command_runs

    def msrs(self) -> str:
        def text(side: dict[int, int], index: int) -> str:
            return f"{side[index]:#x}" if index in side else "-"

        return "".join(f"{index:#x} {text(self.before, index)} {text(self.after, index)}\n"
                       for index in sorted(self.before | self.after))
