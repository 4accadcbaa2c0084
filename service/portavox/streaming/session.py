"""One client's live session: it takes audio, and sends the events of its turns in order."""

import asyncio
import itertools
import time
from collections import deque
from collections.abc import Awaitable, Callable, Sequence
from contextlib import aclosing
from functools import partial
from typing import NoReturn

import numpy as np

from portavox.engine import Lane, Ticket
from portavox.formats.sentences import split_sentences
from portavox.pipeline.resolved_request import ResolvedRequest
from portavox.pipeline.stage import Stages
from portavox.pipeline.stages import create_stages
from portavox.pipeline.stitching import missed_speech_warnings
from portavox.streaming.buffer import Buffer
from portavox.streaming.cache_aware import CacheAwareTurn, can_stream
from portavox.streaming.events import Event, Failed, Final, Interim, Stable
from portavox.streaming.partials import PartialPacer
from portavox.streaming.redecoding import RedecodingTurn
from portavox.streaming.semantic_endpointing import required_silence_ms
from portavox.streaming.turn import Turn, TurnContext
from portavox.transcript import Segment, Span, Transcription
from portavox_models.results import SAMPLE_RATE, Waveform, Word

# Backpressure: a client is not read while too much of its audio waits for the device. The limit falls as
# more sessions open, but stays within these bounds.
MIN_BACKLOG_SECONDS = 4
MAX_BACKLOG_SECONDS = 60
BACKLOG_SECONDS_PER_TURN = 1  # counted for each waiting turn, so that the number of turns is bounded too
MAX_AHEAD_SECONDS = 30  # a client that is further ahead of real time is sending a file, and queues like one


