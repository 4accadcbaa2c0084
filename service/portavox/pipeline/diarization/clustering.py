"""From the voice prints of runs of words to the speaker of each word.

A print is its speaker's voice plus noise, and the shorter its run the more of it is noise. So a cosine is
always judged against the one that a single speaker would reach in that many seconds.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import NDArray
from scipy.cluster.hierarchy import fcluster, linkage
from scipy.spatial.distance import squareform

from portavox.pipeline.diarization.runs import Run
from portavox_models.results import Embeddings

Floats = NDArray[np.floating]
Numbers = NDArray[np.integer]

HALF_NOISE = 1.3  # seconds of speech whose print is half noise
SHORTEST_FOUNDER = 0.8  # seconds; shorter runs resemble each other more than their speakers
MOST_FOUNDERS = 1500  # their distances take memory by the square
REPEAT = 0.85  # a cosine that only the same sound reaches, which is no new evidence of a voice
MOST_GROUPS = 200
SURELY_SAME, SAME = 1.05, 0.88  # likenesses
DOUBT = 0.18  # added to the likeness of a voice that was heard for a second, and less for a longer one
RARITY = 0.06  # added for each factor of e by which it was heard less than the other

# While a speaker whom the request counted is missing:
LENIENT_DOUBT_SHARE = 0.7  # only this much of DOUBT is added, and no RARITY
MAX_OUTLIER_LIKENESS = 0.7  # a run that is less like every speaker is clustered too, however short
MAX_OUTLIERS = 100

CHANGE = 0.03  # what a change of speaker inside a sentence must gain, in cosines times `_weight`
APART = -10.0  # the likeness of voices on different channels


@dataclass(frozen=True)
class Voices:
    """Speakers, or what may be parts of them."""

    sums: Floats  # [voices, dim]: of their runs' weighted prints
    seconds: Floats
    channels: Numbers

    @classmethod
    def of(cls, prints: Sequence[Embeddings], seconds: Sequence[float], channels: Sequence[int]) -> Self:
        """One for each run."""
        lengths = np.array(seconds, np.float32)
        return cls(
            np.stack([own[0] for own in prints]) * _weight(lengths)[:, None], lengths, np.array(channels)
        )

    def __len__(self) -> int:
        return len(self.sums)

    def __getitem__(self, chosen: Numbers | list[int]) -> "Voices":
        return Voices(self.sums[chosen], self.seconds[chosen], self.channels[chosen])

    @property
    def prints(self) -> Floats:
        prints: Floats = self.sums / np.linalg.norm(self.sums, axis=1, keepdims=True).clip(1e-9)
        return prints

    def joined(self, groups: Numbers) -> "Voices":
        """One voice for each number in `groups`."""
        _, first, group = np.unique(groups, return_index=True, return_inverse=True)
        sums = np.zeros((len(first), self.sums.shape[1]), np.float32)
        np.add.at(sums, group, self.sums)
        return Voices(sums, np.bincount(group, self.seconds).astype(np.float32), self.channels[first])

    def likeness(self, others: "Voices") -> Floats:
        """[self, others]: about 1 for the same speaker, and 0.3 for another."""
        ours, theirs = (voices.prints / _clarity(voices.seconds)[:, None] for voices in (self, others))
        likeness: Floats = ours @ theirs.T
        return likeness

    def likeness_by_channel(self, others: "Voices") -> Floats:
        return np.where(self.channels[:, None] == others.channels, self.likeness(others), APART)


def find_speakers(runs: Sequence[Run], most: int, expects_all: bool) -> Voices:
    """Cluster the runs into speakers. Each channel with words gets one of its own, even beyond `most`.

    If `expects_all` and fewer than `most` are found, a second search asks less evidence of a new voice.
    It may still find fewer: one voice is never divided just to reach the number.
    """
    voices = Voices.of(*zip(*((run.prints, run.seconds, run.channel) for run in runs), strict=True))
    founders = _founders(voices)
    speakers = _cluster(voices[founders], most, is_lenient=False)
    if not expects_all or len(speakers) >= most:
        return speakers
    # Someone who says little may have only runs that were too short to be founders.
    likeness = voices.likeness_by_channel(speakers).max(1)
    outliers = np.argsort(likeness, kind="stable")[:MAX_OUTLIERS]
    outliers = outliers[likeness[outliers] < MAX_OUTLIER_LIKENESS]
    return _cluster(voices[np.union1d(founders, outliers)], most, is_lenient=True)


def attribute(sentence: Sequence[Run], speakers: Voices) -> list[int]:
    """Which of `speakers` said each word."""
    present = np.flatnonzero(speakers.channels == sentence[0].channel)
    prints = speakers[present].prints
    evidence = np.concatenate([_evidence(run, prints) for run in sentence])
    return list(map(int, present[_best_path(evidence)]))


def _clarity(seconds: Floats) -> Floats:
    """The cosine to expect between a print and its speaker's true voice."""
    return np.sqrt(seconds / (seconds + HALF_NOISE))


