"""Translates a client's Realtime events into calls on a session, and the session's events into OpenAI's."""

import uuid
from collections.abc import Awaitable, Callable

from portavox.engine import Ticket
from portavox.errors import RequestError
from portavox.formats.replies import Detail, extras, timed_word
from portavox.pipeline.routing.choice import resolve_for_ticket, resolve_routed
from portavox.request import TranscribeRequest
from portavox.server.errors import as_api_error
from portavox.server.model_names import particular_model
from portavox.server.realtime import protocol
from portavox.server.realtime.protocol import Config, Hints, Message, StoredAudio
from portavox.server.service import Service
from portavox.streaming import events
from portavox.streaming.session import Session
from portavox_models.results import join_words

_BUFFER = "input_audio_buffer"
_TRANSCRIPTION = "conversation.item.input_audio_transcription"
_SPOKEN_ITEM = {
    "object": "realtime.item",
    "type": "message",
    "status": "completed",
    "role": "user",
    "content": [{"type": "input_audio", "transcript": None}],
}


class Conversation:
    """One Realtime session. Call `handle` for each client event while `session.run` runs."""

    def __init__(
        self, ticket: Ticket, service: Service, send: Callable[[Message], Awaitable[None]], model: str | None
    ) -> None:
        """`model` is the particular one that the client named as it connected, if any."""
        settings = service.settings
        self._id = uuid.uuid4().hex[:24]
        self._ticket = ticket
        self._models = service.engine.models
        self._model = model
        self._settings = settings
        self._send = send
        self._config = Config()
        self._is_beta = False  # whether the client speaks the beta version of the protocol
        self._decoder = self._config.format.decoder()
        self._max_seconds = min(settings.max_buffer_seconds, settings.max_audio_seconds)
        resolved = resolve_routed(TranscribeRequest(model), self._models, settings)
        self.session = Session(
            ticket, resolved, self._max_seconds, self._send_session_event, service.session_backlog_seconds
        )
        self.session.buffer.set_endpointing(self._config.detection)

    async def describe(self, kind: str) -> None:
        """Send the session's options, in an event of the type `kind`."""
        options = self._config.describe(
            self._ticket.choice.name, flat=kind.startswith("transcription_session")
        )
        await self._send({"type": kind, "session": {"id": f"sess_{self._id}"} | options})

    async def handle(self, message: Message) -> None:
        """Act on one client event. An invalid one raises InputError, and the session can go on."""
        match message.get("type"):
            case "input_audio_buffer.append":
                max_bytes = min(protocol.MAX_APPEND_BYTES, int(self._settings.max_upload_mb * 2**20))
                await self._append(protocol.audio_of(message, max_bytes))
            case "input_audio_buffer.commit":
                await self.flush()
                if self.session.buffer.is_empty:
                    raise RequestError(
                        "The buffer is empty: there is no audio to commit.", f"{_BUFFER}_commit_empty"
                    )
                await self.session.commit()
            case "input_audio_buffer.clear":
                await self.flush()
                self.session.buffer.clear()
                self._decoder = self._config.format.decoder()  # the old one may hold half a sample
                await self._send({"type": f"{_BUFFER}.cleared"})
            case "session.update" | "transcription_session.update" as kind:
                await self._configure(self._config.updated(message))
                self._is_beta = kind != "session.update"
                await self.describe(kind + "d")
            case None:
                raise RequestError("The event has no 'type'.", "missing_required_parameter", "type")
            case kind:
                raise RequestError(
                    f"{str(kind)[:60]!r} is not an event of a transcription session.", param="type"
                )
        await self.session.wait_for_room()

    async def flush(self) -> None:
        """Append the samples that the decoder's resampler still holds."""
        await self.session.append(self._decoder.flush())

    async def _configure(self, config: Config) -> None:
        """Apply a session update. It may switch the model, and wait for that to load."""
        if config.hints != self._config.hints:
            hints = config.hints or Hints()
            model = particular_model(self._models, hints.model) if hints.model else self._model
            request = TranscribeRequest(
                model,
                languages=[hints.language, *hints.languages],
                keywords=hints.keywords,
                prompt=hints.prompt,
                numbers=hints.numbers,
                fillers=hints.fillers,
                replace=hints.replace,
                redact=hints.redact,
            )
            request.check_keyword_limits(self._settings.max_keywords, self._settings.max_keyword_length)
            self.session.resolved = await resolve_for_ticket(
                self._ticket, request, self._models, self._settings
            )
            self._model = model
        if config.format != self._config.format:
            await self.flush()
            self._decoder = config.format.decoder()
        self.session.buffer.set_endpointing(config.detection)
        self._config = config

    async def _append(self, audio: bytes | StoredAudio) -> None:
        """Decode and append audio one second at a time, so that a large event delays no other client."""
        bytes_per_second = self._decoder.bytes_per_second
        if not self.session.buffer.has_room(len(audio) / bytes_per_second):
            message = f"The buffer holds at most {self._max_seconds:g} s of audio. Commit or clear it first."
            raise RequestError(message, f"{_BUFFER}_full", "audio")
        for start in range(0, len(audio), bytes_per_second):
            if start:
                await self._ticket.give_way()
            await self.session.append(self._decoder.feed(audio[start : start + bytes_per_second]))
            await self.session.wait_for_room()

    async def _send_session_event(self, event: events.Event) -> None:
        await self._send(self._translate(event))
        if isinstance(event, events.Committed):
            item = {"id": self._item_id(event.turn), **_SPOKEN_ITEM}
            position = {"previous_item_id": self._item_id(event.previous)}
            for step in ("created",) if self._is_beta else ("added", "done"):
                await self._send({"type": f"conversation.item.{step}", **position, "item": item})

    def _translate(self, event: events.Event) -> Message:
        item = {"item_id": self._item_id(event.turn)}
        part = item | {"content_index": 0}
        detail = Detail(logprobs=bool(self._config.include))
        match event:
            case events.SpeechStarted(_, time):
                return {"type": f"{_BUFFER}.speech_started", "audio_start_ms": round(1000 * time), **item}
            case events.SpeechStopped(_, time):
                return {"type": f"{_BUFFER}.speech_stopped", "audio_end_ms": round(1000 * time), **item}
            case events.Committed(_, previous):
                return {"type": f"{_BUFFER}.committed", "previous_item_id": self._item_id(previous), **item}
            case events.Stable(_, words, is_first):
                delta = ("" if is_first else words[0].separator) + join_words(words)
                return {"type": f"{_TRANSCRIPTION}.delta", **part, "delta": delta, **extras(words, detail)}
            case events.Final(_, words, seconds, warnings, redactions):
                return {
                    "type": f"{_TRANSCRIPTION}.completed",
                    **part,
                    "transcript": join_words(words),
                    "words": list(map(timed_word, words)),
                    "usage": {"type": "duration", "seconds": seconds},
                    **extras(words, detail, warnings, redactions),
                }
            case events.Failed(_, error):
                return {"type": f"{_TRANSCRIPTION}.failed", **part, **as_api_error(error).body}
            case events.Interim():
                raise AssertionError(
                    "The protocol cannot take a word back, so no interim results are asked for."
                )

    def _item_id(self, turn: int | None) -> str | None:
        return None if turn is None else f"item_{self._id[:16]}{turn:08x}"
