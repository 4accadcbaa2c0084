"""Give each segment its language. One that is too short to tell goes by the segments around it."""

import asyncio
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

from portavox.pipeline.language.identifier import (
    MIN_CLEAR_PROBABILITY,
    MIN_SENTENCE_WORDS,
    language_probabilities,
    lexicon_of,
    likeliest,
)
from portavox.pipeline.language.lexicon import Languages
from portavox.pipeline.resolved_request import ResolvedRequest
from portavox.pipeline.scripts import scripts_of, scripts_of_languages
from portavox.transcript import UNDETERMINED, Segment
from portavox_models.results import Word

if TYPE_CHECKING:
    from portavox_models import Recognizer

NEIGHBOUR_ODDS = 20  # that an unclear segment has a clear neighbour's language, rather than any one other
MIN_LETTERS = 10  # that can show a language; a segment of only a word or two needs twice as many
MAX_POOLED_WORDS = 200  # that are read together, where no single segment is clear


async def with_languages(
    segments: Sequence[Segment], resolved: ResolvedRequest, skipped: Iterable[Segment] = ()
) -> list[Segment]:
    """Return the segments, each with its language. The `skipped` ones get none, and affect no neighbour.

    Each channel is judged by itself, since the parties to a call may speak different languages. So is each
    model of an ensemble or of a routed request, since only it can read its tokens.
    """
    skipped_ids = {id(segment) for segment in skipped}
    groups = defaultdict[tuple[int | None, str | None], list[int]](list)
    for index, segment in enumerate(segments):
        if id(segment) not in skipped_ids:
            groups[segment.channel, segment.model].append(index)
    labelled = list(segments)
    for indices in groups.values():
        group = [segments[index] for index in indices]
        writer = resolved.writer_of(group[0].words)
        if writer.translates:
            group = [replace(segment, language="en") for segment in group]
        elif writer.language != UNDETERMINED:
            group = [replace(segment, language=writer.language) for segment in group]
        elif writer.model.capabilities.language_detection:
            group = [
                replace(segment, language=segment.words[0].language or UNDETERMINED) for segment in group
            ]
        else:
            group = await identify_segments(writer.model, group, writer.languages)
        for index, segment in zip(indices, group, strict=True):
            labelled[index] = segment
    return labelled


async def identify_segments(
    model: "Recognizer", segments: Sequence[Segment], among: Languages = ()
) -> list[Segment]:
    """Return one model's segments, each with its language: one of `among`, if any are given."""
    probabilities = []
    for segment in segments:
        probabilities.append(await _probabilities(model, segment.words, among))
        await asyncio.sleep(0)  # let other requests run: an hour of speech has a thousand segments
    clear = [
        likeliest(own) if max(own.values()) >= MIN_CLEAR_PROBABILITY and not _is_short(segment) else None
        for segment, own in zip(segments, probabilities, strict=True)
    ]
    if len(segments) > 1 and not any(clear):
        pooled = [word for segment in segments for word in segment.words][:MAX_POOLED_WORDS]
        probabilities = [await _probabilities(model, pooled, among)] * len(segments)
    before = _fill_forward(clear)
    after = _fill_forward(clear[::-1])[::-1]
    identified = []
    for index, segment in enumerate(segments):
        language = clear[index] or _guess(segment, probabilities[index], [before[index], after[index]])
        identified.append(replace(segment, language=language))
    return identified


def main_language(segments: Iterable[Segment]) -> str:
    """Return the language that is spoken for the longest time."""
    milliseconds = Counter[str]()
    for segment in segments:
        milliseconds[segment.language] += round(1000 * (segment.end - segment.start))
    return max(milliseconds, key=milliseconds.__getitem__, default=UNDETERMINED)


async def _probabilities(model: "Recognizer", words: Sequence[Word], among: Languages) -> dict[str, float]:
    """Return each language's probability for the words.

    A word or two has too few letters for the identifier. If they are all on the word list of the language
    that their tokens fit best, that language gets half of the probability.
    """
    found = await language_probabilities(model, words)
    if among:
        total = sum(found.get(language, 0) for language in among) or 1
        found = {language: found.get(language, 0) / total for language in among}
    if max(found.values()) < MIN_CLEAR_PROBABILITY and model.languages:
        lexicon = await lexicon_of(model)
        scores = {language: score for language, score in lexicon.scores(words).items() if language in found}
        if scores and all(lexicon.knows(word, likeliest(scores)) for word in words):
            found = {language: probability / 2 for language, probability in found.items()}
            found[likeliest(scores)] += 1 / 2
    return found


def _fill_forward(languages: Sequence[str | None]) -> list[str | None]:
    """Replace each None by the last language before it."""
    filled = []
    last = None
    for language in languages:
        last = language or last
        filled.append(last)
    return filled


def _is_short(segment: Segment) -> bool:
    """Return whether a segment is too short to have a language of its own, as "Huh." is."""
    letters = sum(map(str.isalpha, segment.text))
    return letters < MIN_LETTERS or (len(segment.words) < MIN_SENTENCE_WORDS and letters < 2 * MIN_LETTERS)


def _guess(segment: Segment, probabilities: dict[str, float], neighbours: Sequence[str | None]) -> str:
    """Choose the language of an unclear segment. A short one takes a neighbour's, if that has its script."""
    scripts = scripts_of(segment.text)
    alike = [code for code in neighbours if code and scripts <= scripts_of_languages(code) | {"LATIN"}]
    if alike and _is_short(segment):
        return max(alike, key=lambda code: probabilities.get(code, 0))
    odds = {code: own * (NEIGHBOUR_ODDS if code in neighbours else 1) for code, own in probabilities.items()}
    return likeliest(odds) if len(set(odds.values())) > 1 else UNDETERMINED
