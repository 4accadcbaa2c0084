"""Find recognized words that sound like a keyword: "Team UR" for TeamViewer, or "E B D A" for EBITDA.

A greedy search often fails to finish a keyword however strongly it is boosted, since it cannot go back on a
token. This fuzzy match needs only the text. It takes words that are rare and that the model was unsure of.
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

MIN_KEYWORD_LETTERS, MAX_KEYWORD_LETTERS = 4, 30
MAX_SPAN_WORDS, MAX_SPELLED_LETTERS = 4, 12
MAX_ACRONYM_LETTERS = 3  # a longer word in capitals is probably not read letter by letter
MIN_SURPRISE_NATS = 11.5  # a word that comes more than once in 100,000 is no near miss, nor takes one
MAX_CLASS_EDIT_SHARE = 0.34  # of `Sound.classes`
# Short keywords must match closely, since many words are like them by chance.
MAX_DISTANCE_PER_LETTER, UNCOUNTED_LETTERS = 0.9, 2.3
SPELLED_DISTANCE_SHARE = 0.5  # a model that spells out a word drops and repeats letters

# A match is taken if its score is positive: these weights, less the phonetic distance. They began as a
# logistic regression on Parakeet's errors. With a BASE_SCORE of -7.5, unsaid brand names began to appear.
BASE_SCORE = -8.0
SCORE_PER_SURPRISE_NAT = 0.4  # of the rarest word
SCORE_PER_LOSS_NAT, MAX_LOSS_NATS = 3.5, 1.8  # the negative log-probability of the words' tokens
SCORE_PER_PHONE, MAX_SCORED_PHONES = 0.25, 10  # a long keyword is seldom matched by chance
SPLIT_SCORE, NAME_SCORE, HOMOPHONE_SCORE = 1.0, 1.0, 3.5
SHORT_LIST_KEYWORDS, SCORE_PER_LOG_LIST = 20, -1.0


class RecognizedWord(NamedTuple):
    text: str
    gap: str  # the spaces and marks before it
    logprob: float


class NearMiss(NamedTuple):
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
    # By distance, since the score would grow by taking in an unsure word beside the keyword.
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
    if not 0 < index < len(words) or words[index].gap not in (" ", "-", "."):
        return False
    before, word = words[index - 1].text, words[index].text
    return len(before) == len(word) == 1 and (before + word).isupper() and "I" not in (before, word)


def _matches(
    words: Sequence[RecognizedWord], span: range, keywords: KeywordList, is_english: bool
) -> Iterator[_Match]:
    """Yield the keywords that may replace one span of words."""
    own = words[span.start : span.stop]
    keys = [folded(word.text) for word in own]
    prior = _prior_score(own, keywords, is_english)
    # The model can only guess how a name is spelled. It knows better with a word such as "flicker".
    is_guessed = _is_name(own) or not all(frequency(key, keywords.languages) for key in keys)
    homophone_score = HOMOPHONE_SCORE if is_guessed else 0
    if prior + SCORE_PER_PHONE * MAX_SCORED_PHONES + homophone_score <= 0:
        return
    for key, form, sound in _similar(own, keywords):
        if not (inflected := inflect(form, key, keys, is_english)):
            continue
        stem, ending = inflected
        if _changes_grammar(keys, folded(stem.written + ending)):
            continue
        if ending and not is_english and len(key) < MIN_DISTINCT_LETTERS:  # too many words begin like it
            continue
        target = sound_of([(key if stem == form else key[:-1]) + ending]) if ending else sound
        apart = _distance(own, target)
        score = prior + SCORE_PER_PHONE * min(len(sound.phones), MAX_SCORED_PHONES) - apart
        if sound_of(keys).phones == target.phones:
            score += homophone_score
        is_close = apart <= MAX_DISTANCE_PER_LETTER * (len(key) - UNCOUNTED_LETTERS)
        if score > 0 and is_close and all(apart < _distance(part, target) for part in _without_an_end(own)):
            yield _Match(apart, NearMiss(span, stem, ending))


def _prior_score(words: Sequence[RecognizedWord], keywords: KeywordList, is_english: bool) -> float:
    """Score how likely these words are to be a misrecognized keyword, whichever it may be."""
    letters = "".join(word.text for word in words)
    is_spelled = len(letters) == len(words) > 2
    texts = [letters] if is_spelled else [word.text for word in words]
    rarity = max(surprise(text.removesuffix("'s"), keywords.languages) for text in texts)
    if not is_english and len(keywords.languages) < 2:  # every word of an unknown language would seem rare
        rarity = min(rarity, MIN_SURPRISE_NATS)
    is_name = _is_name(words)
    if len(letters) > MAX_KEYWORD_LETTERS or (rarity < MIN_SURPRISE_NATS and not (is_name and words[1:])):
        return -math.inf
    return (
        BASE_SCORE
        + SCORE_PER_SURPRISE_NAT * rarity
        + SCORE_PER_LOSS_NAT * min(-sum(word.logprob for word in words), MAX_LOSS_NATS)
        + SPLIT_SCORE * (len(words) > 1)
        + NAME_SCORE * is_name
        + SCORE_PER_LOG_LIST * math.log1p(keywords.count / SHORT_LIST_KEYWORDS)
    )


def _is_name(words: Sequence[RecognizedWord]) -> bool:
    return all(word.text[0].isupper() for word in words)


def _similar(words: Sequence[RecognizedWord], keywords: KeywordList) -> Iterator[PhoneticForm]:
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
