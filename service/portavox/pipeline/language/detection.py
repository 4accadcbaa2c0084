"""The language of a recording and of each segment, and the warning that it is not the one that was sent."""

import asyncio
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import replace
from itertools import groupby
from typing import TYPE_CHECKING

from portavox.audio.warnings import MAX_WARNINGS
from portavox.pipeline.language.identifier import (
    CLEAR,
    FEWEST_WORDS,
    chances,
    clear_language,
    is_sure,
    lexicon_of,
    likeliest,
)
from portavox.pipeline.language.lexicon import SCRIPTS, Languages, scripts_of
from portavox.pipeline.language.low_confidence import Stretch
from portavox.pipeline.options import Options
from portavox.transcript import UNDETERMINED, Segment, TranscriptWarning
from portavox_models.results import Word

if TYPE_CHECKING:
    from portavox_models import Recognizer

NEIGHBOUR_ODDS = 20  # that an unclear segment is in the language of a clear one beside it, against any other
MIN_LETTERS = 10  # that can show a language, or twice as many in a word or two
ENOUGH_WORDS = 200  # to tell the language of a recording that has no clear segment


async def with_languages(
    default: "Recognizer", segments: Sequence[Segment], options: Options, unreliable: Sequence[Stretch] = ()
) -> list[Segment]:
    """Return the segments, each with its language.

    Unless a language was sent, those in the `unreliable` stretches get none, and have no say in their
    neighbours'. In an ensemble each model judges what it wrote, since only it can read those tokens.
    """
    skipped = (
        set() if options.languages else {id(each) for stretch in unreliable for each in stretch.segments}
    )
    reliable = [segment for segment in segments if id(segment) not in skipped]
    judged = {}
    for name in dict.fromkeys(segment.model for segment in reliable):
        written = [segment for segment in reliable if segment.model == name]
        if (own := options.writer_of(written[0].words)).language == UNDETERMINED:
            judged[name] = iter(await detect(own.model or default, written, own.languages))
        else:
            judged[name] = iter([replace(segment, language=own.language) for segment in written])
    return [segment if id(segment) in skipped else next(judged[segment.model]) for segment in segments]


async def detect(model: "Recognizer", segments: Sequence[Segment], among: Languages = ()) -> list[Segment]:
    """Return the segments, each with its language. One that is too short to tell goes by those around it."""
    found = []
    for segment in segments:
        found.append(await _chances(model, segment.words, among))
        await asyncio.sleep(0)  # an hour has a thousand
    clear = [
        likeliest(each) if max(each.values()) >= CLEAR and not _is_short(segment) else None
        for segment, each in zip(segments, found, strict=True)
    ]
    if len(segments) > 1 and not any(clear):
        words = [word for segment in segments for word in segment.words][:ENOUGH_WORDS]
        found = [await _chances(model, words, among)] * len(segments)
    before, after = _carried(clear), _carried(clear[::-1])[::-1]
    return [
        replace(segment, language=own or _chosen(segment, each, neighbours))
        for segment, each, own, *neighbours in zip(segments, found, clear, before, after, strict=True)
    ]


def main_language(segments: Iterable[Segment]) -> str:
    """The one that is spoken longest."""
    spoken = Counter[str]()
    for segment in segments:
        spoken[segment.language] += round(1000 * (segment.end - segment.start))
    return max(spoken, key=spoken.__getitem__, default=UNDETERMINED)


async def other_languages(
    default: "Recognizer", sentences: Iterable[Sequence[Word]], options: Options
) -> tuple[TranscriptWarning, ...]:
    """A warning for each run of sentences that are plainly in a language that was not sent."""
    sentences, warnings = list(sentences), list[TranscriptWarning]()
    for own in options.members or [options]:
        written = (words for words in sentences if options.writer_of(words) is own)
        warnings += await _other_languages(own.model or default, written, own.languages)
    return tuple(warnings[:MAX_WARNINGS])


async def _other_languages(
    model: "Recognizer", sentences: Iterable[Sequence[Word]], sent: Languages
) -> list[TranscriptWarning]:
    if not sent or len(model.languages) < 2:
        return []
    lexicon, judged = await lexicon_of(model), []
    for sentence in filter(is_sure, sentences):
        if lexicon.lists(sent) and lexicon.fits(sentence, sent):
            judged.append((sent[0], sentence))
        elif language := await clear_language(model, sentence, sent):
            judged.append((language, sentence))
        await asyncio.sleep(0)
    warnings = []
    for language, run in groupby(judged, lambda pair: pair[0]):
        if language not in sent:
            words = [word for _, sentence in run for word in sentence]
            start, end, expected = words[0].start, words[-1].end, " or ".join(map(repr, sent))
            message = f"The speech from {start:.1f} to {end:.1f} s is in {language!r}, not in {expected}."
            warnings.append(TranscriptWarning("other_language", message, start, end))
    return warnings


async def _chances(model: "Recognizer", words: Sequence[Word], among: Languages) -> dict[str, float]:
    """A word or two has too few letters for the identifier, but may be on a language's list."""
    found = await chances(model, words)
    if among:
        total = sum(found.get(language, 0) for language in among) or 1
        found = {language: found.get(language, 0) / total for language in among}
    if max(found.values()) < CLEAR and model.languages:
        lexicon = await lexicon_of(model)
        scores = {language: score for language, score in lexicon.scores(words).items() if language in found}
        if scores and all(lexicon.knows(word, likeliest(scores)) for word in words):
            found = {language: chance / 2 for language, chance in found.items()}
            found[likeliest(scores)] += 1 / 2
    return found


def _carried(languages: Sequence[str | None]) -> list[str | None]:
    """Each gap filled with the language before it."""
    last = None
    return [last := own or last for own in languages]


def _is_short(segment: Segment) -> bool:
    """Whether it has too little text to show a language: to the identifier, "Huh." is clearly Croatian."""
    letters = sum(map(str.isalpha, segment.text))
    return letters < MIN_LETTERS or (len(segment.words) < FEWEST_WORDS and letters < 2 * MIN_LETTERS)


def _chosen(segment: Segment, found: dict[str, float], neighbours: Sequence[str | None]) -> str:
    """Choose the language of an unclear segment. A short one takes a neighbour's, if that has its script."""
    scripts = scripts_of(segment.text)
    alike = [code for code in neighbours if code and scripts <= {SCRIPTS.get(code, "LATIN"), "LATIN"}]
    if alike and _is_short(segment):
        return max(alike, key=found.__getitem__)
    odds = {code: chance * (NEIGHBOUR_ODDS if code in neighbours else 1) for code, chance in found.items()}
    return likeliest(odds) if len(set(odds.values())) > 1 else UNDETERMINED
