"""Transcribes the audio between Wyoming's `audio-start` and `audio-stop` as one live turn."""

import asyncio
import logging
from collections.abc import Awaitable, Callable
from contextlib import suppress
from dataclasses import replace
from typing import Self

from wyoming.asr import Transcript

from portavox.audio.raw import InterleavedDecoder, RawDecoder
from portavox.engine import ModelRegistry, Ticket
from portavox.errors import RequestError
from portavox.pipeline import vad
from portavox.pipeline.language_tags import known_languages
from portavox.pipeline.pipeline import audio_limits
from portavox.pipeline.resolved_request import ResolvedRequest
from portavox.pipeline.routing.choice import resolve_for_ticket
from portavox.request import TranscribeRequest
from portavox.server.model_names import particular_model
from portavox.server.service import Service
from portavox.server.wyoming.protocol import AudioFormat, TranscribeData
from portavox.settings import Settings
from portavox.streaming import events
from portavox.streaming.session import Session
from portavox.transcript import UNDETERMINED
from portavox_models.results import SAMPLE_RATE, Word, join_words

log = logging.getLogger(__name__)

SendPartial = Callable[[str], Awaitable[None]]  # gets the text so far


class Utterance:
    """One utterance. Call `add` and then `finish` while `session.run` runs, which raises if recognition
    fails.
    """

    def __init__(
        self, ticket: Ticket, resolved: ResolvedRequest, service: Service, send_partial: SendPartial
    ) -> None:
        settings = service.settings
        self._ticket = ticket
        self._send_partial = send_partial
        max_seconds = min(settings.max_buffer_seconds, settings.max_audio_seconds)
        self._limits = replace(audio_limits(settings), max_seconds=max_seconds)
        self.session = Session(
            ticket, resolved, max_seconds, self._on_session_event, service.session_backlog_seconds
        )
        self._format: AudioFormat | None = None
        self._decoder = RawDecoder(SAMPLE_RATE)
        self._seconds = 0.0
        self._words: list[Word] = []

    @classmethod
    async def begin(
        cls, ticket: Ticket, data: TranscribeData, service: Service, send_partial: SendPartial
    ) -> Self:
        """Return a new utterance, with the model, language and keywords that `data` asks for."""
        models, settings = service.engine.models, service.settings
        await asyncio.to_thread(vad.load_network)  # the session uses the VAD to find pauses
        request = TranscribeRequest(
            _model_for(data, models), languages=[data.language or ""], keywords=_keywords(data, settings)
        )
        resolved = await resolve_for_ticket(ticket, request, models, settings)
        return cls(ticket, resolved, service, send_partial)

    @property
    def language(self) -> str | None:
        """The language, if the request or the model settles it before any audio is transcribed."""
        return _unless_undetermined(self.session.resolved.language)

    async def add(self, format: AudioFormat, audio: bytes) -> None:
        """Decode and append audio one second at a time, so that a large chunk delays no other client."""
        if format != self._format:
            self._limits.check_format(format.rate, format.channels)
            await self.session.append(self._decoder.flush())
            self._format = format
            self._decoder = InterleavedDecoder(format.rate, format.width, format.channels)
        bytes_per_second = self._decoder.bytes_per_second
        self._seconds += len(audio) / bytes_per_second
        self._limits.check_length(self._seconds)
        for start in range(0, len(audio), bytes_per_second):
            if start:
                await self._ticket.give_way()
            await self.session.append(self._decoder.feed(audio[start : start + bytes_per_second]))
            await self.session.wait_for_room()

    async def finish(self) -> Transcript:
        """Transcribe the rest of the audio, and return the transcript with its language."""
        await self.session.append(self._decoder.flush())
        await self.session.finish()
        language = self.language
        if not language:
            resolved = self.session.resolved
            detecting = replace(resolved, request=replace(resolved.request, detect_language=True))
            language = _unless_undetermined(
                (await self.session.annotate(self._words, detecting, self._seconds)).language
            )
        return Transcript(self._text, language=language)

    @property
    def _text(self) -> str:
        return join_words(self._words)

    async def _on_session_event(self, event: events.Event) -> None:
        if isinstance(event, events.Stable):
            self._words += event.words
            await self._send_partial(self._text)
        elif isinstance(event, events.Failed):
            raise event.error


def _model_for(data: TranscribeData, models: ModelRegistry) -> str | None:
    """Return the name of the model that was asked for, or else of the first that knows the language.

    Home Assistant names no model, but offers its users the languages of all of them. Unlike in routing, a
    model that names no languages counts as knowing any, since `info` lists it so. With neither a name nor
    a language, routing decides.
    """
    if data.name or not data.language:
        return particular_model(models, data.name or "")
    for model in models.choices.values():
        with suppress(RequestError):
            known_languages([data.language], model.languages)
            return model.name
    return None


def _keywords(data: TranscribeData, settings: Settings) -> list[str]:
    """Return the names and terms as keywords, dropping those that are past the limits.

    The protocol lists the most important first, and a home with many devices must not be refused.
    """
    given = dict.fromkeys((data.transcript_names or []) + (data.transcript_terms or []))
    kept = [each for each in given if len(each) <= settings.max_keyword_length][: settings.max_keywords]
    if left_out := len(given) - len(kept):
        log.warning("%d names or terms are past --max-keywords or --max-keyword-length, and unused", left_out)
    return kept


def _unless_undetermined(language: str) -> str | None:
    return None if language == UNDETERMINED else language
