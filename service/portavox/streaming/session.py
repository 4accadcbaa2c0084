"""One client's session: samples in, and the events of its turns out, in order."""

import asyncio
import itertools
import time
from collections import deque
from collections.abc import Awaitable, Callable, Sequence
from contextlib import aclosing
from functools import partial
from typing import NoReturn

from portavox.engine import Lane, Ticket
from portavox.formats.sentences import split_sentences
from portavox.pipeline.pipeline import create_chunk_transcriber
from portavox.pipeline.resolved_request import ResolvedRequest
from portavox.pipeline.stages import create_stages
from portavox.pipeline.stitching import missed_speech_warnings
from portavox.streaming.buffer import Buffer
from portavox.streaming.context import Context
from portavox.streaming.events import Event, Failed, Final, Stable
from portavox.streaming.pace import Pace
from portavox.streaming.sentences import patience_ms
from portavox.streaming.turn import Turn
from portavox.transcript import Segment, Span, Transcription
from portavox_models.results import SAMPLE_RATE, Waveform, Word

BACKLOG = 60  # seconds of audio waiting for the device, past which the client is not read
LEAST_BACKLOG = 4  # however many sessions share the server
AHEAD = 30  # seconds by which audio may outrun the clock before it counts as a file, and queues like one


class Session:
    """Feed it while `run` runs. It holds its caller back when too much audio is waiting."""

    def __init__(
        self,
        ticket: Ticket,
        resolved: ResolvedRequest,
        max_seconds: float,
        send: Callable[[Event], Awaitable[None]],
        max_backlog_seconds: Callable[[], float] = lambda: BACKLOG,
    ) -> None:
        self._max_backlog_seconds = max_backlog_seconds  # its share, which falls as other sessions open
        self.resolved = resolved  # for the turns to come
        self._outbox: deque[Event] = deque()  # both the client's audio and its text can end a turn
        self.buffer = Buffer(self._open_turn, max_seconds, self._outbox.append)
        self._ticket, self._send = ticket, send
        self._sending = asyncio.Lock()
        self._pace, self._numbers = Pace(), itertools.count(1)
        self._turns: deque[Turn] = deque()  # the first is being transcribed, and the last may be growing
        self._stages = create_stages(ticket, resolved, is_live=True)
        self._changed = asyncio.Event()
        self._began = time.monotonic()

    async def append(self, block: Waveform) -> None:
        """Waits for the words wherever they decide a pause, so turns do not depend on the device's speed."""
        self.buffer.append(block)
        await self._flush()
        while (options := self.buffer.undecided) and (turn := self.buffer.turn):
            words = await turn.ending()
            if turn is self.buffer.turn:
                writer = turn.resolved.writer_of(words).model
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
                transcription = await self.annotate(words, turn.resolved, turn.seconds, turn.missed)
                outcome: Event = Final(turn.number, words, turn.seconds, transcription.warnings)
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

    async def annotate(
        self, words: Sequence[Word], resolved: ResolvedRequest, seconds: float, missed: Sequence[Span] = ()
    ) -> Transcription:
        """Have the stages add their warnings and labels to the words of a finished turn."""
        segments = [Segment(sentence) for sentence in split_sentences(words)]
        warnings = resolved.warnings + missed_speech_warnings(missed)
        transcription = Transcription(segments, seconds, warnings, resolved.language)
        for stage in self._stages:
            transcription = await stage.finish(transcription, resolved)
        return transcription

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
        listener = create_chunk_transcriber(self._ticket, self.resolved, self._stages)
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
