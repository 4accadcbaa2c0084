"""Holding a model's words to the voice in the audio.

Models imagine a word or two in noise and music, and skip whole sentences, depending on where the audio was
cut. So words without a voice are dropped, and a voice without words is heard again on its own.
"""

import asyncio
from collections.abc import Awaitable, Callable, Sequence

import numpy as np

from portavox.pipeline import levels
from portavox.pipeline.chunking import PAUSE
from portavox.pipeline.language.lexicon import scripts_of
from portavox.pipeline.spans import joined
from portavox.pipeline.suspect_spans import (
    FEW_WORDS,
    GAP,
    WEAK,
    confidence,
    find_doubts,
    is_weak,
    voiced_words,
    wordless,
)
from portavox.pipeline.vad import find_voice
from portavox.pipeline.words import is_same, phrases, placed, span_of
from portavox.transcript import Span
from portavox_models.results import SAMPLE_RATE, Waveform, Word

MARGIN = 0.3  # seconds around a voice: words begin and end more softly than the detector hears
PASSAGE_GAP = 1.0  # seconds
SURE = 0.9  # a mean confidence that a second hearing seldom improves
PADDING = 0.5  # seconds on each side
# Against the sound. Beside digital silence, single words stay lost more often.
PADDING_HISS = 10 ** (-30 / 20)
FADE = 0.05  # seconds; a sound that starts abruptly is heard as a consonant
SHORTEST_HALF = 1.5  # seconds
SMALL_PART = 0.8  # of the audio; a stretch that is more, cut out, would only give the same words again
CREDIBLE = 0.4  # the mean confidence below which a second hearing is a guess
MIN_REPLACING_CONFIDENCE = 0.7  # the mean that a retry needs to take the place of other words
MIN_NEW_SCRIPT_CONFIDENCE = 0.8  # and to bring in another script
SCRAP = 1.5  # seconds; so little beside other words is often a murmur, for which a model makes words up
BETTER = 1.05  # the evidence that a second hearing needs, against that of the words it replaces

Recognize = Callable[[Waveform], Awaitable[Sequence[Word]]]


async def review(
    waveform: Waveform, words: Sequence[Word], recognize: Recognize | None = None, since: float = 0
) -> tuple[Sequence[Word], Sequence[Span]]:
    """The words, and the voice that still has none. Without `recognize` nothing is heard again.

    What comes before `since` is only context, and nothing is looked for in it.
    """
    doubts = [Span(max(start, since), end) for start, end in find_doubts(waveform, words) if end > since]
    if not doubts:
        return words, ()
    voice = await asyncio.to_thread(
        lambda: [span for doubt in doubts for span in find_voice(waveform, doubt)]
    )
    words = voiced_words(words, voice)
    if recognize is None:
        return words, wordless(voice, words)
    tried: dict[float, list[Span]] = {0: [], PADDING: []}
    for choose, padding in ((_passages, 0), (_utterances, 0), (_utterances, PADDING), (_halves, PADDING)):
        stretches = [
            span
            for span in choose(waveform, words, voice)
            if span not in tried[padding] and (padding or len(span.of(waveform)) < SMALL_PART * len(waveform))
        ]
        tried[padding] += stretches
        again = await asyncio.gather(*(hear_part(recognize, waveform, span, padding) for span in stretches))
        for stretch, heard in zip(stretches, again, strict=True):
            words = _merge(words, stretch, voiced_words(heard, [*voice, *map(span_of, words)]))
    return words, wordless(voice, words)


def _passages(waveform: Waveform, words: Sequence[Word], voice: Sequence[Span]) -> list[Span]:
    """Between pauses the speaker or the language may change, and a model then favours one of them.

    So where a passage is lost or garbled, or beside a long pause, all but the sure ones are heard apart.
    """
    lost, whole = wordless(voice, words), Span(0, len(waveform) / SAMPLE_RATE)
    spoken = sorted([*voice, *(span_of(*phrase) for phrase in phrases(words, GAP))])
    passages = {span: _inside(words, span) for span in joined(spoken, PASSAGE_GAP)}
    is_garbled = any(len(heard) > FEW_WORDS and is_weak(heard) for heard in passages.values())
    if not (lost or is_garbled or any(gap.seconds >= PAUSE for gap in whole.without(passages))):
        return []
    return [
        span.widened(MARGIN).within(whole)
        for span, heard in passages.items()
        if any(map(span.meets, lost)) or (len(heard) > FEW_WORDS and confidence(heard) < SURE)
    ]


