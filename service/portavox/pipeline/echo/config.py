"""The thresholds of acoustic echo cancellation between channels."""

from dataclasses import dataclass

from portavox.pipeline.stage import StageConfig


@dataclass(frozen=True)
class EchoConfig(StageConfig):
    """A similarity here is the correlation of two channels' spectral fine structure, over a syllable."""

    # Finding an echo.
    min_echo_loss_db: float = 9  # a copy that is less far below its source is kept, as in dual mono
    min_peak_ratio: float = 15.0  # of the score at an echo's delay to the median score of all delays
    min_similarity: float = 0.2  # a frame this similar to the source is mostly echo
    certain_similarity: float = 0.35  # a frame still this similar after filtering is echo, however loud

    # Suppressing the residual echo, which is what the filter leaves.
    max_cancellation_db: float = 35  # the residual echo is never expected to be further below the echo
    min_echo_to_noise: float = 0.5  # a weaker residual is left alone, so that faint speech beside it is safe
    speech_margin_db: float = 10  # a bin this far above the expected residual and noise counts as speech
    # A channel's own speech must reach the first fraction of a syllable's magnitude in such bins.
    # It then extends, in both directions, for as long as it stays above the second.
    speech_peak_fraction: float = 0.5
    speech_edge_fraction: float = 0.3
