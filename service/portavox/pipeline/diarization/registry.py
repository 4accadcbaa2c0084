"""The speakers that diarization has found in one recording, and the name that each is given."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import count, groupby, product
from string import ascii_uppercase

import numpy as np
from scipy.optimize import linear_sum_assignment

from portavox.pipeline.diarization.clustering import Clusters, assign_words, cluster_speakers
from portavox.pipeline.diarization.config import DiarizationConfig
from portavox.pipeline.diarization.runs import Run
from portavox.request import MAX_SPEAKERS
from portavox.transcript import Segment
from portavox_models.results import Embeddings


class SpeakerRegistry:
    """Labels a recording's segments with speakers, all at once or, for a stream, a few at a time.

    Each call clusters its runs together with all earlier ones, and a speaker keeps the name it was given.
    """

    def __init__(self, speaker_count: int | None, config: DiarizationConfig) -> None:
        """`speaker_count` is the number that the request gave, or None to estimate it."""
        self._speaker_count = speaker_count
        self._config = config
        self._runs: list[Run] = []
        self._enrolled: dict[str, Clusters] = {}  # the request's known speakers, by name
        self._in_transcript: dict[str, Clusters] = {}  # the latest cluster of each name that words have got

    def enroll(self, name: str, embeddings: Sequence[Embeddings], seconds: Sequence[float]) -> None:
        """Add a known speaker, from the embeddings and lengths of the runs in a reference recording."""
        runs = Clusters.singletons(embeddings, seconds, channels=[0] * len(embeddings))
        self._enrolled[name] = runs.merged(labels=np.zeros(len(runs), int))

    def forget_old_runs(self, max_runs: int) -> None:
        """Keep only the latest runs. A speaker who has none left is still known by their last cluster."""
        del self._runs[:-max_runs]

    def label(self, segments: Sequence[tuple[Segment, list[Run]]], is_last: bool) -> list[Segment]:
        """Return the segments with a speaker on each word, split wherever the speaker changes."""
        for _, runs in segments:
            self._runs += runs
        # Before the end of a stream, some of the speakers whom the request counted may not have spoken.
        expects_all = self._speaker_count is not None and is_last
        max_speakers = self._speaker_count or MAX_SPEAKERS
        speakers = cluster_speakers(self._runs, max_speakers, expects_all, self._config)
        assigned = [(segment, assign_words(runs, speakers, self._config)) for segment, runs in segments]
        by_time = sorted(assigned, key=lambda pair: pair[0].start)
        by_first_word = list(dict.fromkeys(speaker for _, of_words in by_time for speaker in of_words))
        names = self._name_speakers(speakers, by_first_word)
        labelled: list[Segment] = []
        for segment, of_words in assigned:
            labelled += _split_by_speaker(segment, [names[speaker] for speaker in of_words])
        return labelled

    def _name_speakers(self, speakers: Clusters, speaking: list[int]) -> dict[int, str]:
        """Name each of `speaking`: by its earlier or enrolled name, or else by the next unused letter."""
        names = self._identify(speakers)
        for speaker in speaking:
            cluster = speakers[[speaker]]
            is_new = names.get(speaker) not in self._in_transcript
            is_full = self._speaker_count is not None and len(self._in_transcript) >= self._speaker_count
            if is_new and is_full:
                # A stream has already sent as many names as the request allows, so reuse one if possible.
                nearest = self._nearest_on_channel(cluster)
                if nearest is not None:
                    names[speaker] = nearest
                    continue
            if speaker not in names:
                taken = self._enrolled | self._in_transcript
                names[speaker] = next(name for name in _letter_names() if name not in taken)
            self._in_transcript[names[speaker]] = cluster
        return names

    def _identify(self, speakers: Clusters) -> dict[int, str]:
        """Match speakers one to one with the names that exist already, where they are similar enough."""
        named = self._enrolled | self._in_transcript
        if not named:
            return {}
        similarity = np.hstack([speakers.similarity(cluster) for cluster in named.values()])
        margins = similarity - self._config.min_identification_similarity
        rows, columns = linear_sum_assignment(margins.clip(0), maximize=True)
        names = list(named)
        pairs = zip(rows, columns, strict=True)
        return {int(speaker): names[column] for speaker, column in pairs if margins[speaker, column] > 0}

    def _nearest_on_channel(self, cluster: Clusters) -> str | None:
        """Return the name of the most similar speaker so far on the cluster's channel, if there is any."""
        similarities = {
            name: cluster.similarity(other).item()
            for name, other in self._in_transcript.items()
            if other.channels == cluster.channels
        }
        return max(similarities, key=lambda name: similarities[name], default=None)


def _letter_names() -> Iterator[str]:
    """Yield A to Z, then AA, AB and so on."""
    return ("".join(letters) for size in count(1) for letters in product(ascii_uppercase, repeat=size))


def _split_by_speaker(segment: Segment, speakers: list[str]) -> Iterator[Segment]:
    """Give each word its speaker, and yield one segment for each speaker turn."""
    words = (replace(word, speaker=speaker) for word, speaker in zip(segment.words, speakers, strict=True))
    return (replace(segment, words=tuple(turn)) for _, turn in groupby(words, lambda word: word.speaker))
