"""Holding a model's words to the voice in the audio.

Models imagine a word or two in noise and music, and skip whole sentences, depending on where the audio was
cut. So words without a voice are dropped, and a voice without words is heard again on its own.
"""

import asyncio
from collections.abc import Awaitable, Callable, Sequence
from statistics import fmean

import numpy as np

from portavox.speech import levels
from portavox.speech.doubts import FEW_WORDS, GAP, find_doubts, voiced_words, wordless
from portavox.speech.spans import Span, joined
from portavox.speech.voice import find_voice
from portavox.speech.words import is_same, placed, span_of
from portavox_models.results import SAMPLE_RATE, Waveform, Word

MARGIN = 0.3  # seconds around a voice: words begin and end more softly than the detector hears
ATTEMPTS = ((0.0, False), (0.5, False), (0.5, True))  # seconds of padding on each side, and whether to halve
PADDING_HISS = 10 ** (
    -30 / 20
)  # against the sound; beside digital silence, single words stay lost more often
SHORTEST_HALF = 1.5  # seconds
SMALL_PART = 0.8  # of the audio; a stretch that is more, cut out, would only give the same words again
CREDIBLE = 0.4  # the mean confidence below which a second hearing is a guess
BETTER = 1.1  # the evidence that a second hearing needs, against that of the words it replaces

Recognize = Callable[[Waveform], Awaitable[Sequence[Word]]]


async def review(
    waveform: Waveform, words: Sequence[Word], recognize: Recognize | None = None
) -> tuple[Sequence[Word], Sequence[Span]]:
    """The words, and the voice that still has none. Without `recognize` nothing is heard again."""
    if not (doubts := find_doubts(waveform, words)):
        return words, ()
    voice = await asyncio.to_thread(
        lambda: [span for doubt in doubts for span in find_voice(waveform, doubt)]
    )
    words = voiced_words(words, voice)
    if recognize is None:
        return words, ()
    for padding, halve in ATTEMPTS:
        stretches = _stretches(waveform, words, voice, as_cut=not padding)
        if halve:
            stretches = [half for stretch in stretches for half in _halves(waveform, stretch)]
        again = await asyncio.gather(*(_hear(recognize, waveform, span, padding) for span in stretches))
        for stretch, heard in zip(stretches, again, strict=True):
            words = _merge(words, stretch, voiced_words(heard, voice))
    return words, wordless(voice, words)


def _stretches(waveform: Waveform, words: Sequence[Word], voice: Sequence[Span], as_cut: bool) -> list[Span]:
    """The utterances to hear again: those that lack words, and at first those whose words are weak."""
    lost, found = wordless(voice, words), []
    for doubt in find_doubts(waveform, words):
        for utterance in joined((span.within(doubt) for span in voice if span.meets(doubt)), GAP):
            stretch = utterance.widened(MARGIN).within(doubt)
            is_garbled = as_cut and len(_inside(words, stretch)) > FEW_WORDS
            is_new = not as_cut or stretch.seconds * SAMPLE_RATE < SMALL_PART * len(waveform)
            if is_new and (is_garbled or any(map(utterance.meets, lost))):
                found.append(stretch)
    return found


def _halves(waveform: Waveform, span: Span) -> list[Span]:
    """Parted where it is quietest, or nothing if it is too short for that."""
    reach = max(SHORTEST_HALF, span.seconds / 4)
    power = levels.measure(span.widened(-reach).of(waveform))
    if len(power) < levels.SYLLABLE:
        return []
    smooth = np.convolve(power, np.ones(levels.SYLLABLE), "valid")
    cut = span.start + reach + (int(smooth.argmin()) + levels.SYLLABLE / 2) * levels.STEP
    return [Span(span.start, cut), Span(cut, span.end)]


async def _hear(recognize: Recognize, waveform: Waveform, span: Span, padding: float) -> list[Word]:
    part = span.of(waveform)
    if padding:
        level, part = PADDING_HISS * part.std(), np.pad(part, round(padding * SAMPLE_RATE))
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
    is_better = _evidence(heard) > BETTER * _evidence(_inside(words, stretch))
    if is_better and fmean(word.confidence for word in heard) >= CREDIBLE:
        return [*before, *heard, *after]
    return words


def _evidence(words: Sequence[Word]) -> float:
    """The letters that can be expected to be right."""
    return sum(len(word.word) * word.confidence for word in words)


def _inside(words: Sequence[Word], span: Span) -> list[Word]:
    return [word for word in words if span.start <= _middle(word) <= span.end]


def _middle(word: Word) -> float:
    return (word.start + word.end) / 2
