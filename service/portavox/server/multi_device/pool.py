"""Many recordings through a transcriber on each device, for the commands."""

import logging
import threading
import time
import traceback
from collections import deque
from collections.abc import Awaitable, Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from functools import partial
from itertools import chain, count
from multiprocessing.connection import Connection, wait
from typing import Any, Generic, NamedTuple, TypeVar

from portavox.engine import Ticket, UnavailableError
from portavox.server.multi_device.child import Child, exit_on_error
from portavox.server.multi_device.devices import explain
from portavox.settings import PipelineSettings
from portavox.transcriber import Transcriber, Window
from portavox_models.errors import DeviceLostError, InputError, OutOfMemoryError, PortavoxError
from portavox_models.progress import load_progress

MAX_LOAD_STALL_SECONDS = 600  # without progress, after which a worker that is loading counts as hung
HEARTBEAT_SECONDS = 0.25

Item = TypeVar("Item")
Answer = TypeVar("Answer")
Advance = Callable[[float], None]  # takes the share of an item that has just been done
# Called once on each device, to make what is done to an item there. It, items and answers are pickled.
Prepare = Callable[[Transcriber, Advance], Callable[[Item, Ticket], Awaitable[Answer]]]


class Pool(NamedTuple, Generic[Item, Answer]):
    model: str
    precision: str
    # As `Transcriber.run_each`, but it takes groups. The items of a group go to one device, in order.
    run_each: Callable[
        [Sequence[Sequence[Item]], Callable[[Item], int]], Iterator[tuple[Item, Future[Answer]]]
    ]


@contextmanager
def open_pool(
    settings: PipelineSettings,
    devices: Sequence[str],
    prepare: Prepare[Item, Answer],
    advance: Advance = lambda _: None,
) -> Iterator[Pool[Item, Answer]]:
    """One device needs no other process."""
    common = settings.as_keywords()
    keywords = [common | {"device": device} for device in devices]
    with ExitStack() as stack:
        if len(devices) == 1:
            transcriber = stack.enter_context(Transcriber(**keywords[0]))
            run = partial(transcriber.run_each, prepare(transcriber, advance))
            yield Pool(
                transcriber.model, transcriber.precision, lambda groups, size: run(chain(*groups), size)
            )
            return
        workers: dict[Connection, _Worker[Item, Answer]] = {}
        for each in keywords:
            child = Child(_work, each, len(devices), prepare)
            stack.callback(child.end)
            stack.callback(child.process.kill)
            workers[child.link] = _Worker(child, each["device"])
        loaded = _load(workers)
        precisions = " and ".join(sorted({each.precision for each in loaded}))
        yield Pool(loaded[0].model, precisions, partial(_deal, workers, advance))


class _Loaded(NamedTuple):
    model: str
    precision: str
    window: Window


class _Worker(Generic[Item, Answer]):
    window: Window

    def __init__(self, child: Child, device: str) -> None:
        self.backlog: deque[tuple[Item, int]] = deque()  # the rest of its group, each with its size
        self.running: dict[int, tuple[Item, int]] = {}
        self._child, self.device, self._numbers = child, device, count()

    @property
    def sizes(self) -> list[int]:
        return [size for _, size in self.running.values()]

    def fill(self) -> bool:
        """Whether there is room for another group."""
        while not (is_full := self.window.is_full(self.sizes)) and self.backlog:
            self.running[number := next(self._numbers)] = item, _ = self.backlog.popleft()
            with self._alive():
                self._child.link.send((number, item))
        return not is_full

    def receive(self) -> Any:
        with self._alive():
            message = self._child.link.recv()
        if isinstance(message, PortavoxError):
            raise message
        return message

    @contextmanager
    def _alive(self) -> Iterator[None]:
        try:
            yield
        except (EOFError, ConnectionError):
            raise DeviceLostError(f"The process for {self.device} {self._child.end()}.") from None