class Session:
    """Transcribes one live stream. Keep `run` running in a task, and call `append` with the audio."""

    def __init__(
        self,
        ticket: Ticket,
        resolved: ResolvedRequest,
        max_seconds: float,
        send: Callable[[Event], Awaitable[None]],
        max_backlog_seconds: Callable[[], float] = lambda: MAX_BACKLOG_SECONDS,
        *,
        sends_interim: bool = False,
        channel: int | None = None,
        stages: Stages | None = None,
    ) -> None:
        """`max_seconds` limits a turn's length. `max_backlog_seconds` gives the session's current limit.

        A call's separate channels have a session each, and share one ticket and one list of `stages`.
        """
        self._sends_interim = sends_interim
        self._channel = channel
        self._ticket = ticket
        self.resolved = resolved  # a new value applies from the next turn on
        self._send = send
        self._max_backlog_seconds = max_backlog_seconds
        # Both new audio and new words can end a turn, so all events go through one queue to stay in order.
        self._outbox: deque[Event] = deque()
        self._sending = asyncio.Lock()
        self.buffer = Buffer(self._open_turn, max_seconds, self._outbox.append)
        self.pacer = PartialPacer(sends_interim=sends_interim)
        self._stages = stages or create_stages(ticket, resolved, is_live=True)
        self._turn_numbers = itertools.count(1)
        self._turns: deque[Turn] = deque()  # the first is being transcribed, and the last may still be open
        self._changed = asyncio.Event()  # wakes `_wait_until`
        self._started_at = time.monotonic()

    async def append(self, block: Waveform) -> None:
        """Add audio, and send the events that it causes.

        Under semantic endpointing this waits for the words before each pause, so that where turns end does
        not depend on the speed of the device.
        """
        self.buffer.append(block)
        if len(block) and not self._channel:  # audio counts once, however many channels it has
            self._ticket.count_audio(len(block) / SAMPLE_RATE)
        await self._flush()
        while True:
            options = self.buffer.pending_decision
            turn = self.buffer.turn
            if not options or not turn:
                return
            words = await turn.words_at_pause()
            if turn is self.buffer.turn:  # a long turn may have been split meanwhile
                punctuates = turn.resolved.writer_of(words).model.normalize(".") == "."
                self.buffer.decide(required_silence_ms(words, options, punctuates))
                await self._flush()

    async def commit(self) -> None:
        """End the turn now, at the client's request."""
        self.buffer.commit()
        await self._flush()

    async def finish(self) -> None:
        """Commit the open turn, if there is one, and wait until every turn's result has been sent."""
        if self.buffer.turn:
            await self.commit()
        await self._wait_until(lambda: not self._turns)

    async def wait_for_room(self) -> None:
        """Wait until the session's backlog is under its limit. Call it before reading more audio."""
        limit = min(MAX_BACKLOG_SECONDS, max(MIN_BACKLOG_SECONDS, self._max_backlog_seconds()))
        await self._wait_until(lambda: self._backlog_seconds() < limit)

    async def run(self) -> NoReturn:
        """Transcribe the turns one after another, and send their words, until cancelled."""
        previous_turn = None
        while True:
            await self._wait_until(lambda: bool(self._turns))
            turn = self._turns[0]
            try:
                words = await self._send_stable_words(turn, previous_turn)
                if turn.kept_audio and not turn.discarded:
                    words = await self._label_speakers(turn, words)
                transcription = await self.annotate(words, turn.resolved, turn.seconds, turn.missed)
                outcome: Event = Final(
                    turn.number, words, turn.seconds, transcription.warnings, transcription.redactions
                )
                if not turn.discarded:
                    self._ticket.metrics.audio.inc(turn.seconds)
                self._ticket.metrics.missed_speech.inc(sum(span.seconds for span in turn.missed))
            except Exception as error:
                outcome = Failed(turn.number, error)
                self._changed.set()  # the turn has dropped its backlog, so there may be room now
                await turn.ended.wait()
            if not turn.discarded:
                await self._flush(outcome)
            previous_turn = self._turns.popleft()
            self._changed.set()

    async def annotate(
        self, words: Sequence[Word], resolved: ResolvedRequest, seconds: float, missed: Sequence[Span] = ()
    ) -> Transcription:
        """Have the pipeline's stages add their warnings and labels to the words of a finished turn."""
        segments = [Segment(sentence, channel=self._channel) for sentence in split_sentences(words)]
        warnings = resolved.warnings + missed_speech_warnings(missed)
        transcription = Transcription(segments, seconds, warnings, resolved.language)
        for stage in self._stages:
            transcription = await stage.finish(transcription, resolved)
        return transcription

    async def _send_stable_words(self, turn: Turn, previous_turn: Turn | None) -> Sequence[Word]:
        """Send a turn's words as they become stable, and return them all when it has ended."""
        sent: list[Word] = []
        updates = turn.stable_words(previous_turn, partial(self.buffer.split, turn))
        for stage in self._stages:
            updates = stage.process_turn(updates, turn.resolved, self._channel)
        async with aclosing(updates):
            async for words in updates:
                self._changed.set()
                if words and not turn.discarded:
                    await self._flush(Stable(turn.number, words, is_first=not sent))
                    sent += words
                if self._sends_interim and not turn.ended.is_set():
                    await self._send_interim(turn)
        return sent

    async def _send_interim(self, turn: Turn) -> None:
        words = turn.unstable_words
        for stage in self._stages:
            words = await stage.process_interim(words, self._channel)
        if not turn.discarded:
            await self._flush(Interim(turn.number, words))

    async def _label_speakers(self, turn: Turn, words: Sequence[Word]) -> Sequence[Word]:
        waveform = np.concatenate(turn.kept_audio)[: turn.samples]  # a split has given the rest to the next
        turn.kept_audio.clear()
        for stage in self._stages:
            words = await stage.label_turn(words, waveform, self._channel, self._final_lane())
        return words

    def _open_turn(self) -> Turn:
        context = TurnContext(
            self._ticket, self.resolved, self._stages, self.pacer, self._final_lane, self._channel
        )
        turn_class = CacheAwareTurn if can_stream(self.resolved) else RedecodingTurn
        turn = turn_class(next(self._turn_numbers), context)
        self._turns.append(turn)
        self._changed.set()
        return turn

    def _backlog_seconds(self) -> float:
        return sum(BACKLOG_SECONDS_PER_TURN + turn.backlog_seconds for turn in self._turns)

    def _final_lane(self) -> Lane:
        """Return the lane for final transcripts, which have priority only if the audio is really live."""
        ahead_seconds = self.buffer.position / SAMPLE_RATE - (time.monotonic() - self._started_at)
        return Lane.UPLOAD if ahead_seconds > MAX_AHEAD_SECONDS else Lane.FINAL

    async def _wait_until(self, condition: Callable[[], bool]) -> None:
        # Always yield once, or a client with many messages ready would keep other tasks from running.
        await asyncio.sleep(0)
        while not condition():
            self._changed.clear()
            await self._changed.wait()

    async def _flush(self, *events: Event) -> None:
        """Add these events to the outbox, and send all that it holds."""
        self._outbox += events
        async with self._sending:
            while self._outbox:
                await self._send(self._outbox.popleft())
