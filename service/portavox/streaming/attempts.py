"""Hearings of a turn that is still open. Any may fail or be given up: the final text covers its audio."""

import asyncio
import time
from collections.abc import Callable

from portavox.engine import DroppedError, Lane, OverloadedError, UnavailableError
from portavox.pipeline import levels
from portavox.pipeline.chunk_transcriber import ChunkTranscriber
from portavox.pipeline.chunking import Chunk, ChunkResult
from portavox.streaming.pace import Pace
from portavox.transcript import Span
from portavox_models.results import SAMPLE_RATE


class Attempt:
    def __init__(self, listener: ChunkTranscriber, piece: Chunk, lane: Lane) -> None:
        self.is_partial = lane is Lane.PARTIAL  # or else it gets all the checks of a final text
        self.end = piece.offset + len(piece.waveform)  # in samples of the turn
        self._listener, self._piece = listener, piece
        self._began, self._waited_before = time.monotonic(), listener.ticket.queue_seconds
        self._result = listener.submit(piece.waveform, lane)
        self.task = asyncio.create_task(self._review(lane))

    @property
    def hearing(self) -> ChunkResult | None:
        """None unless it is done, and went well."""
        task = self.task
        return task.result() if task.done() and not task.cancelled() and not task.exception() else None

    def cancel(self) -> None:
        self.task.cancel()
        self._result.cancel()

    def time(self, pace: Pace) -> None:
        took = time.monotonic() - self._began
        dropped = self._result.done() and isinstance(self._result.exception(), DroppedError)
        pace.record(took, took if dropped else self._listener.ticket.queue_seconds - self._waited_before)

    async def as_final(self, lane: Lane) -> ChunkResult | None:
        if self.is_partial:
            self.task.cancel()
            self._listener.ticket.promote(self._result)
            self.task = asyncio.create_task(self._review(lane))
        try:
            await asyncio.wait([self.task])
            return self.hearing
        finally:
            self.cancel()

    async def _review(self, lane: Lane) -> ChunkResult:
        return await self._listener.process(self._piece, asyncio.shield(self._result), lane)


class Attempts:
    """One turn's partials, and at each pause an early hearing: its final text, unless speech resumes."""

    def __init__(
        self,
        listener: ChunkTranscriber,
        pace: Pace,
        open_part: Callable[[], Chunk],
        on_done: Callable[[], None],
    ) -> None:
        self.early: Attempt | None = None
        self.asked_twice = 0  # the turn's length at the last partial but one
        self._asked_at = 0  # and at the last
        self._listener, self._pace = listener, pace
        self._open_part, self._on_done = open_part, on_done
        self._pause: int | None = None  # of the early one
        self._partial: Attempt | None = None  # the last one
        self._is_running = False  # whether that has yet to be taken

    def begin_early(self, pause: int, lane: Lane) -> None:
        self.early, self._pause = self._begin(lane), pause

    def begin_partial(self, samples: int, lane: Lane) -> None:
        """If one is due at this length of the turn."""
        is_free = self._listener.has_partials and not self._is_running
        if is_free and self._pace.is_due((samples - self._asked_at) / SAMPLE_RATE):
            self.asked_twice, self._asked_at = self._asked_at, samples
            self._partial = self._begin(lane)
            self._is_running = self._partial is not None

    def take(self, pause: int | None) -> Attempt | None:
        """One that is done. The early one serves as a partial once its pause is over."""
        if (early := self.early) and self._pause != pause:
            self.early = None
            if early.hearing:
                self.give_up()  # any partial is older
                self.asked_twice, self._asked_at = self._asked_at, early.end
                return early
            early.cancel()
        if self._is_running and self._partial and self._partial.task.done():
            self._is_running = False
            self._partial.time(self._pace)
            return self._partial
        return None

    def take_final(self, last: Chunk, pause: int | None) -> Attempt | None:
        """One that has heard all there is, now that the turn has ended with the `last` piece."""
        early, partial, end = self.early, self._partial, last.offset + len(last.waveform)
        if early and (early.end == end or (self._pause == pause and _is_still_from(last, early.end))):
            self.early = None
            return early
        if partial and partial.is_partial and partial.end == end:
            self._partial = None
            return partial
        return None

    def give_up(self) -> None:
        for attempt in filter(None, (self.early, self._partial)):
            attempt.cancel()
        self.early, self._partial, self._is_running = None, None, False

    def _begin(self, lane: Lane) -> Attempt | None:
        try:
            attempt = Attempt(self._listener, self._open_part(), lane)
        except (OverloadedError, UnavailableError):
            return None
        attempt.task.add_done_callback(lambda _: self._on_done())
        return attempt


def _is_still_from(piece: Chunk, sample: int) -> bool:
    """A client's commit comes after more of the pause. The detector alone might miss a soft word in that."""
    rest = Span((sample - piece.offset) / SAMPLE_RATE, piece.span.seconds)
    return levels.is_still(levels.measure(piece.waveform), rest)
