# SPDX-License-Identifier: GPL-2.0-only
"""One run: start the machine, pass on what it sends, and say how it ended."""
import contextlib
import signal
import sys
import termios
import tty
from argparse import Namespace
from typing import Iterator, Optional

from . import UsageError, job, meter, migration, options, outdir, port
from .bochs import Bochs
from .klog import KernelLog
from .port import Channel

BAD_USAGE = 2
TIMED_OUT = 124
MACHINE_FAILED = 125

GUEST_STOPPED = "the guest stopped before the command ended"
NOT_MIGRATED = "the command ended before the guest had migrated"


def say(message: str) -> None:
    print(f"pmusim: {message}", file=sys.stderr, flush=True)


def show(log: KernelLog, lines: list[str]) -> None:
    for line in lines:
        print(f"{log.owner}: {line}", file=sys.stderr, flush=True)


@contextlib.contextmanager
def raw_terminal() -> Iterator[None]:
    saved = termios.tcgetattr(0)
    tty.setraw(0, termios.TCSANOW)
    try:
        yield
    finally:
        termios.tcsetattr(0, termios.TCSADRAIN, saved)


class Run:
    def __init__(self, opts: Namespace) -> None:
        self.opts = opts
        self.host = KernelLog("host")
        self.guest = KernelLog("guest")
        self.kept = {channel: bytearray() for channel in (Channel.ARCHIVE, Channel.VMM)}
        self.meter = meter.Meter()
        self.migration = migration.Migration()
        self.statuses: list[int] = []
        self.status: Optional[int] = None
        self.failure: Optional[str] = "the host stopped before the command ended"
        self.timed_out = False

    def receive(self, channel: int, data: bytes) -> None:
        if channel in (Channel.STDOUT, Channel.STDERR):
            stream = sys.stdout if channel == Channel.STDOUT else sys.stderr
            stream.buffer.write(data)
            stream.buffer.flush()
        elif channel in (Channel.HOST_LOG, Channel.GUEST_LOG):
            log = self.host if channel == Channel.HOST_LOG else self.guest
            text = log.add_record(data)
            if self.opts.verbose:
                show(log, text.splitlines())
        elif channel in meter.CHANNELS:
            self.meter.receive(channel, data)
        elif channel in migration.CHANNELS:
            self.migration.receive(channel, data, self.meter.command_runs())
        elif channel == Channel.STATUS:
            self.statuses.append(data[0])
            if len(self.statuses) == (self.opts.guests or 1):
                self.status = max(self.statuses)
        else:
            self.kept[Channel(channel)] += data

    def follow(self, machine: Bochs) -> None:
        try:
            for channel, data in port.frames(machine.port, self.opts.timeout):
                if channel == Channel.DONE:
                    self.failure = GUEST_STOPPED if self.status is None else None
                    break
                if channel == Channel.FAILURE:
                    self.failure = f"init failed: {data.decode(errors='replace')}"
                    break
                self.receive(channel, data)
        except TimeoutError:
            self.timed_out = True
        finally:
            machine.stop()

        vmm = self.kept[Channel.VMM].decode(errors="replace").splitlines()
        for log, console in (self.host, machine.last_words()), (self.guest, vmm):
            log.add_console(console)
            if self.opts.verbose:
                show(log, console)

    def write_reports(self) -> None:
        if self.opts.stats:
            say(self.meter.stats_line())
        for path, text in ((self.opts.profile, self.meter.profile),
                           (self.opts.marks, self.meter.marks),
                           (self.opts.msrs, self.migration.msrs)):
            try:
                if path and not self.failure:
                    path.write_text(text())
            except OSError as error:
                self.failure = f"{path}: {error.strerror}"

    def conclude(self) -> int:
        if self.opts.migrate is not None and not self.migration.in_time:
            self.failure = self.failure or NOT_MIGRATED
        if self.status is not None:
            self.write_reports()
        if self.opts.out and self.status is not None:
            if not outdir.unpack(bytes(self.kept[Channel.ARCHIVE]), self.opts.out):
                self.failure = f"--out: could not write everything to {self.opts.out}"

        buggy = [log for log in (self.host, self.guest) if log.report()]
        for log in buggy:
            say(f"the {log.owner} kernel reported a bug:")
            show(log, log.report())
        if buggy:
            return MACHINE_FAILED
        if self.timed_out:
            say(f"timed out after {self.opts.timeout:g} seconds"
                + ("" if self.meter.readings else ", before the command started"))
            return TIMED_OUT
        if self.failure or self.status is None:
            log = self.guest if self.failure in (GUEST_STOPPED, NOT_MIGRATED) else self.host
            say(f"{self.failure}; the {log.owner}'s log ends with:")
            show(log, log.tail())
            return MACHINE_FAILED
        return self.status


def main() -> int:
    # Leave by an exception, so that the terminal is restored.
    for number in signal.SIGINT, signal.SIGTERM, signal.SIGHUP:
        signal.signal(number, lambda caught, _: sys.exit(128 + caught))
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)

    opts = options.parse()
    try:
        images = job.host_images(opts)
        if opts.out:
            outdir.prepare(opts.out)
        for path in opts.profile, opts.marks, opts.msrs:
            if path:
                path.open("a").close()
        machine = Bochs(opts, images)
    except UsageError as error:
        say(str(error))
        return BAD_USAGE
    except OSError as error:
        say(f"{error.filename}: {error.strerror}")
        return BAD_USAGE
    del images

    run = Run(opts)
    with raw_terminal() if opts.terminal else contextlib.nullcontext():
        run.follow(machine)
    return run.conclude()
