"""Brings the blocks of a live stream to 16 kHz, with their channels mixed or kept apart."""

import numpy as np
import soxr

from portavox.audio.channels import Mixer
from portavox.audio.limits import AudioError
from portavox.audio.source import Block, Samples
from portavox_models.results import SAMPLE_RATE


class LiveResampler:
    """Resamples a stream whose format is that of its first block."""

    def __init__(self, rate: int, channels: int, separate: bool) -> None:
        self.channels = channels if separate else 1  # of its output
        self._format = rate, channels
        self._mixer = Mixer(channels) if self.channels < channels else None
        self._stream = soxr.ResampleStream(rate, SAMPLE_RATE, self.channels) if rate != SAMPLE_RATE else None

    def feed(self, block: Block) -> Samples:
        """Return the next samples, as [channels, frames]."""
        if (block.rate, len(block.samples)) != self._format:
            message = "The stream has changed its sample rate or its number of channels. Open a new session."
            raise AudioError("unsupported_audio", message, "encoding")
        samples = self._mixer.mix(block.samples) if self._mixer else block.samples
        if self._stream:
            samples = self._stream.resample_chunk(np.ascontiguousarray(samples.T)).T
        return np.ascontiguousarray(samples)

    def flush(self) -> Samples:
        """Return the last few milliseconds, which the filter has held back. The stream may go on."""
        rest: Samples = np.empty((0, self.channels), np.float32)
        if self._stream:
            rest = self._stream.resample_chunk(rest, last=True)
            self._stream.clear()
        return np.ascontiguousarray(rest.T)