def _weight(seconds: Floats) -> Floats:
    """Signal over the variance of the noise."""
    clarity = _clarity(seconds)
    return clarity / (1 - clarity**2)


def _cluster(founders: Voices, most: int, is_lenient: bool) -> Voices:
    speakers = _merged(founders.joined(_groups(founders)), most, len(founders), is_lenient)
    for _ in range(2):  # a run may have been grouped before its speaker's voice was clear
        nearest = founders.likeness_by_channel(speakers).argmax(1)
        speakers = _merged(founders.joined(nearest), most, len(founders), is_lenient)
    return speakers


def _founders(runs: Voices) -> Numbers:
    """Choose the runs to cluster: each channel's longest, and the long ones, evenly thinned."""
    by_length = np.argsort(-runs.seconds, kind="stable")
    longest = by_length[np.unique(runs.channels[by_length], return_index=True)[1]]
    long = np.flatnonzero(runs.seconds >= SHORTEST_FOUNDER)
    long = long[np.linspace(0, len(long), min(len(long), MOST_FOUNDERS), endpoint=False, dtype=int)]
    prints, channels = runs[long].prints, runs.channels[long]
    repeats = np.triu((prints @ prints.T > REPEAT) & (channels[:, None] == channels), 1).any(0)
    return np.union1d(longest, long[~repeats])


def _groups(founders: Voices) -> Numbers:
    """Runs that are surely one speaker's, by average linkage."""
    if len(founders) == 1:
        return np.arange(len(founders))
    top = 1 / _clarity(founders.seconds.min()) ** 2  # no likeness is higher, and a distance is not negative
    distances = squareform((top - founders.likeness_by_channel(founders)).clip(0), checks=False)
    tree = linkage(distances, "average")
    groups = min(fcluster(tree, top - SURELY_SAME, "distance").max(), MOST_GROUPS)
    return np.asarray(fcluster(tree, groups, "maxclust"))


def _merged(voices: Voices, most: int, founders: int, is_lenient: bool) -> Voices:
    """Join the likeliest pair until none is likely. The more runs a voice has, the odder its oddest."""
    while len(voices) > 1:
        less, more = (pick.outer(voices.seconds, voices.seconds) for pick in (np.minimum, np.maximum))
        likeness = voices.likeness_by_channel(voices)
        np.fill_diagonal(likeness, APART)
        doubt = DOUBT * np.sqrt(np.log(founders) / less)
        scores = likeness + doubt + RARITY * np.log(more / less)
        is_one_voice = (likeness + LENIENT_DOUBT_SHARE * doubt if is_lenient else scores) >= SAME
        if is_one_voice.any():
            scores[~is_one_voice] = APART
        elif len(voices) <= most or scores.max() < APART / 2:
            break
        one, other = np.unravel_index(scores.argmax(), scores.shape)
        groups = np.arange(len(voices))
        groups[other] = one
        voices = voices.joined(groups)
    return voices


def _evidence(run: Run, speakers: Floats) -> Floats:
    """[words, speakers]. The run's weight is shared among its words by their lengths."""
    lengths = np.array([word.end - word.start for word in run.words]).clip(0.04)
    weights = _weight(np.array(run.seconds)) * lengths / lengths.sum()
    evidence: Floats = weights[:, None] * (run.prints[1:] @ speakers.T)
    return evidence


def _best_path(evidence: Floats) -> Numbers:
    """Viterbi's, where every change of speaker costs the same."""
    totals = evidence.copy()
    for word in range(1, len(totals)):
        totals[word] += totals[word - 1].clip(totals[word - 1].max() - CHANGE)
    path: Numbers = totals.argmax(1)
    for word in range(len(totals) - 1, 0, -1):
        if totals[word - 1, path[word]] >= totals[word - 1].max() - CHANGE:
            path[word - 1] = path[word]
    return path
