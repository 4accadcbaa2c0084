"""The speakers of one recording, and their names."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import chain, count, groupby, product
from string import ascii_uppercase

import numpy as np
from scipy.optimize import linear_sum_assignment

from portavox.pipeline.diarization.clustering import Voices, attribute, find_speakers
from portavox.pipeline.diarization.runs import Run
from portavox.request import MAX_SPEAKERS
from portavox.transcript import Segment
from portavox_models.results import Embeddings

RECOGNISED = 0.7  # a likeness. Lower than within a recording, since a reference may be of another day


class Cast:
    """A stream is labelled in stretches. Each is clustered with all before it, and a voice keeps its name."""

    def __init__(self, speakers: int | None) -> None:
        self._speakers = speakers
        self._runs: list[Run] = []
        self._known: dict[str, Voices] = {}
        self._spoken: dict[str, Voices] = {}  # by each name that words have got, the voice as last heard

    def introduce(self, name: str, prints: Sequence[Embeddings], seconds: Sequence[float]) -> None:
        parts = Voices.of(prints, seconds, channels := [0] * len(prints))
        self._known[name] = parts.joined(np.array(channels))

    def label(self, segments: Sequence[tuple[Segment, list[Run]]], is_last: bool) -> list[Segment]:
        """The segments, split wherever the speaker changes."""
        self._runs += (run for _, runs in segments for run in runs)
        expects_all = self._speakers is not None and is_last  # until then some may not have spoken
        speakers = find_speakers(self._runs, self._speakers or MAX_SPEAKERS, expects_all)
        paths = [attribute(runs, speakers) for _, runs in segments]
        by_time = sorted(zip(segments, paths, strict=True), key=lambda pair: pair[0][0].start)
        names = self._name(speakers, list(dict.fromkeys(chain.from_iterable(path for _, path in by_time))))
        return [
            turn
            for (segment, _), path in zip(segments, paths, strict=True)
            for turn in _turns(segment, [names[speaker] for speaker in path])
        ]

    def _name(self, speakers: Voices, speaking: list[int]) -> dict[int, str]:
        """The name that a voice had or was introduced by, and else the next letter."""
        names = _recognised(speakers, self._known | self._spoken)
        for speaker in speaking:
            voice = speakers[[speaker]]
            beside = [name for name, other in self._spoken.items() if other.channels == voice.channels]
            is_full = self._speakers is not None and len(self._spoken) >= self._speakers
            if is_full and beside and names.get(speaker) not in self._spoken:
                # A stream has already sent as many speakers as there are, and one of them on this channel.
                names[speaker] = max(beside, key=lambda name: voice.likeness(self._spoken[name]).item())
                continue
            unused = (name for name in _letters() if name not in self._known | self._spoken)
            self._spoken[names.setdefault(speaker, next(unused))] = voice
        return names


def _recognised(speakers: Voices, named: dict[str, Voices]) -> dict[int, str]:
    """Each name goes to one speaker at most."""
    if not named:
        return {}
    margins = np.hstack([speakers.likeness(voice) for voice in named.values()]) - RECOGNISED
    pairs = zip(*linear_sum_assignment(margins.clip(0), maximize=True), strict=True)
    return {int(speaker): list(named)[place] for speaker, place in pairs if margins[speaker, place] > 0}


def _letters() -> Iterator[str]:
    """A to Z, then AA, AB and so on."""
    return ("".join(letters) for size in count(1) for letters in product(ascii_uppercase, repeat=size))


def _turns(segment: Segment, speakers: list[str]) -> Iterator[Segment]:
    words = (replace(word, speaker=speaker) for word, speaker in zip(segment.words, speakers, strict=True))
    return (replace(segment, words=tuple(turn)) for _, turn in groupby(words, lambda word: word.speaker))
