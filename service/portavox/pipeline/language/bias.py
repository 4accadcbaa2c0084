"""The language bias stage keeps a multilingual model's words in the language that is spoken.

Parakeet takes no language, and where it is unsure it slips into another, mostly English. A bias towards the
right language corrects that, but it spoils names and rare words. So each chunk is first decoded without one,
and a second, biased decoding supplies only the sentences and words that slipped. Where that is not enough,
the encoder itself has slipped, and the sentence is encoded again on its own.
"""

import math
import re
from collections.abc import Sequence
from dataclasses import replace
from itertools import pairwise
from weakref import WeakKeyDictionary

from portavox.engine import Ticket
from portavox.formats.sentences import split_sentences
from portavox.pipeline.excerpt import PADDING_SECONDS, transcribe_excerpt
from portavox.pipeline.language.corrections import LanguageBiasConfig, Sentence
from portavox.pipeline.language.diagnosis import Diagnosis
from portavox.pipeline.language.identifier import MIN_SENTENCE_CONFIDENCE, lexicon_of
from portavox.pipeline.language.lexicon import Languages
from portavox.pipeline.language.neighbours import ChunkHistory, Neighbours
from portavox.pipeline.resolved_request import ResolvedRequest
from portavox.pipeline.stage import ChunkText, ChunkWork, Stage
from portavox.pipeline.words import midpoint, span_of
from portavox.transcript import Span
from portavox_models.keywords.keyword_list import KeywordList
from portavox_models.results import SAMPLE_RATE, Bias, Frames, Waveform, Word
from portavox_models.tasks import Transcribe

RETRY_MARGIN_SECONDS = 0.6  # added around a sentence, since the first decoding may have missed its ends


class LanguageBias(Stage[LanguageBiasConfig]):
    def __init__(
        self, config: LanguageBiasConfig, ticket: Ticket, resolved: ResolvedRequest, is_live: bool
    ) -> None:
        super().__init__(config, ticket, resolved, is_live)
        # One history for each channel and model, because a model can judge only its own tokens.
        self._histories: dict[tuple[int | None, str], ChunkHistory] = {}
        self._neighbours: WeakKeyDictionary[ChunkWork, Neighbours] = WeakKeyDictionary()

    def prepare_task(self, task: Transcribe, resolved: ResolvedRequest) -> Transcribe:
        """Keep the encoder's frames, so that a second decoding need not encode the chunk again."""
        return replace(task, keep_frames=True) if resolved.model.capabilities.language_bias else task

    def on_queued(self, work: ChunkWork) -> None:
        if not work.resolved.model.capabilities.language_bias:
            return
        key = work.channel, work.resolved.model.name
        history = self._histories.setdefault(key, ChunkHistory(looks_ahead=not self.is_live))
        if work.first_pass is None:
            history.add_pause(work.chunk.span.seconds)
        elif work.is_partial:
            self._neighbours[work] = history.peek()
        else:
            self._neighbours[work] = history.add(work.first_pass)

    def on_audio_end(self) -> None:
        for history in self._histories.values():
            history.stop_waiting()

    async def process_chunk(self, work: ChunkWork, text: ChunkText) -> ChunkText:
        if not work.resolved.model.capabilities.language_bias or not text.words:
            return text
        is_confident = all(word.confidence >= MIN_SENTENCE_CONFIDENCE for word in text.words)
        if is_confident and not work.resolved.languages:
            return text
        return text._replace(words=await self._corrected(work, text.words))

    async def _corrected(self, work: ChunkWork, words: Sequence[Word]) -> list[Word]:
        """Return a chunk's words, with each sentence that slipped out of its language corrected."""
        assert work.first_pass
        model, keywords = work.resolved.model, work.resolved.keywords
        frames = work.first_pass.result().frames
        neighbours = (
            self._neighbours[work.retry_of].for_excerpt() if work.retry_of else self._neighbours[work]
        )
        may_retry = self.config.retry_sentences and not work.is_partial and not work.retry_of
        lexicon = await lexicon_of(model)
        sentences = list(split_sentences(words))
        diagnosis = Diagnosis(self.config, model, lexicon, work.resolved.languages, sentences, neighbours)
        decodings: dict[Languages, Sequence[Word]] = {}  # of the whole chunk, with each bias that was needed
        result: list[Word] = []
        for index, (sentence, room) in enumerate(zip(sentences, _room_around(sentences), strict=True)):
            correction = await diagnosis.correction_for(index)
            if correction is None:
                result += sentence
                continue
            bias = lexicon.bias(correction.languages)
            if correction.languages not in decodings:
                decodings[correction.languages] = await _decode(work, work.chunk.waveform, bias, frames)
            biased = [
                word for word in decodings[correction.languages] if room.start <= midpoint(word) < room.end
            ]
            corrected = correction.apply(sentence, biased)
            if may_retry and correction.needs_retry(corrected):
                retry = await _retry(
                    work, span_of(*sentence).widened(RETRY_MARGIN_SECONDS).within(room), bias
                )
                if corrected is sentence:  # `apply` rejected the biased decoding
                    corrected = correction.apply(sentence, retry)
                else:
                    corrected = correction.improve(corrected, retry)
            result += sentence if keywords and _loses_keyword(keywords, sentence, corrected) else corrected
        return result


async def _decode(
    work: ChunkWork, waveform: Waveform, bias: Bias, frames: Frames | None = None
) -> Sequence[Word]:
    result = await work.submit(Transcribe(waveform, work.resolved.keywords, bias, frames))
    return result.transcript.words


async def _retry(work: ChunkWork, span: Span, bias: Bias) -> Sequence[Word]:
    """Encode one span of a chunk on its own, and decode it with the bias."""
    waveform = work.chunk.waveform
    span = span.within(Span(0, len(waveform) / SAMPLE_RATE))
    work.ticket.metrics.retried_audio.inc(span.seconds + 2 * PADDING_SECONDS)
    return await transcribe_excerpt(
        lambda excerpt: _decode(work, excerpt, bias), waveform, span, PADDING_SECONDS
    )


def _room_around(sentences: Sequence[Sentence]) -> list[Span]:
    """Return the span that belongs to each sentence: up to the middle of the gap on either side."""
    middles = ((one[-1].end + other[0].start) / 2 for one, other in pairwise(sentences))
    return [Span(start, end) for start, end in pairwise([0, *middles, math.inf])]


def _loses_keyword(keywords: KeywordList, first: Sentence, corrected: Sentence) -> bool:
    """Return whether a correction removes a keyword, which is often foreign and of low confidence."""
    before, after = (" ".join(word.word for word in each).casefold() for each in (first, corrected))
    written = {form.written.casefold() for forms in keywords.forms.values() for form in forms}
    # The end of the pattern is left open, because a keyword keeps the ending that was spoken.
    patterns = (rf"(?<!\w){re.escape(keyword)}" for keyword in written if keyword in before)
    return any(len(re.findall(pattern, before)) > len(re.findall(pattern, after)) for pattern in patterns)
