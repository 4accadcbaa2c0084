"""Headerless audio, in chunks of any size, to 16 kHz samples."""

import io
from functools import cache

import numpy as np
import soundfile
import soxr

from portavox_models.results import SAMPLE_RATE, Waveform


class Decoder:
    def __init__(self, rate: int, law: str | None = None) -> None:
        """`law` is G.711's ULAW or ALAW. Without one the samples have 16 bits."""
        self._law = law
        self.bytes_per_second = rate * (1 if self._law else 2)
        self._resampler = soxr.ResampleStream(rate, SAMPLE_RATE, 1) if rate != SAMPLE_RATE else None
        self._half_sample = b""

    def feed(self, data: bytes) -> Waveform:
        if self._law:
            return self._resample(_expansion(self._law)[np.frombuffer(data, np.uint8)])
        data = self._half_sample + data
        count = len(data) // 2
        self._half_sample = data[2 * count :]
        return self._resample(np.frombuffer(data, "<i2", count).astype(np.float32) / np.float32(2**15))

    def flush(self) -> Waveform:
        """The last few milliseconds, which the resampler's filter holds back."""
        return self._resample(np.empty(0, np.float32), last=True)

    def _resample(self, samples: Waveform, last: bool = False) -> Waveform:
        if self._resampler:
            samples = self._resampler.resample_chunk(samples, last)
            if last:
                self._resampler.clear()
        return samples


@cache
def _expansion(law: str) -> Waveform:
    """The sample that each of G.711's 256 codes stands for."""
    codes = io.BytesIO(bytes(range(256)))
    table: Waveform
    table, _ = soundfile.read(codes, dtype="float32", format="RAW", subtype=law, samplerate=8000, channels=1)
    return table