def _utterances(waveform: Waveform, words: Sequence[Word], voice: Sequence[Span]) -> list[Span]:
    """Those that lack words, with any weak words in them, up to the strong phrases on either side."""
    lost = wordless(voice, words)
    return [
        utterance.widened(MARGIN).within(doubt)
        for doubt in (find_doubts(waveform, words) if lost else ())
        for utterance in joined((span.within(doubt) for span in voice if span.meets(doubt)), GAP)
        if any(map(utterance.meets, lost))
    ]


def _halves(waveform: Waveform, words: Sequence[Word], voice: Sequence[Span]) -> list[Span]:
    """The long utterances that lack words, each parted where it is quietest."""
    halves = []
    for span in _utterances(waveform, words, voice):
        middle = span.widened(-max(SHORTEST_HALF, span.seconds / 4))
        if len(power := levels.measure(middle.of(waveform))) >= levels.SYLLABLE:
            smooth = np.convolve(power, np.ones(levels.SYLLABLE), "valid")
            cut = middle.start + (int(smooth.argmin()) + levels.SYLLABLE / 2) * levels.STEP
            halves += [Span(span.start, cut), Span(cut, span.end)]
    return halves


async def hear_part(recognize: Recognize, waveform: Waveform, span: Span, padding: float) -> list[Word]:
    part = span.of(waveform)
    if padding:
        to_edge = np.minimum(np.arange(len(part)), np.arange(len(part))[::-1]) / SAMPLE_RATE
        faded = part * np.minimum(to_edge / FADE, 1, dtype=np.float32)
        level, part = PADDING_HISS * part.std(), np.pad(faded, round(padding * SAMPLE_RATE))
        part += level * np.random.default_rng(0).standard_normal(len(part), np.float32)
    return placed(await recognize(part), span, padding)


def _merge(words: Sequence[Word], stretch: Span, heard: Sequence[Word]) -> Sequence[Word]:
    """`heard` takes the place of the words in `stretch` if it is the better account of it."""
    before = [word for word in words if _middle(word) < stretch.start]
    after = [word for word in words if _middle(word) > stretch.end]
    # A neighbour's sound may reach into the stretch.
    if heard and before and is_same(heard[0], before[-1], span_of(before[-1]).seconds + GAP):
        heard = heard[1:]
    if heard and after and is_same(heard[-1], after[0], span_of(heard[-1]).seconds + GAP):
        heard = heard[:-1]
    if _wins(heard, _inside(words, stretch), [*before, *after], stretch):
        return [*before, *heard, *after]
    return words


def _wins(retry: Sequence[Word], first: Sequence[Word], around: Sequence[Word], stretch: Span) -> bool:
    """Whether a retry of a stretch has more evidence than the `first` words in it.

    A short cut gives the model little to go by, so it may guess, and often in another language.
    """
    if not retry or evidence(retry) <= BETTER * evidence(first):
        return False
    known_scripts = scripts_of("".join(word.word for word in (*first, *around)))
    if known_scripts and not scripts_of("".join(word.word for word in retry)) <= known_scripts:
        return confidence(retry) >= MIN_NEW_SCRIPT_CONFIDENCE
    if stretch.seconds < SCRAP and around:
        return confidence(retry) >= WEAK
    if not first and not any(span_of(word).meets(span_of(*retry)) for word in around):
        return confidence(retry) >= CREDIBLE
    # Words on which both agree say nothing about which of the two is right where they differ.
    new, replaced = _not_in(retry, first), _not_in(first, retry)
    if 0 < len(new) <= len(replaced) and confidence(new) > confidence(replaced):
        return True
    return confidence(new or retry) >= MIN_REPLACING_CONFIDENCE


def _not_in(words: Sequence[Word], others: Sequence[Word]) -> list[Word]:
    return [word for word in words if not any(is_same(word, other, GAP) for other in others)]


def evidence(words: Sequence[Word]) -> float:
    """The letters that can be expected to be right."""
    return sum(len(word.word) * word.confidence for word in words)


def _inside(words: Sequence[Word], span: Span) -> list[Word]:
    return [word for word in words if span.start <= _middle(word) <= span.end]


def _middle(word: Word) -> float:
    return (word.start + word.end) / 2
