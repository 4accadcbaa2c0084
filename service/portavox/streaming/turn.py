"""One turn of speech, transcribed while it grows.

The models are not streaming models. So the end of the turn is heard again and again, from a little before
its first unsettled word, and the cost of each hearing does not grow with the turn. At a pause it is heard as
if it had ended, so that the text is ready if it has.
"""

import asyncio
import math
import time
from collections import deque
from collections.abc import AsyncGenerator, Callable, Sequence
from dataclasses import replace

import numpy as np

from portavox.engine import Lane
from portavox.pipeline.chunk_transcriber import ChunkTranscriber
from portavox.pipeline.chunking import MIN_PAUSE_SECONDS, Chunk, Chunker, ChunkResult
from portavox.streaming.attempts import Attempt, Attempts
from portavox.streaming.context import SETTLED, Context, quiet_start
from portavox.streaming.pace import Pace
from portavox.streaming.prefix import UNSURE_WAIT, StablePrefix
from portavox.streaming.sentences import late_sentence_end, without_run_on
from portavox.transcript import Span
from portavox_models.results import SAMPLE_RATE, Waveform, Word

# Seconds that partials may leave unsettled, by skipping a voice or by being dropped. Then the next hearing
# gets the checks of a final text, and needs no other to agree.
STUCK = 6.0
ENOUGH_WORDS = 4  # for a hearing of an open turn to show that the turn before misleads
JITTER = 0.5  # seconds by which a live stream may be ahead of the clock

Split = Callable[[float], bool]  # is offered a time at which to end the turn, and says whether it has


