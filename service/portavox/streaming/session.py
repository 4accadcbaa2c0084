"""One client's session: samples in, and the events of its turns out, in order."""

import asyncio
import itertools
import time
from collections import deque
from collections.abc import Awaitable, Callable
from contextlib import aclosing
from functools import partial
from typing import NoReturn

from portavox.engine import Lane, Ticket
from portavox.formats.sentences import split_sentences
from portavox.pipeline.ensemble import listener_for
from portavox.pipeline.language.detection import other_languages
from portavox.pipeline.language.low_confidence import find_low_confidence, low_confidence_warnings
from portavox.pipeline.language.neighbours import Neighbours
from portavox.pipeline.options import Options
from portavox.pipeline.stitching import missed_speech
from portavox.streaming.buffer import Buffer
from portavox.streaming.context import Context
from portavox.streaming.events import Event, Failed, Final, Stable
from portavox.streaming.pace import Pace
from portavox.streaming.sentences import patience_ms
from portavox.streaming.turn import Turn
from portavox.transcript import Segment, TranscriptWarning
from portavox_models.results import SAMPLE_RATE, Waveform, Word

BACKLOG = 60  # seconds of audio waiting for the device, past which the client is not read
LEAST_BACKLOG = 4  # however many sessions share the server
AHEAD = 30  # seconds by which audio may outrun the clock before it counts as a file, and queues like one


class Session:
    """Feed it while `run` runs. It holds its caller back when too much audio is waiting."""

    def __init__(
        self,
        ticket: Ticket,
        max_seconds: float,
        send: Callable[[Event], Awaitable[None]],
        max_backlog_seconds: Callable[[], float] = lambda: BACKLOG,
    ) -> None:
        self._max_backlog_seconds = max_backlog_seconds  # its share, which falls as other sessions open
        self.options = Options()  # for the turns to come
        self._outbox: deque[Event] = deque()  # both the client's audio and its text can end a turn
        self.buffer = Buffer(self._open_turn, max_seconds, self._outbox.append)
        self._ticket, self._send = ticket, send
        self._sending = asyncio.Lock()
        self._pace, self._numbers = Pace(), itertools.count(1)
        self._turns: deque[Turn] = deque()  # the first is being transcribed, and the last may be growing
        self._neighbours = Neighbours()
        self._changed = asyncio.Event()
        self._began = time.monotonic()

    async def append(self, block: Waveform) -> None:
        """Waits for the words wherever they decide a pause, so turns do not depend on the device's speed."""
        self.buffer.append(block)
        await self._flush()
        while (options := self.buffer.undecided) and (turn := self.buffer.turn):
            words = await turn.ending()
            if turn is self.buffer.turn:
                writer = turn.options.writer_of(words).model or self._ticket.model
                self.buffer.decide(patience_ms(words, options, writer.normalize(".") == "."))
                await self._flush()

    async def commit(self) -> None:
        self.buffer.commit()
        await self._flush()

    async def finish(self) -> None:
        """Commit the turn that is being spoken, and wait for the text of all."""
        if self.buffer.turn:
            await self.commit()
        await self._wait_until(lambda: not self._turns)

    async def wait_for_room(self) -> None:
        # Each turn counts for a second more, which bounds their number too.
        most = min(BACKLOG, max(LEAST_BACKLOG, self._max_backlog_seconds()))
        await self._wait_until(lambda: sum(1 + turn.waiting_seconds for turn in self._turns) < most)

    async def run(self) -> NoReturn:
        context = None
        while True:
            await self._wait_until(lambda: bool(self._turns))
            turn = self._turns[0]
            try:
                words = await self._send_stable(turn, context)
                outcome: Event = Final(turn.number, words, turn.seconds, await self._warnings(turn, words))
                self._ticket.metrics.audio.inc(0 if turn.discarded else turn.seconds)
                self._ticket.metrics.missed_speech.inc(sum(stretch.seconds for stretch in turn.missed))
            except Exception as error:
                outcome = Failed(turn.number, error)
                self._changed.set()
                await turn.ended.wait()
            if not turn.discarded:
                await self._flush(outcome)
            context = self._turns.popleft().context_for_next
            self._changed.set()

    async def _warnings(self, turn: Turn, words: list[Word]) -> tuple[TranscriptWarning, ...]:
        model, options, sentences = self._ticket.model, turn.options, list(split_sentences(words))
        unreliable = await find_low_confidence(model, [Segment(each) for each in sentences], options)
        return (
            *options.warnings,
            *missed_speech(turn.missed),
            *await other_languages(model, sentences, options),
            *low_confidence_warnings(unreliable),
        )

    async def _send_stable(self, turn: Turn, context: Context | None) -> list[Word]:
        sent: list[Word] = []
        async with aclosing(turn.words(context, partial(self.buffer.split, turn))) as hearings:
            async for words in hearings:
                self._changed.set()
                if words and not turn.discarded:
                    await self._flush(Stable(turn.number, words, is_first=not sent))
                    sent += words
        return sent

    def _open_turn(self) -> Turn:
        listener = listener_for(self._ticket, self.options, self._neighbours)
        turn = Turn(next(self._numbers), listener, self._pace, self._lane)
        self._turns.append(turn)
        self._changed.set()
        return turn

    def _lane(self) -> Lane:
        ahead = self.buffer.position / SAMPLE_RATE - (time.monotonic() - self._began)
        return Lane.UPLOAD if ahead > AHEAD else Lane.FINAL

    async def _wait_until(self, condition: Callable[[], bool]) -> None:
        await asyncio.sleep(0)  # events that are already here would otherwise never let other tasks run
        while not condition():
            self._changed.clear()
            await self._changed.wait()

    async def _flush(self, *events: Event) -> None:
        self._outbox += events
        async with self._sending:
            while self._outbox:
                await self._send(self._outbox.popleft())
