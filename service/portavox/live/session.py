"""One client's session: its events in, and the text of its turns out, in order."""

import asyncio
import time
from collections import deque
from collections.abc import Awaitable, Callable, Iterable, Sequence
from contextlib import aclosing
from typing import NoReturn

from portavox.engine import Engine, Priority, Ticket
from portavox.hints import check_keywords, choose_language, spell_keywords
from portavox.live import protocol
from portavox.live.buffer import Buffer, Event
from portavox.live.formats import Decoder
from portavox.live.pace import Pace
from portavox.live.protocol import Config, EventError, Hints
from portavox.live.turn import Turn
from portavox.metrics import Metrics
from portavox.settings import Settings
from portavox.speech.listener import Listener
from portavox_models.results import SAMPLE_RATE, Word

BACKLOG = 60  # seconds of audio waiting for the device, past which the client is not read
AHEAD = 30  # seconds by which audio may outrun the clock before it counts as a file, and queues like one
_TRANSCRIPTION = "conversation.item.input_audio_transcription"


class Session:
    """Call `handle` for each event while `transcribe` runs."""

    def __init__(
        self,
        engine: Engine,
        ticket: Ticket,
        settings: Settings,
        send: Callable[[Event], Awaitable[None]],
    ) -> None:
        self._id = protocol.new_id("sess")
        self._recognizer, self._ticket, self._settings, self._send = engine.recognizer, ticket, settings, send
        self._config = Config()
        self._keywords: tuple[str, ...] = ()
        self._pace = Pace()
        self._decoder = Decoder(self._config.format)
        self._buffer = Buffer(self._open_turn, min(settings.max_buffer_seconds, settings.max_audio_seconds))
        self._buffer.detect(self._config.turn_detection)
        self._turns: deque[Turn] = deque()  # the first is being transcribed, and the last may be growing
        self._turn_opened, self._progressed = asyncio.Event(), asyncio.Event()
        self._began = time.monotonic()

    async def start(self) -> None:
        await self._describe("session.created")

    async def handle(self, event: Event) -> None:
        """Raises InputError for an event that is refused."""
        match event.get("type"):
            case "input_audio_buffer.append":
                most = min(protocol.MAX_APPEND_BYTES, int(self._settings.max_upload_mb * 2**20))
                await self._append(protocol.audio_of(event, most))
            case "input_audio_buffer.commit":
                await self._flush()
                await self._announce(self._buffer.commit())
            case "input_audio_buffer.clear":
                await self._flush()
                await self._announce(self._buffer.clear())
                self._decoder = Decoder(self._config.format)  # it may hold half a sample
            case "session.update" | "transcription_session.update" as kind:
                await self._configure(self._config.updated(event))
                await self._describe(kind + "d")
            case None:
                raise EventError("The event has no 'type'.", "missing_required_parameter", "type")
            case kind:
                message = f"{str(kind)[:60]!r} is not an event of a transcription session."
                raise EventError(message, "invalid_value", "type")
        await self._wait_for_room()

    async def finish(self) -> None:
        """Commit the turn that is being spoken, and wait for the text of all."""
        await self._flush()
        if self._buffer.turn:
            await self._announce(self._buffer.commit())
        await self._wait_until(lambda: not self._turns)

    async def transcribe(self, metrics: Metrics, explain: Callable[[Exception], object]) -> NoReturn:
        """Send the text of each turn. `explain` makes the error object for one that fails."""
        while True:
            while not self._turns:
                self._turn_opened.clear()
                await self._turn_opened.wait()
            turn = self._turns[0]
            try:
                words = await self._send_deltas(turn)
            except Exception as error:
                outcome = _about(turn, "failed") | {"error": explain(error)}
                self._progressed.set()
                await turn.ended.wait()
            else:
                outcome = _about(turn, "completed") | {"transcript": _text(words)} | self._logprobs(words)
                outcome["usage"] = {"type": "duration", "seconds": turn.seconds}
                metrics.audio.inc(0 if turn.discarded else turn.seconds)
            if not turn.discarded:
                await self._send(outcome)
            self._turns.popleft()
            self._progressed.set()

    async def _send_deltas(self, turn: Turn) -> list[Word]:
        sent: list[Word] = []
        async with aclosing(turn.words()) as hearings:
            async for words in hearings:
                self._progressed.set()
                if words and not turn.discarded:
                    delta = (" " if sent else "") + _text(words)
                    await self._send(_about(turn, "delta") | {"delta": delta} | self._logprobs(words))
                    sent += words
        return sent

    async def _configure(self, config: Config) -> None:
        hints, settings = config.hints or Hints(), self._settings
        choose_language([hints.language, *hints.languages], self._recognizer.languages)
        check_keywords(hints.keywords, settings.max_keywords, settings.max_keyword_length)
        if config.hints != self._config.hints:
            self._keywords = await asyncio.to_thread(
                spell_keywords, hints.keywords, self._recognizer.normalize
            )
        if config.format != self._config.format:
            await self._flush()
            self._decoder = Decoder(config.format)
        self._buffer.detect(config.turn_detection)
        self._config = config

    async def _append(self, audio: bytes) -> None:
        """A second at a time, so that a large event holds up nobody and is never all decoded at once."""
        second = self._decoder.bytes_per_second
        self._buffer.check_room(len(audio) / second)
        for start in range(0, len(audio), second):
            await self._announce(self._buffer.append(self._decoder.feed(audio[start : start + second])))
            await self._wait_for_room()

    async def _flush(self) -> None:
        await self._announce(self._buffer.append(self._decoder.flush()))

    def _open_turn(self) -> Turn:
        turn = Turn(Listener(self._ticket, self._keywords), self._pace, self._priority)
        self._turns.append(turn)
        self._turn_opened.set()
        return turn

    def _priority(self) -> Priority:
        ahead = self._buffer.position / SAMPLE_RATE - (time.monotonic() - self._began)
        return Priority.UPLOAD if ahead > AHEAD else Priority.LIVE

    async def _wait_for_room(self) -> None:
        # Each turn counts for a second more, which bounds their number too.
        await self._wait_until(lambda: sum(1 + turn.waiting_seconds for turn in self._turns) < BACKLOG)

    async def _wait_until(self, condition: Callable[[], bool]) -> None:
        await asyncio.sleep(0)  # events that are already here would otherwise never let other tasks run
        while not condition():
            self._progressed.clear()
            await self._progressed.wait()

    async def _announce(self, events: Iterable[Event]) -> None:
        for event in events:
            await self._send(event)

    async def _describe(self, kind: str) -> None:
        options = self._config.describe(self._recognizer.name, flat=kind.startswith("transcription_session"))
        await self._send({"type": kind, "session": {"id": self._id} | options})

    def _logprobs(self, words: Sequence[Word]) -> Event:
        if not self._config.include:
            return {}
        tokens = [token for word in words for token in word.tokens]
        return {
            "logprobs": [
                {"token": t.text, "bytes": list(t.text.encode()), "logprob": t.logprob} for t in tokens
            ]
        }


def _about(turn: Turn, what: str) -> Event:
    return {"type": f"{_TRANSCRIPTION}.{what}", "item_id": turn.id, "content_index": 0}


def _text(words: Sequence[Word]) -> str:
    return " ".join(word.word for word in words)
