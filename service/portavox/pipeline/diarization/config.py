"""The thresholds of speaker diarization."""

from dataclasses import dataclass

from portavox.pipeline.stage import StageConfig


@dataclass(frozen=True)
class DiarizationConfig(StageConfig):
    """A similarity, as `clustering` defines it, is about 1 for one speaker and 0.3 for two."""

    # A streamed reply holds back this much audio, because it takes time to tell the speakers apart.
    stream_hold_seconds: float = 120.0
    # A live session clusters again after each turn, so only about the last five minutes of speech take part.
    max_live_runs: int = 300

    # The runs that are clustered, which are called seeds. All other words go to the nearest speaker.
    min_seed_seconds: float = 0.8  # shorter runs resemble each other more than they resemble their speakers
    duplicate_cosine: float = 0.85  # two runs that are more alike than this are the same audio, repeated

    min_linkage_similarity: float = 1.05  # runs this similar are linked into the initial clusters
    min_merge_similarity: float = 0.88  # two clusters this similar, with these two bonuses, are one speaker
    short_cluster_bonus: float = 0.18  # for a cluster with one second of speech; less for a longer one
    imbalance_bonus: float = 0.06  # for each factor of e by which one cluster has less speech than the other

    # The relaxed pass, made when fewer speakers were found than the request asked for.
    relaxed_bonus_factor: float = 0.7  # scales `short_cluster_bonus`; there is no `imbalance_bonus`
    max_outlier_similarity: float = 0.7  # a run less similar to every speaker becomes a seed, however short

    # What a change of speaker inside a sentence must gain, in cosines weighted by the length of the speech.
    speaker_change_penalty: float = 0.03
    # For a speaker to get an existing name. It is low because a reference may be from another day or device.
    min_identification_similarity: float = 0.7