def _load(workers: dict[Connection, _Worker[Item, Answer]]) -> list[_Loaded]:
    """The first to fail is heard at once, though another may be in a download."""
    loaded: dict[Connection, _Loaded] = {}
    progress_at = dict.fromkeys(workers, time.monotonic())
    while progress_at:
        for link in _readable(list(progress_at), HEARTBEAT_SECONDS):
            if isinstance(message := workers[link].receive(), _Loaded):
                loaded[link], workers[link].window = message, message.window
                del progress_at[link]
            else:
                progress_at[link] = time.monotonic() - message
        for link, since in progress_at.items():
            if time.monotonic() - since > MAX_LOAD_STALL_SECONDS:
                raise DeviceLostError(
                    f"The process for {workers[link].device} hung while it loaded: "
                    f"no progress for {MAX_LOAD_STALL_SECONDS} s."
                )
    return list(loaded.values())


def _deal(
    workers: dict[Connection, _Worker[Item, Answer]],
    advance: Advance,
    groups: Sequence[Sequence[Item]],
    size: Callable[[Item], int],
) -> Iterator[tuple[Item, Future[Answer]]]:
    waiting = deque(groups)
    while True:
        while (free := [worker for worker in workers.values() if worker.fill()]) and waiting:
            idlest = min(free, key=lambda worker: (sum(worker.sizes), len(worker.running)))
            idlest.backlog += [(item, size(item)) for item in waiting.popleft()]
        if not any(worker.running for worker in workers.values()):
            return
        for link in _readable(list(workers)):
            if isinstance(message := workers[link].receive(), float):
                advance(message)
                continue
            number, answer, error = message
            outcome: Future[Answer] = Future()
            outcome.set_exception(error) if error else outcome.set_result(answer)
            yield workers[link].running.pop(number)[0], outcome


def _readable(links: list[Connection], timeout: float | None = None) -> list[Connection]:
    ready = wait(links, timeout)
    return [link for link in links if link in ready]


def _work(link: Connection, keywords: dict[str, Any], workers: int, prepare: Prepare[Item, Answer]) -> None:
    """A worker's process. It goes on until its link closes."""
    from portavox_models.accelerator import host

    logging.basicConfig(format="%(message)s")
    host.share_threads(workers)
    device = keywords["device"]
    sender = ThreadPoolExecutor(1)  # the engine must not wait for the parent

    def send(message: object) -> None:
        sender.submit(exit_on_error, link.send, message)

    def finished(number: int, outcome: Future[Answer]) -> None:
        error = outcome.exception()
        send((number, None, _portable(error, device)) if error else (number, outcome.result(), None))

    try:
        with _reporting_progress(link):
            transcriber = Transcriber(**keywords)
        work = prepare(transcriber, lambda share: send(float(share)))
    except PortavoxError as error:
        link.send(PortavoxError(explain(error, device)))
        return
    link.send(_Loaded(transcriber.model, transcriber.precision, transcriber.window()))
    while True:
        number, item = link.recv()
        transcriber.start(work, item).add_done_callback(partial(finished, number))


@contextmanager
def _reporting_progress(link: Connection) -> Iterator[None]:
    """Keep sending the seconds since loading last got further. The process exits if its parent has gone."""
    done = threading.Event()

    def report() -> None:
        while not done.wait(HEARTBEAT_SECONDS):
            link.send(load_progress.stalled_seconds())

    reporter = threading.Thread(target=exit_on_error, args=(report,))
    reporter.start()
    try:
        yield
    finally:
        done.set()
        reporter.join()


def _portable(error: BaseException, device: str) -> BaseException:
    """As its plainest kind, since one with arguments of its own does not survive pickling."""
    if isinstance(error, UnavailableError):
        return DeviceLostError(f"{device}: {error}")
    for kind in (InputError, OutOfMemoryError, PortavoxError):
        if isinstance(error, kind):
            return kind(str(error))
    return error if isinstance(error, OSError) else RuntimeError("".join(traceback.format_exception(error)))
