"""The routing stage gives speech in a language that the request's model lacks to a model that knows it.

The fallback transcribes each suspect stretch once, which also detects its language. Its words are kept only
if that is a language which the first model lacks. So noise or an accent costs time, but changes no text.
"""

import asyncio
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial

from portavox.engine import Ticket
from portavox.pipeline.language.false_icelandic import ICELANDIC
from portavox.pipeline.language.identifier import likeliest
from portavox.pipeline.language.spoken_language import among
from portavox.pipeline.resolved_request import Fallback, ResolvedRequest
from portavox.pipeline.routing.config import RoutingConfig
from portavox.pipeline.routing.suspect_stretches import find_suspect_stretches
from portavox.pipeline.stage import ChunkText, ChunkWork, Stage
from portavox.pipeline.words import (
    WEAK_CONFIDENCE,
    mean_confidence,
    shift_into,
    words_around,
    words_in,
)
from portavox.transcript import Span, Transcription
from portavox_models.results import Word


class Routing(Stage[RoutingConfig]):
    """Also sets `Word.model`, for every request that is routed."""

    def __init__(
        self, config: RoutingConfig, ticket: Ticket, resolved: ResolvedRequest, is_live: bool
    ) -> None:
        super().__init__(config, ticket, resolved, is_live)
        # Once the fallback has heard one of these itself, a made-up word in it is not worth another window.
        self._confusable = set(config.languages_with_neighbours)

    async def process_chunk(self, work: ChunkWork, text: ChunkText) -> ChunkText:
        resolved = work.resolved
        if not resolved.is_routed:
            return text
        text = text._replace(words=_written_by(resolved, text.words))
        if not resolved.fallback:
            return text
        confusable = () if work.is_partial else self._confusable  # a partial often ends in half a word
        stretches = await find_suspect_stretches(self.config, work, text, confusable)
        if work.is_partial:
            # Words that have been sent cannot be taken back, so suspect ones wait for the final transcript.
            for stretch in stretches:
                text = _with_replaced(text, stretch, ChunkText((), [stretch]))
            return text
        answers = await asyncio.gather(
            *(self._ask(resolved.fallback, work, each, text.words) for each in stretches)
        )
        for answer in filter(None, answers):
            text = _with_replaced(text, *answer)
        return text

    async def finish(self, transcription: Transcription, resolved: ResolvedRequest) -> Transcription:
        """Add the fallback's own warnings about the request, if it wrote any of the text."""
        fallback = resolved.fallback and resolved.fallback.resolved
        if fallback and any(segment.model == fallback.model.name for segment in transcription.segments):
            return replace(transcription, warnings=transcription.warnings + fallback.warnings)
        return transcription

    async def _ask(
        self, fallback: Fallback, work: ChunkWork, stretch: Span, first: Sequence[Word]
    ) -> tuple[Span, ChunkText] | None:
        """Return the span that the fallback transcribed and its text, or None if it is of no help there."""
        await fallback.hold(self.ticket)
        waveform = stretch.of(work.chunk.waveform)
        if window_seconds := fallback.resolved.window_seconds:  # a chunk may be a moment longer
            waveform = Span(0, window_seconds).of(waveform)
            stretch = stretch.within(Span(0, stretch.start + window_seconds))
        excerpt = work.queue_excerpt(self, waveform, fallback.resolved)
        assert excerpt.first_pass
        is_foreign = partial(self._is_foreign, own=work.resolved, fallback=fallback.resolved)
        heard = (await excerpt.first_pass).language_probabilities
        words, missed = await excerpt.run() if is_foreign(heard) else ChunkText(())
        heard = excerpt.language_probabilities or heard
        if heard:
            self._confusable.discard(likeliest(heard))
        is_taken = is_foreign(heard) and self._is_credible(words, words_in(stretch, first))
        self.ticket.metrics.routed_audio.labels("taken" if is_taken else "declined").inc(stretch.seconds)
        if not is_taken:
            return None
        missed = [Span(stretch.start + start, stretch.start + end) for start, end in missed]
        return stretch, ChunkText(_written_by(fallback.resolved, shift_into(words, stretch)), missed)

    def _is_foreign(
        self, heard: Mapping[str, float], own: ResolvedRequest, fallback: ResolvedRequest
    ) -> bool:
        """Return whether the fallback clearly heard a language that the request's own model lacks."""
        if not heard:
            return False
        probabilities = among(heard, fallback.languages)
        known = own.model.languages
        own_probability = sum(probabilities.get(language, 0) for language in known)
        return likeliest(probabilities) not in known and own_probability <= self.config.max_own_probability

    def _is_credible(self, words: Sequence[Word], replaced: Sequence[Word]) -> bool:
        """Return whether the fallback is confident enough of its words, beside those that they replace."""
        if not words:
            return False
        confidence = mean_confidence(words)
        if words[0].language == ICELANDIC and confidence < WEAK_CONFIDENCE:
            return False  # some speech in other languages is taken for it even at the second attempt
        return not replaced or mean_confidence(replaced) - confidence <= self.config.max_confidence_loss


def _written_by(resolved: ResolvedRequest, words: Sequence[Word]) -> list[Word]:
    return [replace(word, model=resolved.model.name) for word in words]


def _with_replaced(text: ChunkText, span: Span, new: ChunkText) -> ChunkText:
    """Return `text` with `new` in place of all that lies in `span`."""
    before, after = words_around(span, text.words)
    missed = [part for each in text.missed for part in each.without([span])]
    return ChunkText([*before, *new.words, *after], sorted([*missed, *new.missed]))
