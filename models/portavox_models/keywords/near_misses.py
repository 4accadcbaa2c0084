"""Finds recognized words that sound like a keyword: "Team UR" for TeamViewer, or "E B D A" for EBITDA.

Greedy decoding often fails to finish a keyword however strongly it is boosted, since it cannot go back on a
token. This fuzzy match needs only the text. It takes words that are rare and have a low confidence.
"""

import math
from collections.abc import Iterator, Sequence
from itertools import groupby
from typing import NamedTuple

from rapidfuzz import process
from rapidfuzz.distance import LCSseq, Levenshtein

from portavox_models.keywords.inflection import MIN_DISTINCT_LETTERS, inflect
from portavox_models.keywords.keyword_list import Form, KeywordList, PhoneticForm
from portavox_models.text.frequencies import frequency, surprise
from portavox_models.text.normalising import folded
from portavox_models.text.phonetics import Sound, distance, letter_names, sound_of

MIN_KEYWORD_LETTERS = 4
MAX_KEYWORD_LETTERS = 30
MAX_SPAN_WORDS = 4
MAX_SPELLED_LETTERS = 12  # a span of single letters may be longer
MAX_ACRONYM_LETTERS = 3  # a longer word in capitals is probably not read letter by letter
MIN_SURPRISE_NATS = 11.5  # words and keywords that occur more than once in 100,000 are left alone
MAX_CLASS_EDIT_SHARE = 0.34  # only keywords whose `Sound.classes` differ by at most this share are scored
# Short keywords must match closely, since many words are like them by chance.
MAX_DISTANCE_PER_LETTER = 0.9
UNCOUNTED_LETTERS = 2.3
SPELLED_DISTANCE_SHARE = 0.5  # a discount, because a model that spells out a word drops and repeats letters

# A match is accepted if its score is positive. The score is the sum of these terms, minus the phonetic
# distance. The weights are based on a logistic regression on Parakeet's errors.
BASE_SCORE = -8.0  # any higher, and brand names appear that nobody said
SCORE_PER_SURPRISE_NAT = 0.4  # of the span's rarest word
SCORE_PER_LOSS_NAT = 3.5  # the loss is the negative log-probability of the span's tokens
MAX_LOSS_NATS = 1.8
SCORE_PER_PHONE = 0.25  # a long keyword is seldom matched by chance
MAX_SCORED_PHONES = 10
SPLIT_SCORE = 1.0  # the span has several words
NAME_SCORE = 1.0  # every word of the span is capitalised
HOMOPHONE_SCORE = 3.5  # the span has exactly the keyword's phones
SCORE_PER_LOG_LIST = -1.0  # times `KeywordList.log_size`


class RecognizedWord(NamedTuple):
    """One word of a hypothesis."""

    text: str
    gap: str  # the spaces and marks before it
    logprob: float


class NearMiss(NamedTuple):
    """A span of words, and the keyword and ending to write in its place."""

    words: range
    form: Form
    ending: str


class _Match(NamedTuple):
    distance: float
    near_miss: NearMiss


def takes_near_misses(key: str, form: Form) -> bool:
    """Return False for short and common keywords, and for numbers: "GPT-5" is no near miss of "GPT-4"."""
    return (
        MIN_KEYWORD_LETTERS <= len(key) <= MAX_KEYWORD_LETTERS
        and form.surprise >= MIN_SURPRISE_NATS
        and not any(map(str.isdigit, form.written))
    )


def near_misses(words: Sequence[RecognizedWord], keywords: KeywordList, is_english: bool) -> list[NearMiss]:
    """Return the near misses in a text, the closest first. They do not overlap."""
    matches = [match for span in _spans(words) for match in _matches(words, span, keywords, is_english)]
    found: list[NearMiss] = []
    # Rank by distance: the score would favour a span that takes in a low-confidence word beside the keyword.
    for match in sorted(matches, key=lambda match: match.distance):
        if not any(set(match.near_miss.words) & set(other.words) for other in found):
            found.append(match.near_miss)
    return found


def _spans(words: Sequence[RecognizedWord]) -> Iterator[range]:
    """Yield the runs of words without punctuation or digits. Letters that are spelled out stay together."""
    for first in range(len(words)):
        if _continues_spelling(words, first):
            continue
        for last in range(first, min(first + MAX_SPELLED_LETTERS, len(words))):
            if last - first >= MAX_SPAN_WORDS and any(word.text[1:] for word in words[first : last + 1]):
                break
            gap = words[last].gap
            is_joined = not gap.strip(" -") or (gap == "." and _continues_spelling(words, last))
            if (last > first and not is_joined) or any(map(str.isdigit, words[last].text)):
                break
            if not _continues_spelling(words, last + 1):
                yield range(first, last + 1)


def _continues_spelling(words: Sequence[RecognizedWord], index: int) -> bool:
    """Return whether a word and the one before it are both spelled-out letters, as in "E B"."""
    if not 0 < index < len(words) or words[index].gap not in (" ", "-", "."):
        return False
    before, word = words[index - 1].text, words[index].text
    return len(before) == len(word) == 1 and (before + word).isupper() and "I" not in (before, word)