class Turn:
    def __init__(self, number: int, listener: ChunkTranscriber, pace: Pace, lane: Callable[[], Lane]) -> None:
        self.number, self.resolved = number, listener.resolved
        self.samples = 0
        self.missed: list[Span] = []  # voice that got no words
        self.follows = False  # whether it began soon after the turn before
        self.discarded = False
        self.ended = asyncio.Event()
        self._listener, self._pace = listener, pace
        self._lane = lane  # of a final text
        self._began = time.monotonic()
        self._cutter = Chunker()
        self._pieces: deque[Chunk] = deque()  # complete, and not yet heard
        self._tail: Waveform = np.empty(0, np.float32)  # the audio with which it ended
        self._context: Context | None = None
        self._prefix = StablePrefix()
        self._last: Word | None = None  # of its settled words
        self._changed = asyncio.Event()
        self._attempts = Attempts(
            listener, pace, lambda: self._open_part(self._cutter.held()), self._changed.set
        )
        self._pause: int | None = None
        self._ending: asyncio.Future[Sequence[Word]] | None = None  # while someone waits for it
        self._failed = False

    @property
    def seconds(self) -> float:
        return self.samples / SAMPLE_RATE

    @property
    def waiting_seconds(self) -> float:
        """Audio that is held only because the device has not come to it."""
        return sum(len(piece.waveform) for piece in self._pieces) / SAMPLE_RATE

    @property
    def is_paced(self) -> bool:
        """Whether it comes no faster than it is spoken."""
        return self.seconds <= time.monotonic() - self._began + JITTER

    @property
    def context_for_next(self) -> Context | None:
        """Once `words` has ended."""
        if self._failed or self.discarded or not self._last:
            return None
        return Context.of(self._tail, self._last, self.seconds)

    def add(self, block: Waveform, pause: int | None = None) -> None:
        """`pause` says that this may be all. It keeps its value for as long as that pause lasts."""
        self.samples += len(block)
        self._pause = pause
        if len(block) and not self._failed:
            self._pieces += self._cutter.feed(block)
        self._changed.set()

    def end(self, discard: bool = False) -> None:
        self.discarded = discard
        if discard:
            self._pieces.clear()
        elif not self._failed:
            self._tail = Context.trimmed(self._cutter.held().waveform)
            self._pieces += self._cutter.finish()
        self._close()

    def cut(self, seconds: float) -> Waveform | None:
        """End it there, with the words that have settled. Returns the rest, or None if that is not held."""
        held = self._cutter.held()
        if (kept := round(seconds * SAMPLE_RATE) - held.offset) < 0:
            return None
        self._tail, self.samples = Context.trimmed(held.waveform[:kept]), held.offset + kept
        self.missed = [span for span in self.missed if span.start < seconds]
        self._close()
        return held.waveform[kept:]

    async def ending(self) -> Sequence[Word]:
        """Its last words, if it were to end with this pause. There are none if they cannot be heard."""
        if self._failed:
            return ()
        self._ending = asyncio.get_running_loop().create_future()
        self._changed.set()
        return await self._ending

    async def words(self, context: Context | None, split: Split) -> AsyncGenerator[Sequence[Word]]:
        """After each hearing, the words that it settles. There may be none."""
        self._use(context if self.follows else None)
        self._pace.begin_turn()
        try:
            while self._pieces or not self.ended.is_set():
                if self._pieces:
                    yield self._noted(await self._conclude(self._pieces.popleft()))
                elif attempt := self._attempts.take(self._pause):
                    yield self._noted(self._settle(attempt, split))
                else:
                    self._hear_ahead()
                    self._changed.clear()
                    await self._changed.wait()
        except Exception:
            self._failed = True
            self._pieces.clear()
            raise
        finally:
            self._attempts.give_up()
            self._tell_ending(None)

    def _close(self) -> None:
        self._cutter = Chunker()
        self.ended.set()
        self._changed.set()

    def _hear_ahead(self) -> None:
        attempts = self._attempts
        if attempts.early and attempts.early.hearing and self._is_misled(attempts.early.hearing):
            self._use(None)
        # Most pauses do not end the turn, so other sessions are spared them. Uploads only hold up partials.
        is_crowded = self._pace.is_busy and self._listener.ticket.is_among_sessions
        if self._pause is not None and not attempts.early and (self._ending or not is_crowded):
            attempts.begin_early(self._pause, self._lane())
        if not attempts.early:
            self._tell_ending(None)
            is_stuck = attempts.asked_twice / SAMPLE_RATE - self._prefix.open_from > STUCK
            attempts.begin_partial(self.samples, Lane.UPLOAD if is_stuck else Lane.PARTIAL)
        elif attempts.early.task.done():
            self._tell_ending(attempts.early.hearing)

    def _tell_ending(self, hearing: ChunkResult | None) -> None:
        if self._ending and not self._ending.done():
            self._ending.set_result(
                without_run_on([w for w in hearing.words if w.end > 0]) if hearing else ()
            )
        self._ending = None

    def _settle(self, attempt: Attempt, split: Split) -> Sequence[Word]:
        if not (hearing := attempt.hearing):
            return ()
        if self._is_misled(hearing, is_cut_off=attempt.is_partial):
            if len(self._prefix.new(hearing.words)) >= ENOUGH_WORDS or hearing.span.end >= MIN_PAUSE_SECONDS:
                self._use(None)
            return ()
        end = hearing.span.end
        if not attempt.is_partial and end - self._prefix.open_from > STUCK:
            words = self._conclude_with(hearing, end - UNSURE_WAIT)
        else:
            words = self._prefix.agree(hearing.words, end, hearing.missed)
        found = late_sentence_end(hearing.words, words)
        return words[: found.words] if found and split(found.time) else words

    async def _conclude(self, piece: Chunk) -> Sequence[Word]:
        is_last = self.ended.is_set() and not self._pieces
        attempt = self._attempts.take_final(piece, self._pause) if is_last else None
        self._attempts.give_up()
        if not is_last and self._prefix.open_from >= piece.own.end:
            return ()
        hearing = await attempt.as_final(self._lane()) if attempt else None
        hearing = hearing or await self._listener.transcribe(self._open_part(piece), self._lane())
        if self._is_misled(hearing):
            self._use(None)
            hearing = await self._listener.transcribe(self._open_part(piece), self._lane())
        return self._conclude_with(hearing, math.inf if is_last else piece.own.end)

    def _conclude_with(self, hearing: ChunkResult, until: float) -> Sequence[Word]:
        unsettled = Span(self._prefix.open_from, until)
        missed = (span for span in hearing.missed if span.within(unsettled).seconds > 0)
        self.missed += [span.within(Span(0, until)) for span in missed]
        return self._prefix.conclude(without_run_on(hearing.words), until)

    def _is_misled(self, hearing: ChunkResult, is_cut_off: bool = False) -> bool:
        if not self._context or self._last or hearing.span.start >= 0:
            return False
        own = self._prefix.new(hearing.words)
        return self._context.misleads(hearing.words, own[:-1] if is_cut_off else own)

    def _use(self, context: Context | None) -> None:
        """Only before a word has settled."""
        self._context, self._prefix = context, StablePrefix(context.last if context else None)
        self._attempts.give_up()

    def _open_part(self, piece: Chunk) -> Chunk:
        if self._context and not piece.offset:
            piece = self._context.before(piece)
        open_from = round(min(self._prefix.open_from, piece.span.end) * SAMPLE_RATE)
        start = piece.offset + quiet_start(piece.waveform, SETTLED, open_from - piece.offset)
        known = max(0, round(self._last.end * SAMPLE_RATE if self._last else 0) - start)
        return replace(
            piece, waveform=piece.waveform[start - piece.offset :], offset=start, context_samples=known
        )

    def _noted(self, words: Sequence[Word]) -> Sequence[Word]:
        if words:
            self._last = words[-1]
        return [replace(word, start=max(word.start, 0.0)) for word in words]  # not in the turn before
