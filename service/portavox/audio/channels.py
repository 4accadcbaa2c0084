"""Mixes channels down to mono without cancelling or weakening the speech."""

import numpy as np

from portavox.audio.source import Samples

MAX_ANALYSED_FRAMES = 8_192  # per block; enough to estimate the correlation between channels
MIN_CORRELATION = 0.2  # a weaker correlation does not change a channel's polarity
MIN_RELATIVE_POWER = 1e-6  # a channel below this share of the loudest one's power counts as silent


class Mixer:
    """Averages the channels, after flipping any with inverted polarity. Silent channels are not counted.

    Polarity and peak power carry over from block to block, so that the mix does not jump during a pause.
    """

    def __init__(self, channels: int) -> None:
        self._signs = np.ones(channels, np.float32)
        self._peak_power = np.zeros(channels)

    def mix(self, samples: Samples) -> Samples:
        """Return the mix of a [channels, frames] block, as [1, frames]."""
        analysed = samples[:, :: 1 + samples.shape[1] // MAX_ANALYSED_FRAMES].astype(np.float64, order="C")
        analysed -= analysed.mean(axis=1, keepdims=True)
        covariance = np.einsum("at,bt->ab", analysed, analysed) / analysed.shape[1]
        self._peak_power = np.maximum(self._peak_power, covariance.diagonal())
        active_channels = np.count_nonzero(self._peak_power >= MIN_RELATIVE_POWER * self._peak_power.max())

        mixed: Samples = samples[0].copy()
        for channel in range(1, len(samples)):
            # Correlate this channel with the mix of the channels before it.
            earlier = self._signs[:channel]
            cross_power = earlier @ covariance[:channel, channel]
            power = earlier @ covariance[:channel, :channel] @ earlier
            if cross_power**2 > MIN_CORRELATION**2 * abs(power) * covariance[channel, channel]:
                self._signs[channel] = np.sign(cross_power)
            if self._signs[channel] > 0:
                mixed += samples[channel]
            else:
                mixed -= samples[channel]
        mixed /= active_channels
        return mixed[None]


def fit_channels(samples: Samples, channels: int) -> Samples:
    """Return the samples with exactly `channels` rows: add silent rows, or mix extra rows into the others.

    Files that were joined end to end may differ in their number of channels.
    """
    if len(samples) == channels:
        return samples
    fitted = np.zeros((channels, samples.shape[1]), np.float32)
    for channel, row in enumerate(samples):
        fitted[channel % channels] += row
    return fitted
