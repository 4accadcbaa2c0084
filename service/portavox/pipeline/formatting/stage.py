"""The formatting stage: redaction, fillers, numbers and replacements, for files and live turns."""

import asyncio
from collections import defaultdict
from collections.abc import Sequence
from contextlib import aclosing
from dataclasses import replace

from portavox.engine import Ticket
from portavox.engine.text_work import run_text_work
from portavox.pipeline.formatting.checks import language_of_rules
from portavox.pipeline.formatting.formatter import Formatter
from portavox.pipeline.formatting.redaction import Marker, Redactor
from portavox.pipeline.formatting.text_language import TextLanguage
from portavox.pipeline.formatting.turn_formatter import TurnFormatter
from portavox.pipeline.resolved_request import ResolvedRequest
from portavox.pipeline.stage import Stage, StageConfig, WordUpdates
from portavox.transcript import UNDETERMINED, Redaction, Segment, Transcription
from portavox_models.results import Word

MAX_INLINE_WORDS = 500  # more are formatted on a thread, so that they do not block the event loop


class Formatting(Stage[StageConfig]):
    """Every request has this stage, since a live session can turn formatting on later."""

    def __init__(self, config: StageConfig, ticket: Ticket, resolved: ResolvedRequest, is_live: bool) -> None:
        super().__init__(config, ticket, resolved, is_live)
        self._formatter = Formatter(resolved.request) if resolved.request.is_formatted else None  # for a file
        self._redactor: Redactor | None = None  # for a live session, whose numbers run across turns
        self._languages: defaultdict[int | None, TextLanguage] = defaultdict(TextLanguage)
        self._open_turns: dict[int | None, TurnFormatter] = {}  # by channel

    async def process_text(self, segments: list[Segment], is_last: bool) -> list[Segment]:
        if self._formatter is None or not (segments or is_last):
            return segments
        identified = []
        for segment in segments:
            language = await self._languages[segment.channel].identify(segment.words, self.resolved)
            identified.append(replace(segment, language=language_of_rules(language, self.resolved)))
            await asyncio.sleep(0)  # let other requests run: an hour of speech has a thousand segments
        if sum(len(segment.words) for segment in segments) > MAX_INLINE_WORDS:
            formatted = await run_text_work(self.ticket, self._formatter.add, identified, is_last)
        else:
            formatted = self._formatter.add(identified, is_last)
        # The language detection stage has the last word on languages, since it sees the whole transcript.
        return [replace(segment, language=UNDETERMINED) for segment in formatted if segment.words]

    def process_turn(
        self, updates: WordUpdates, resolved: ResolvedRequest, channel: int | None = None
    ) -> WordUpdates:
        return self._format_turn(updates, resolved, channel) if resolved.request.is_formatted else updates

    async def process_interim(self, words: Sequence[Word], channel: int | None) -> Sequence[Word]:
        turn = self._open_turns.get(channel)
        return await turn.preview(words) if turn else words

    async def finish(self, transcription: Transcription, resolved: ResolvedRequest) -> Transcription:
        if not resolved.request.redact:
            return transcription
        redactions = tuple(
            Redaction(word.kind, word.start, word.end, segment.channel)
            for segment in transcription.segments
            for word in segment.words
            if isinstance(word, Marker)
        )
        return replace(transcription, redactions=redactions)

    async def _format_turn(
        self, updates: WordUpdates, resolved: ResolvedRequest, channel: int | None
    ) -> WordUpdates:
        turn = TurnFormatter(resolved, self._languages[channel], self._redactor_for(resolved), channel)
        self._open_turns[channel] = turn
        try:
            async with aclosing(updates):
                async for words in updates:
                    yield await turn.add(words)  # even with no words, the session learns that it has advanced
            yield turn.finish()
        finally:
            turn.discard_held()
            del self._open_turns[channel]

    def _redactor_for(self, resolved: ResolvedRequest) -> Redactor | None:
        if not resolved.request.redact:
            return None
        self._redactor = self._redactor or Redactor(())
        self._redactor.kinds = resolved.request.redact
        return self._redactor
