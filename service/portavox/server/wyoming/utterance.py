"""What a client says between `audio-start` and `audio-stop`, heard as a live turn."""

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
from portavox.pipeline import vad as voice
from portavox.pipeline.pipeline import audio_limits
from portavox.pipeline.resolved_request import ResolvedRequest, known_languages, resolve_for_client
from portavox.request import TranscribeRequest
from portavox.server.model_names import requested_model
from portavox.server.service import Service
from portavox.server.wyoming.protocol import AudioFormat, TranscribeData
from portavox.settings import Settings
from portavox.streaming import events
from portavox.streaming.session import Session
from portavox.transcript import UNDETERMINED
from portavox_models.results import SAMPLE_RATE, Word

log = logging.getLogger(__name__)

Show = Callable[[str], Awaitable[None]]  # gets the text so far


class Utterance:
    """Feed it while `session.run` runs, which raises if hearing fails."""

    def __init__(self, ticket: Ticket, resolved: ResolvedRequest, service: Service, show: Show) -> None:
        settings = service.settings
        self._ticket, self._show = ticket, show
        longest = min(settings.max_buffer_seconds, settings.max_audio_seconds)
        self._limits = replace(audio_limits(settings), max_seconds=longest)
        self.session = Session(ticket, resolved, longest, self._note, service.session_backlog_seconds)
        self._format: AudioFormat | None = None
        self._decoder = RawDecoder(SAMPLE_RATE)
        self._seconds = 0.0
        self._words: list[Word] = []

    @classmethod
    async def begin(cls, ticket: Ticket, wishes: TranscribeData, service: Service, show: Show) -> Self:
        models, settings = service.engine.models, service.settings
        await asyncio.to_thread(voice.load_network)  # the session finds pauses with it
        await models.assign(ticket, _model_for(wishes, models))
        request = TranscribeRequest(languages=[wishes.language or ""], keywords=_keywords(wishes, settings))
        resolved = await resolve_for_client(ticket.client, request, ticket.choice, settings)
        return cls(ticket, resolved, service, show)

    @property
    def language(self) -> str | None:
        """Where it is known before a word is heard."""
        return _known(self.session.resolved.language)

    async def add(self, format: AudioFormat, audio: bytes) -> None:
        if format != self._format:
            self._limits.check_format(format.rate, format.channels)
            await self.session.append(self._decoder.flush())
            self._format, self._decoder = (
                format,
                InterleavedDecoder(format.rate, format.width, format.channels),
            )
        second = self._decoder.bytes_per_second
        self._seconds += len(audio) / second
        self._limits.check_length(self._seconds)
        for start in range(0, len(audio), second):  # so that a large chunk holds up nobody
            if start:
                await self._ticket.give_way()
            await self.session.append(self._decoder.feed(audio[start : start + second]))
            await self.session.wait_for_room()

    async def finish(self) -> Transcript:
        await self.session.append(self._decoder.flush())
        await self.session.finish()
        language = self.language
        if not language:
            resolved = self.session.resolved
            detecting = replace(resolved, request=replace(resolved.request, detect_language=True))
            language = _known((await self.session.annotate(self._words, detecting, self._seconds)).language)
        return Transcript(self._text, language=language)

    @property
    def _text(self) -> str:
        return " ".join(word.word for word in self._words)

    async def _note(self, event: events.Event) -> None:
        if isinstance(event, events.Stable):
            self._words += event.words
            await self._show(self._text)
        elif isinstance(event, events.Failed):
            raise event.error


def _model_for(wishes: TranscribeData, models: ModelRegistry) -> str:
    """Home Assistant names none, and offers the languages of all. So the first that knows its language."""
    if wishes.name:
        return requested_model(models, wishes.name).name
    for model in models.choices.values():
        with suppress(RequestError):
            known_languages([wishes.language or ""], model.languages)
            return model.name
    return models.default.name


def _keywords(wishes: TranscribeData, settings: Settings) -> list[str]:
    """The protocol ranks them, so those past a limit are left out: a large home must still be heard."""
    given = dict.fromkeys((wishes.transcript_names or []) + (wishes.transcript_terms or []))
    kept = [each for each in given if len(each) <= settings.max_keyword_length][: settings.max_keywords]
    if left_out := len(given) - len(kept):
        log.warning("%d names or terms are past --max-keywords or --max-keyword-length, and unused", left_out)
    return kept


def _known(language: str) -> str | None:
    return None if language == UNDETERMINED else language
