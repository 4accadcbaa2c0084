"""Decodes live audio, which has no header and arrives in messages of any size, to 16 kHz mono samples."""

import io
from functools import cache

import numpy as np
import soundfile
import soxr

from portavox.audio.channels import Mixer
from portavox_models.results import SAMPLE_RATE, Waveform


class RawDecoder:
    """Decodes a mono stream of 16-bit little-endian PCM, or of G.711 if `law` is "ULAW" or "ALAW"."""

    def __init__(self, rate: int, law: str | None = None) -> None:
        self._law = law
        self.bytes_per_second = rate * (1 if self._law else 2)
        self._resampler = soxr.ResampleStream(rate, SAMPLE_RATE, 1) if rate != SAMPLE_RATE else None
        self._partial_sample = b""

    def feed(self, data: bytes) -> Waveform:
        """Decode the next bytes of the stream. An incomplete sample is kept for the next call."""
        if self._law:
            return self._resample(g711_table(self._law)[np.frombuffer(data, np.uint8)])
        data = self._partial_sample + data
        count = len(data) // 2
        self._partial_sample = data[2 * count :]
        return self._resample(np.frombuffer(data, "<i2", count).astype(np.float32) / np.float32(2**15))

    def flush(self) -> Waveform:
        """Return the last few milliseconds, which the resampler's filter has held back."""
        return self._resample(np.empty(0, np.float32), last=True)

    def _resample(self, samples: Waveform, last: bool = False) -> Waveform:
        if self._resampler:
            samples = self._resampler.resample_chunk(samples, last)
            if last:
                self._resampler.clear()
        return samples


class InterleavedDecoder(RawDecoder):
    """Decodes interleaved little-endian PCM with `width` bytes a sample (1 to 4), and mixes it to mono."""

    def __init__(self, rate: int, width: int, channels: int) -> None:
        super().__init__(rate)
        self._subtype = "PCM_U8" if width == 1 else f"PCM_{8 * width}"
        self._channels = channels
        self._frame_bytes = width * channels
        self.bytes_per_second = rate * self._frame_bytes
        self._mixer = Mixer(channels)
        self._partial_frame = b""

    def feed(self, data: bytes) -> Waveform:
        data = self._partial_frame + data
        whole_bytes = len(data) - len(data) % self._frame_bytes
        self._partial_frame = data[whole_bytes:]
        if not whole_bytes:
            return np.empty(0, np.float32)
        rows = _read(data[:whole_bytes], self._subtype).reshape(-1, self._channels).T
        if self._channels > 1:
            rows = self._mixer.mix(rows)
        return self._resample(rows[0])


@cache
def g711_table(law: str) -> Waveform:
    """Return the sample value of each of G.711's 256 codes."""
    return _read(bytes(range(256)), law)


def _read(data: bytes, subtype: str) -> Waveform:
    """Convert headerless bytes to floats. `subtype` is libsndfile's name for their encoding."""
    raw = {"format": "RAW", "subtype": subtype, "endian": "LITTLE", "samplerate": SAMPLE_RATE, "channels": 1}
    samples: Waveform = soundfile.read(io.BytesIO(data), dtype="float32", **raw)[0]
    return samples
