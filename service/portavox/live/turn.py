"""One turn of speech, transcribed while it grows.

The models are not streaming models. So the end of the turn is heard again and again, from a little before
its first unsettled word, and the cost of each hearing does not grow with the turn.
"""

import asyncio
import time
from collections import deque
from collections.abc import AsyncGenerator, Callable, Sequence
from dataclasses import replace

from portavox.engine import DroppedError, Priority, Ticket, UnavailableError
from portavox.live.pace import Pace
from portavox.live.protocol import new_id
from portavox.live.settling import Settler
from portavox.speech.cutting import Cutter, Piece
from portavox.speech.voice import holds_speech
from portavox_models.results import SAMPLE_RATE, Job, Result, Waveform, Word

CONTEXT = 3.0  # seconds of settled audio that each hearing begins with


class Turn:
    def __init__(
        self, ticket: Ticket, pace: Pace, keywords: tuple[str, ...], priority: Callable[[], Priority]
    ) -> None:
        self.id = new_id("item")
        self.samples = 0
        self.discarded = False
        self.ended = asyncio.Event()
        self._ticket, self._pace, self._keywords = ticket, pace, keywords
        self._priority = priority  # of everything but guesses
        self._cutter = Cutter()
        self._pieces: deque[Piece] = deque()  # complete, and not yet heard
        self._settler = Settler()
        self._changed = asyncio.Event()
        self._paused = self._failed = False
        self._guessed_at = 0  # the turn's length at the last guess
        self._guess: Sequence[Word] | None = None  # what that heard, unless it was dropped

    @property
    def seconds(self) -> float:
        return self.samples / SAMPLE_RATE

    @property
    def waiting_seconds(self) -> float:
        """Audio that is held only because the device has not come to it."""
        return sum(len(piece.waveform) for piece in self._pieces) / SAMPLE_RATE

    def add(self, block: Waveform, paused: bool = False) -> None:
        """`paused` says that this may be all. The guess that is made then can serve as the final text."""
        self.samples += len(block)
        self._paused = paused
        if len(block) and not self._failed:
            self._pieces += self._cutter.feed(block)
        self._changed.set()

    def end(self, discard: bool = False) -> None:
        self.discarded = discard
        if discard:
            self._pieces.clear()
        elif not self._failed:
            self._pieces.append(self._cutter.finish())
        self._cutter = Cutter()
        self.ended.set()
        self._changed.set()

    async def words(self) -> AsyncGenerator[Sequence[Word]]:
        """After each hearing, the words that it settles. There may be none."""
        self._pace.begin_turn()
        try:
            while self._pieces or not self.ended.is_set():
                if self._pieces:
                    yield await self._conclude(self._pieces.popleft())
                elif self._pace.is_due((self.samples - self._guessed_at) / SAMPLE_RATE, self._paused):
                    yield await self._make_guess(self._open_part(self._cutter.finish()))
                else:
                    await self._change()
        except Exception:
            self._failed = True
            self._pieces.clear()
            raise

    async def _make_guess(self, part: Piece) -> Sequence[Word]:
        self._guessed_at, self._guess = self.samples, None
        began, waited_before = time.monotonic(), self._ticket.queue_seconds
        try:
            result = self._submit(part, Priority.PARTIAL)
        except UnavailableError:
            return ()
        result.add_done_callback(lambda _: self._changed.set())
        while not (result.done() or self._pieces or self.discarded):
            await self._change()
        if self.ended.is_set() and self._guessed_at == self.samples and not self.discarded:
            self._ticket.promote(result)
            await asyncio.wait([result])
        took = time.monotonic() - began
        dropped = result.done() and isinstance(result.exception(), DroppedError)
        self._pace.record(took, took if dropped else self._ticket.queue_seconds - waited_before)
        if result.cancel() or result.exception():  # a guess is never missed: the final text covers its audio
            return ()
        self._guess = _words_of(result.result(), part)
        return self._settler.guess(self._guess, self._guessed_at / SAMPLE_RATE)

    async def _conclude(self, piece: Piece) -> Sequence[Word]:
        end = piece.offset + len(piece.waveform)
        is_last = self.ended.is_set() and not self._pieces
        if is_last and self._guess is not None and self._guessed_at == end:
            return self._settler.conclude(self._guess)
        cut = (end - piece.shared / 2) / SAMPLE_RATE
        if not is_last and self._settler.open_from >= cut:
            return ()
        part = self._open_part(piece)
        heard = _words_of(await self._submit(part, self._priority()), part)
        return self._settler.conclude(heard) if is_last else self._settler.conclude(heard, cut)

    def _open_part(self, piece: Piece) -> Piece:
        first = max(piece.offset, round((self._settler.open_from - CONTEXT) * SAMPLE_RATE))
        return Piece(piece.waveform[first - piece.offset :], first)

    def _submit(self, part: Piece, priority: Priority) -> asyncio.Future[Result]:
        job = Job(part.waveform, keywords=self._keywords)
        return self._ticket.submit(job, priority, seconds=0)  # the session counts a turn's audio, once

    async def _change(self) -> None:
        self._changed.clear()
        await self._changed.wait()


def _words_of(result: Result, part: Piece) -> list[Word]:
    """Timed from the turn's start. Models imagine words in music and noise, and those are left out."""
    words, start = result.transcript.words, part.offset / SAMPLE_RATE
    if not words or not holds_speech(part.waveform):
        return []
    return [replace(word, start=start + word.start, end=start + word.end) for word in words]
