"""The front's hold on one worker: start it, follow its reports, and start it again when it ends."""

import asyncio
import logging
import os
import socket
import time
from collections.abc import Callable
from contextlib import closing, suppress

from portavox.engine import State
from portavox.server.multi_device.channel import Channel
from portavox.server.multi_device.child import Child
from portavox.server.multi_device.worker import FAILED, PROGRESS, Report, work
from portavox.settings import Settings

log = logging.getLogger(__name__)

DOWN = "down"  # the status of a worker that takes no requests: it has ended, or is only starting

_BROKEN = (State.HUNG, State.LOST)
_GRACE = 30  # seconds for a worker to end once its device has failed
_LOADING_GRACE_SECONDS = 3  # for a worker to end that is stopped while it loads, and so holds no work
_STEADY = 60  # seconds of serving, after which its end no longer counts as one in a row
_LONGEST_PAUSE = 60  # seconds before a restart
_BUSY_PAUSE = 0.01  # seconds before another try to reach a worker


class Supervisor:
    def __init__(self, settings: Settings, number: int, workers: int, on_change: Callable[[], None]) -> None:
        self.number, self.device = number, settings.device
        self.status = DOWN
        self.load = 0  # the weight of the requests and sessions that it holds
        self.restarts = 0
        self.running: str | None = None  # the model, device and precision, once it has ever been ready
        self.failure: str | None = None  # why it last ended, until it is ready again
        self.has_drained = True  # false if it held work when it failed during `stop`
        self.cannot_load = False  # whether its last start ended in an error, or its last two in a crash
        self._false_starts = 0  # in a row
        self._arguments, self._device_timeout = (settings, number, workers), settings.device_timeout
        self._on_change = on_change
        self._child: Child | None = None
        self._ready_at: float | None = None
        self._reason = ""  # that the process gave for ending
        self._killer: asyncio.TimerHandle | None = None
        self._stop = asyncio.Event()

    @property
    def is_stopping(self) -> bool:
        return self._stop.is_set()

    async def run(self) -> None:
        """Returns after `stop`, when the process has finished its work."""
        pause = 0
        while not self.is_stopping:
            await self._run_once()
            if self.is_stopping:
                self.has_drained = not (self._ready_at and self.failure)
                return
            log.error("A worker has ended. %s", self.failure or "It was told to stop.", extra=self._named())
            self.restarts += 1
            self._on_change()
            if self._ready_at and time.monotonic() - self._ready_at > _STEADY:
                pause = 0
            with suppress(TimeoutError):
                await asyncio.wait_for(self._stop.wait(), pause)
            pause = min(2 * pause or 1, _LONGEST_PAUSE)

    def stop(self) -> None:
        self._stop.set()
        if self._child:
            self._child.process.terminate()
            if not self._ready_at and self.status in (DOWN, State.LOADING):
                self._kill_after(self._child, _LOADING_GRACE_SECONDS)

    async def connect(self, *clients: socket.socket) -> Channel:
        """Raises OSError if the process has gone. It gets a copy of each of `clients`."""
        ours, theirs = socket.socketpair()
        with ours, theirs:
            while not self._hand_over(theirs, *clients):
                await asyncio.sleep(_BUSY_PAUSE)
            return await Channel.open(socket.socket(fileno=ours.detach()))

    def _hand_over(self, *sockets: socket.socket) -> bool:
        """The link holds a few hundred, and a burst of requests may be more."""
        try:
            socket.send_fds(self._socket, [bytes([len(sockets)])], [each.fileno() for each in sockets])
        except BlockingIOError:
            return False
        return True

    async def _run_once(self) -> None:
        self._ready_at, self._reason = None, ""
        try:
            self._child = child = Child(work, *self._arguments)
        except OSError as error:  # too many files or processes, which must not end the others
            self.failure, self.cannot_load = f"Cannot start a process for {self.device}: {error}", True
            return
        log.info("Started a worker", extra=self._named(pid=child.process.pid))
        self._await_progress(child)
        loop, closed = asyncio.get_running_loop(), asyncio.Event()

        def read() -> None:
            try:
                self._note(child, child.link.recv())
            except (EOFError, ConnectionError):
                loop.remove_reader(self._socket)
                self.status = DOWN
                closed.set()

        with closing(socket.socket(fileno=os.dup(child.link.fileno()))) as self._socket:
            self._socket.setblocking(False)
            loop.add_reader(self._socket, read)
            await closed.wait()
        ending = await asyncio.to_thread(child.end)
        self._kill_after(child, None)
        status = child.process.returncode
        self._false_starts = self._false_starts + 1 if status and not self._ready_at else 0
        # One signal may be chance, such as a lack of memory while all load. A driver's crash comes again.
        self.cannot_load = self._false_starts >= (1 if status > 0 else 2)
        if status:
            self.failure = self._reason or f"The process for {self.device} {ending}."

    def _note(self, child: Child, report: Report) -> None:
        if report.status == FAILED:
            self._reason = report.detail
            return
        if report.status == PROGRESS:
            if not self.is_stopping:
                self._await_progress(child)
            return
        before, self.status = self.status, report.status
        if report.status in _BROKEN:
            if before not in _BROKEN:  # only a new process can use the device again
                child.process.terminate()
                self._kill_after(child, _GRACE)
        elif report.status != State.LOADING:
            self._kill_after(child, self._device_timeout + _GRACE)  # if it falls silent
        if report.detail:
            self.running, self.failure, self.cannot_load = report.detail, None, False
            self._ready_at = time.monotonic()
            self._on_change()

    def _await_progress(self, child: Child) -> None:
        """Kill a worker that is loading, unless it reports progress in time."""
        seconds = self._device_timeout + _GRACE
        reason = f"The process for {self.device} hung while it loaded: no progress for {seconds:g} s."
        self._kill_after(child, seconds, f"{reason} If it is only slow, raise --device-timeout.")

    def _kill_after(self, child: Child, seconds: float | None, reason: str = "") -> None:
        def kill() -> None:
            self._reason = self._reason or reason
            child.process.kill()

        if self._killer:
            self._killer.cancel()
        if seconds is not None:
            self._killer = asyncio.get_running_loop().call_later(seconds, kill)

    def _named(self, **more: object) -> dict[str, object]:
        return {"fields": {"worker": self.number, "device": self.device, **more}}