def _matches(
    words: Sequence[RecognizedWord], span: range, keywords: KeywordList, is_english: bool
) -> Iterator[_Match]:
    """Yield the keywords that may replace one span of words."""
    span_words = words[span.start : span.stop]
    keys = [folded(word.text) for word in span_words]
    prior = _prior_score(span_words, keywords, is_english)
    # The model has to guess the spelling of a name or an unlisted word, but knows one such as "flicker".
    is_guessed = _is_name(span_words) or not all(frequency(key, keywords.languages) for key in keys)
    homophone_score = HOMOPHONE_SCORE if is_guessed else 0
    if prior + SCORE_PER_PHONE * MAX_SCORED_PHONES + homophone_score <= 0:
        return
    for key, form, sound in _similar(span_words, keywords):
        inflected = inflect(form, key, keys, is_english)
        if not inflected:
            continue
        stem, ending = inflected
        if _changes_grammar(keys, folded(stem.written + ending)):
            continue
        if ending and not is_english and len(key) < MIN_DISTINCT_LETTERS:  # too short to be a stem
            continue
        target = sound_of([(key if stem == form else key[:-1]) + ending]) if ending else sound
        phonetic_distance = _distance(span_words, target)
        score = prior + SCORE_PER_PHONE * min(len(sound.phones), MAX_SCORED_PHONES) - phonetic_distance
        if sound_of(keys).phones == target.phones:
            score += homophone_score
        is_close = phonetic_distance <= MAX_DISTANCE_PER_LETTER * (len(key) - UNCOUNTED_LETTERS)
        if score <= 0 or not is_close:
            continue
        if all(phonetic_distance < _distance(part, target) for part in _without_an_end(span_words)):
            yield _Match(phonetic_distance, NearMiss(span, stem, ending))


def _prior_score(words: Sequence[RecognizedWord], keywords: KeywordList, is_english: bool) -> float:
    """Score how likely these words are to be a misrecognized keyword, whichever it may be."""
    letters = "".join(word.text for word in words)
    is_spelled = len(letters) == len(words) > 2
    texts = [letters] if is_spelled else [word.text for word in words]
    rarity = max(surprise(text.removesuffix("'s"), keywords.languages) for text in texts)
    if not is_english and len(keywords.languages) < 2:  # every word of an unknown language would seem rare
        rarity = min(rarity, MIN_SURPRISE_NATS)
    is_name = _is_name(words)
    is_full_name = is_name and len(words) > 1  # such as "Crome Books", whose words may be common
    if len(letters) > MAX_KEYWORD_LETTERS or (rarity < MIN_SURPRISE_NATS and not is_full_name):
        return -math.inf
    loss = -sum(word.logprob for word in words)
    score = BASE_SCORE + SCORE_PER_SURPRISE_NAT * rarity + SCORE_PER_LOSS_NAT * min(loss, MAX_LOSS_NATS)
    if len(words) > 1:
        score += SPLIT_SCORE
    if is_name:
        score += NAME_SCORE
    return score + SCORE_PER_LOG_LIST * keywords.log_size


def _is_name(words: Sequence[RecognizedWord]) -> bool:
    return all(word.text[0].isupper() for word in words)


def _similar(words: Sequence[RecognizedWord], keywords: KeywordList) -> Iterator[PhoneticForm]:
    """Yield the keyword forms that sound roughly like the words."""
    for sound in _sounds(words):
        for classes, _, _ in process.extract_iter(
            sound.classes,
            keywords.sounds.keys(),
            scorer=Levenshtein.normalized_distance,
            score_cutoff=MAX_CLASS_EDIT_SHARE,
        ):
            yield from keywords.sounds[classes]


def _sounds(words: Sequence[RecognizedWord]) -> list[Sound]:
    """Return how the words sound if read as words, and if their acronyms are read letter by letter."""
    as_letters = []
    for word in words:
        is_acronym = word.text.isupper() and len(word.text) <= MAX_ACRONYM_LETTERS
        as_letters += letter_names(folded(word.text)) if is_acronym else [folded(word.text)]
    return list(dict.fromkeys([sound_of(folded(word.text) for word in words), sound_of(as_letters)]))


def _distance(words: Sequence[RecognizedWord], target: Sound) -> float:
    """Return the phonetic distance from the words' closest pronunciation to `target`."""
    share = SPELLED_DISTANCE_SHARE if _spells_part_of(words, target.letters) else 1
    return share * min(distance(sound, target) for sound in _sounds(words))


def _spells_part_of(words: Sequence[RecognizedWord], letters: str) -> bool:
    """Return whether the words are capitals that `letters` has in this order, as in "E E B D A" or "EBDA"."""
    capitals = "".join(word.text for word in words)
    if not capitals.isupper() or len(words) not in (1, len(capitals)):
        return False
    spelled = "".join(letter for letter, _ in groupby(folded(capitals)))
    has_both_ends = (spelled[0], spelled[-1]) == (letters[0], letters[-1])  # "EBIT" is another term
    return has_both_ends and MIN_KEYWORD_LETTERS <= len(spelled) == LCSseq.similarity(spelled, letters)


def _without_an_end(words: Sequence[RecognizedWord]) -> Iterator[Sequence[RecognizedWord]]:
    """Yield the span less its first word, and less its last. If either matches as well, that word stays."""
    if len(words) > 1 and not _continues_spelling(words, 1):
        yield words[1:]
    if len(words) > 1 and not _continues_spelling(words, len(words) - 1):
        yield words[:-1]


def _changes_grammar(keys: Sequence[str], written: str) -> bool:
    """Return whether the keyword would drop the article of "l'iFone", or make a plural a possessive."""
    drops_elision = "'" in keys[0].removesuffix("'s") and "'" not in written
    return drops_elision or written.endswith("'s") != keys[-1].endswith("'s")
