"""Find the stretches of a chunk that may be in a language that its model lacks.

A model writes such speech with low confidence, in words that no language has, or else skips it.
"""

from collections.abc import Collection, Sequence

from portavox.formats.sentences import split_sentences
from portavox.pipeline.language.identifier import MIN_SENTENCE_WORDS, lexicon_of
from portavox.pipeline.language.lexicon import Lexicon
from portavox.pipeline.routing.config import RoutingConfig
from portavox.pipeline.stage import ChunkText, ChunkWork
from portavox.pipeline.words import WEAK_CONFIDENCE, mean_confidence, span_of, words_in
from portavox.transcript import Span
from portavox_models.results import SAMPLE_RATE, Word


async def find_suspect_stretches(
    config: RoutingConfig, work: ChunkWork, text: ChunkText, confusable: Collection[str]
) -> list[Span]:
    """Return the suspect ones among the spans between the sentences that are plainly right.

    In the `confusable` languages, one made-up word is enough to make a sentence suspect.
    """
    sentences = list(split_sentences(text.words))
    if not text.missed and all(mean_confidence(each) >= config.with_unknown_words for each in sentences):
        return []
    lexicon = await lexicon_of(work.resolved.model)

    def is_suspect(words: Sequence[Word]) -> bool:
        confidence = mean_confidence(words)
        if work.resolved.languages:  # the bias towards the model's own among them hides strange words
            return confidence < config.with_expected_language
        if len(words) >= config.min_kept_words and confidence < config.with_several_words:
            return True
        language = lexicon.guess(words)
        if language and language in confusable and _has_made_up_word(lexicon, words, language):
            return True
        rise = (config.with_unknown_words - config.with_known_words) * _unknown_share(lexicon, words)
        return confidence < config.with_known_words + rise

    whole = Span(work.chunk.context_samples / SAMPLE_RATE, work.chunk.span.seconds)
    kept = [
        span_of(*each) for each in sentences if len(each) >= config.min_kept_words and not is_suspect(each)
    ]
    found = []
    for stretch in whole.without(kept):
        words = words_in(stretch, text.words)
        missed_seconds = sum(span.within(stretch).seconds for span in text.missed if span.meets(stretch))
        written_seconds = span_of(*words).seconds if words else 0
        if kept and missed_seconds + written_seconds < config.min_stretch_seconds:
            continue
        if missed_seconds > written_seconds or (words and is_suspect(words)):
            found.append(stretch)
    return found


def _has_made_up_word(lexicon: Lexicon, words: Sequence[Word], language: str) -> bool:
    """Return whether a word has low confidence, and is neither a name nor in the language's word list."""
    return any(
        word.confidence < WEAK_CONFIDENCE and word.word.islower() and not lexicon.knows(word, language)
        for word in words
    )


def _unknown_share(lexicon: Lexicon, words: Sequence[Word]) -> float:
    """Return the share of the words that are missing from the word list which has the most of them."""
    spelled = [word for word in words if any(map(str.isalpha, word.word))]
    if len(spelled) < MIN_SENTENCE_WORDS or not lexicon.listed:  # a word or two may well be a name
        return 0
    return 1 - max(lexicon.count_known(spelled, language) for language in lexicon.listed) / len(spelled)
