"""Speaker clustering for diarization: from the embeddings of runs of words to the speaker of each word.

An embedding is modelled as its speaker's true vector plus noise, with more noise the shorter the speech.
So clusters are not compared by their cosine, but by their *similarity*: the cosine divided by the cosine
that one speaker would reach with that much speech. It is about 1 for one speaker, and 0.3 for two.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import NDArray
from scipy.cluster.hierarchy import fcluster, linkage
from scipy.spatial.distance import squareform

from portavox.pipeline.diarization.config import DiarizationConfig
from portavox.pipeline.diarization.runs import Run
from portavox_models.results import Embeddings

Floats = NDArray[np.floating]
Indices = NDArray[np.integer]

# A property of the embedding model: the embedding of this much speech has as much noise as signal.
HALF_NOISE_SECONDS = 1.3
NEVER_MERGE = -10.0  # a similarity far below any real one, given to clusters on different channels
MIN_WORD_SECONDS = 0.04  # a shorter word counts as this long when a run's weight is divided among its words
REASSIGNMENT_PASSES = 2

# These bound the time and memory of clustering, which grow at least with the square of each.
MAX_SEEDS = 1500
MAX_INITIAL_CLUSTERS = 200
MAX_OUTLIERS = 100


@dataclass(frozen=True)
class Clusters:
    """A set of clusters of runs. Each is a speaker, or during clustering a part of one."""

    sums: Floats  # [clusters, dim]: the weighted sum of the embeddings of each cluster's runs
    seconds: Floats  # [clusters]: how much speech each has
    channels: Indices  # [clusters]

    @classmethod
    def singletons(
        cls, embeddings: Sequence[Embeddings], seconds: Sequence[float], channels: Sequence[int]
    ) -> Self:
        """Return one cluster for each run, given each run's embeddings, length and channel."""
        lengths = np.array(seconds, np.float32)
        whole_runs = np.stack([of_run[0] for of_run in embeddings])
        return cls(whole_runs * _weight(lengths)[:, None], lengths, np.array(channels))

    def __len__(self) -> int:
        return len(self.sums)

    def __getitem__(self, indices: Indices | list[int]) -> "Clusters":
        return Clusters(self.sums[indices], self.seconds[indices], self.channels[indices])

    @property
    def centroids(self) -> Floats:
        """Return each cluster's mean embedding, as a unit vector."""
        centroids: Floats = self.sums / np.linalg.norm(self.sums, axis=1, keepdims=True).clip(1e-9)
        return centroids

    def merged(self, labels: Indices) -> "Clusters":
        """Merge the clusters that have the same label."""
        _, first_members, merged_index = np.unique(labels, return_index=True, return_inverse=True)
        sums = np.zeros((len(first_members), self.sums.shape[1]), np.float32)
        np.add.at(sums, merged_index, self.sums)
        seconds = np.bincount(merged_index, self.seconds).astype(np.float32)
        return Clusters(sums, seconds, self.channels[first_members])

    def similarity(self, others: "Clusters") -> Floats:
        """Return the similarity of each of these clusters to each of the others, as [self, others]."""
        ours = self.centroids / _expected_cosine(self.seconds)[:, None]
        theirs = others.centroids / _expected_cosine(others.seconds)[:, None]
        similarity: Floats = ours @ theirs.T
        return similarity

    def similarity_within_channels(self, others: "Clusters") -> Floats:
        """Return `similarity`, with `NEVER_MERGE` for the pairs that are on different channels."""
        return np.where(self.channels[:, None] == others.channels, self.similarity(others), NEVER_MERGE)


def cluster_speakers(
    runs: Sequence[Run], max_speakers: int, expects_all: bool, config: DiarizationConfig
) -> Clusters:
    """Cluster the runs into speakers. Each channel with words gets at least one, even beyond `max_speakers`.

    If `expects_all` and fewer than `max_speakers` are found, a relaxed second pass asks for less evidence of
    a new speaker. It may still find fewer: one speaker is never divided just to reach the number.
    """
    singletons = Clusters.singletons(
        [run.embeddings for run in runs], [run.seconds for run in runs], [run.channel for run in runs]
    )
    seeds = _choose_seeds(singletons, config)
    speakers = _cluster(singletons[seeds], max_speakers, config, relaxed=False)
    if not expects_all or len(speakers) >= max_speakers:
        return speakers
    # Someone who says little may have only runs too short to be seeds. Add the runs that resemble nobody.
    best_similarity = singletons.similarity_within_channels(speakers).max(1)
    outliers = np.argsort(best_similarity, kind="stable")[:MAX_OUTLIERS]
    outliers = outliers[best_similarity[outliers] < config.max_outlier_similarity]
    return _cluster(singletons[np.union1d(seeds, outliers)], max_speakers, config, relaxed=True)


def assign_words(sentence: Sequence[Run], speakers: Clusters, config: DiarizationConfig) -> list[int]:
    """Return for each word of a sentence the index of its speaker in `speakers`."""
    on_channel = np.flatnonzero(speakers.channels == sentence[0].channel)
    centroids = speakers[on_channel].centroids
    scores = np.concatenate([_word_scores(run, centroids) for run in sentence])
    return list(map(int, on_channel[_viterbi(scores, config.speaker_change_penalty)]))


def _expected_cosine(seconds: Floats) -> Floats:
    """Return the expected cosine between an embedding of this much speech and its speaker's true vector."""
    return np.sqrt(seconds / (seconds + HALF_NOISE_SECONDS))


def _weight(seconds: Floats) -> Floats:
    """Return the weight of an embedding of this much speech: its signal over the variance of its noise."""
    cosine = _expected_cosine(seconds)
    return cosine / (1 - cosine**2)


def _choose_seeds(runs: Clusters, config: DiarizationConfig) -> Indices:
    """Choose the runs to cluster: each channel's longest, and an even sample of all that are long enough."""
    by_length = np.argsort(-runs.seconds, kind="stable")
    _, first_of_each_channel = np.unique(runs.channels[by_length], return_index=True)
    longest = by_length[first_of_each_channel]
    long_enough = np.flatnonzero(runs.seconds >= config.min_seed_seconds)
    sample_size = min(len(long_enough), MAX_SEEDS)
    sample = long_enough[np.linspace(0, len(long_enough), sample_size, endpoint=False, dtype=int)]
    # Leave out audio that repeats an earlier run, such as a jingle: it would form a cluster of its own.
    centroids = runs[sample].centroids
    same_channel = runs.channels[sample][:, None] == runs.channels[sample]
    same_audio = (centroids @ centroids.T > config.duplicate_cosine) & same_channel
    is_duplicate = np.triu(same_audio, 1).any(0)
    return np.union1d(longest, sample[~is_duplicate])


def _cluster(seeds: Clusters, max_speakers: int, config: DiarizationConfig, relaxed: bool) -> Clusters:
    """Cluster the seed runs: link those that are clearly alike, then merge the clusters into speakers."""
    initial = seeds.merged(_initial_labels(seeds, config))
    speakers = _merge_similar(initial, max_speakers, len(seeds), config, relaxed)
    # A run may have been linked before its speaker's centroid was accurate, so move each to its nearest.
    for _ in range(REASSIGNMENT_PASSES):
        nearest = seeds.similarity_within_channels(speakers).argmax(1)
        speakers = _merge_similar(seeds.merged(nearest), max_speakers, len(seeds), config, relaxed)
    return speakers


def _initial_labels(seeds: Clusters, config: DiarizationConfig) -> Indices:
    """Label the runs by agglomerative clustering with average linkage, stopped at a strict threshold."""
    if len(seeds) == 1:
        return np.arange(len(seeds))
    # SciPy needs distances that are not negative, so similarities are subtracted from the highest possible.
    highest = 1 / _expected_cosine(seeds.seconds.min()) ** 2
    distances = squareform((highest - seeds.similarity_within_channels(seeds)).clip(0), checks=False)
    tree = linkage(distances, "average")
    count = fcluster(tree, highest - config.min_linkage_similarity, "distance").max()
    return np.asarray(fcluster(tree, min(count, MAX_INITIAL_CLUSTERS), "maxclust"))


def _merge_similar(
    clusters: Clusters, max_speakers: int, seed_count: int, config: DiarizationConfig, relaxed: bool
) -> Clusters:
    """Merge the best pair of clusters, until no pair seems to be one speaker and few enough are left.

    A pair's score is its similarity plus two bonuses, which keep a few odd runs from becoming a speaker.
    """
    while len(clusters) > 1:
        shorter = np.minimum.outer(clusters.seconds, clusters.seconds)
        longer = np.maximum.outer(clusters.seconds, clusters.seconds)
        similarity = clusters.similarity_within_channels(clusters)
        np.fill_diagonal(similarity, NEVER_MERGE)
        # The bonus grows with the number of runs, because the oddest of many runs is odder by chance.
        short_bonus = config.short_cluster_bonus * np.sqrt(np.log(seed_count) / shorter)
        scores = similarity + short_bonus + config.imbalance_bonus * np.log(longer / shorter)
        if relaxed:
            relaxed_scores = similarity + config.relaxed_bonus_factor * short_bonus
            is_same_speaker = relaxed_scores >= config.min_merge_similarity
        else:
            is_same_speaker = scores >= config.min_merge_similarity
        if is_same_speaker.any():
            scores[~is_same_speaker] = NEVER_MERGE
        elif len(clusters) <= max_speakers:
            break
        elif scores.max() < NEVER_MERGE / 2:
            break  # there are too many speakers, but each is alone on its channel
        first, second = np.unravel_index(scores.argmax(), scores.shape)
        labels = np.arange(len(clusters))
        labels[second] = first
        clusters = clusters.merged(labels)
    return clusters


def _word_scores(run: Run, centroids: Floats) -> Floats:
    """Return the weighted cosine of each word of a run to each speaker, as [words, speakers].

    The run's weight is divided among its words in proportion to their lengths.
    """
    lengths = np.array([word.end - word.start for word in run.words]).clip(MIN_WORD_SECONDS)
    weights = _weight(np.array(run.seconds)) * lengths / lengths.sum()
    scores: Floats = weights[:, None] * (run.embeddings[1:] @ centroids.T)
    return scores


def _viterbi(scores: Floats, change_penalty: float) -> Indices:
    """Return the best sequence of speakers for [words, speakers] scores, with a penalty for each change."""
    totals = scores.copy()
    for word in range(1, len(totals)):
        after_change = totals[word - 1].max() - change_penalty
        totals[word] += totals[word - 1].clip(min=after_change)
    # Trace back: the previous word has the same speaker, unless a change from the best one scored higher.
    path: Indices = totals.argmax(1)
    for word in range(len(totals) - 1, 0, -1):
        after_change = totals[word - 1].max() - change_penalty
        if totals[word - 1, path[word]] >= after_change:
            path[word - 1] = path[word]
    return path
