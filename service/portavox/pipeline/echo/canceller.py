"""The echo canceller: remove each channel's echo or crosstalk from the other channels.

Level alone cannot tell an echo from a quiet caller, so echo is found by its similarity to a louder channel.
As in a telephone's echo canceller, a linear filter then subtracts what it can, which uncovers double-talk,
and the frames that hold nothing but residual echo become comfort noise. A channel without echo is untouched.
"""

from collections.abc import Iterable, Iterator
from typing import NamedTuple, TypeVar

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray
from scipy import fft, ndimage

from portavox.audio.source import Samples
from portavox.pipeline.echo.config import EchoConfig
from portavox_models.results import SAMPLE_RATE, Waveform

Spectrogram = NDArray[np.complex64]  # [frames, bins]
Floats = NDArray[np.float32]
Scalar = TypeVar("Scalar", np.float32, np.complex64)

HOP_SAMPLES = 256  # 16 ms; a frame is two hops long
WINDOW = np.sin(np.pi * (np.arange(2 * HOP_SAMPLES, dtype=np.float32) + 0.5) / (2 * HOP_SAMPLES))
SPEECH_BINS = slice(6, 116)  # 190 to 3,600 Hz, which a telephone passes
SILENT_POWER = 1e-12  # the least power of a bin, far below that of the last bit of 16-bit audio

SECTION_SAMPLES = 20 * SAMPLE_RATE  # echo paths are estimated anew for each section of this length
CONTEXT_SAMPLES = 2 * SAMPLE_RATE  # the audio on each side of a section that is analysed with it

MAX_DELAY_FRAMES = 64  # about 1 s
MAX_PATHS_PER_PAIR = 2  # two channels may have both crosstalk in the wires and an echo from the far end
MAX_PATHS_PER_TARGET = 4  # this bounds the work on a recording of many channels
SPECTRUM_RANGE_DB = 40  # bins further below a frame's peak are ignored, since codecs fill them with noise
SYLLABLE_FRAMES = 11
ENVELOPE_BINS = 9  # the width of the moving average that gives a frame's spectral envelope

FILTER_TAPS = range(-1, 10)  # in frames after the delay, to cover a room's early reflections
FILTER_BANDS = 8  # the filter is fitted to one frequency band at a time, to save memory
FILTER_ITERATIONS = 3  # of reweighted least squares
REVERB_DB_PER_FRAME = 1.0  # the decay in a room whose reverberation time (RT60) is about 1 s
HANGOVER_FRAMES = 12  # this much on each side of a channel's own speech is never suppressed


class EchoPath(NamedTuple):
    """One route by which a source channel's sound reaches a target channel."""

    source: int  # the channel that is echoed
    delay_frames: int
    similarity: Floats  # [frames]: how similar each frame of the target is to the delayed source


class Features(NamedTuple):
    """The measures of one channel by which echo paths are found."""

    power: Floats  # [frames], averaged over a syllable
    fine_structure: Floats  # [frames, bins]: harmonics and onsets, whatever the gain and the filtering


def without_echo(blocks: Iterable[Samples], config: EchoConfig) -> Iterator[Samples]:
    """Yield the same [channels, samples] with echoes removed, holding back about two sections at most."""
    held: list[Samples] = []
    start = 0  # the held samples before this one have been yielded already, and are only context
    length = 0
    for block in blocks:
        held.append(block)
        length += block.shape[1]
        while length - start >= 1.5 * SECTION_SAMPLES:
            audio = np.concatenate(held, axis=1)
            end = start + SECTION_SAMPLES
            yield remove_echo(audio[:, : end + CONTEXT_SAMPLES], config)[:, start:end]
            held = [audio[:, end - CONTEXT_SAMPLES :]]
            start = CONTEXT_SAMPLES
            length = held[0].shape[1]
    if held:
        yield remove_echo(np.concatenate(held, axis=1), config)[:, start:]


def remove_echo(audio: Samples, config: EchoConfig) -> Samples:
    """Remove the echoes from [channels, samples], over which the echo paths are taken to be constant."""
    if len(audio) < 2 or audio.shape[1] < MAX_DELAY_FRAMES * HOP_SAMPLES:
        return audio
    features = [_features(channel) for channel in audio]
    cleaned = audio.copy()
    for target in range(len(audio)):
        sources = [source for source in range(len(audio)) if source != target]
        paths = [path for source in sources for path in _find_paths(features, source, target, config)]
        if paths:
            paths.sort(key=lambda path: path.similarity.sum(), reverse=True)
            cleaned[target] = _clean_channel(audio, target, paths[:MAX_PATHS_PER_TARGET], config)
    return cleaned


def _features(waveform: Waveform) -> Features:
    power = _power(_stft(waveform)[:, SPEECH_BINS])
    return Features(_smoothed(power.sum(axis=1)), _fine_structure(power))


def _fine_structure(power: Floats) -> Floats:
    """Return each frame's log spectrum less its envelope and its steady part, as a unit vector."""
    floor = power.max(axis=1, keepdims=True) / _power_ratio(SPECTRUM_RANGE_DB) + 3 * _noise_floor(power)
    detail: Floats = np.log(power + floor)
    detail -= ndimage.uniform_filter1d(detail, ENVELOPE_BINS, axis=1)
    detail -= ndimage.uniform_filter1d(detail, SYLLABLE_FRAMES, axis=0)
    detail /= np.linalg.norm(detail, axis=1, keepdims=True).clip(1)
    return detail


def _find_paths(features: list[Features], source: int, target: int, config: EchoConfig) -> list[EchoPath]:
    """Find the delays at which `target` follows `source` while being much quieter."""
    loud, quiet = features[source], features[target]
    frames = len(quiet.power)
    min_loss = _power_ratio(config.min_echo_loss_db)
    correlations = np.zeros((MAX_DELAY_FRAMES, frames), np.float32)
    is_quieter = np.zeros(correlations.shape, bool)
    for delay in range(MAX_DELAY_FRAMES):
        earlier, later = slice(frames - delay), slice(delay, frames)
        correlations[delay, later] = np.vecdot(loud.fine_structure[earlier], quiet.fine_structure[later])
        is_quieter[delay, later] = loud.power[earlier] > min_loss * quiet.power[later]
    # Squaring favours a few frames that are very alike, so that an echo that comes and goes is found too.
    similarity = _smoothed(correlations) * is_quieter
    scores = (similarity.clip(0) ** 2).sum(axis=1)
    is_path = (
        (scores == ndimage.maximum_filter1d(scores, 5))
        & (scores > config.min_peak_ratio * np.median(scores))
        & ((similarity > config.min_similarity).sum(axis=1) >= SYLLABLE_FRAMES)
    )
    delays = [int(delay) for delay in np.argsort(-scores) if is_path[delay]]
    return [EchoPath(source, delay, similarity[delay]) for delay in delays[:MAX_PATHS_PER_PAIR]]


def _clean_channel(audio: Samples, target: int, paths: list[EchoPath], config: EchoConfig) -> Waveform:
    """Cancel each path in the `target` channel, and put comfort noise where only residual echo is left."""
    original = residual = _stft(audio[target])
    references = []
    for path in paths:
        reference = _aligned(audio[path.source], original, path.delay_frames)
        bands = np.array_split(np.arange(reference.shape[1]), FILTER_BANDS)
        residual = np.hstack([_cancelled(residual[:, band], reference[:, band]) for band in bands])
        references.append((path, reference))
    noise = _noise_floor(_power(residual))
    power = _power(residual[:, SPEECH_BINS])
    speech_noise = noise[SPEECH_BINS]
    cancelled_power = _power((original - residual)[:, SPEECH_BINS])
    expected = _spread(cancelled_power) / _power_ratio(config.max_cancellation_db)
    for path, reference in references:
        reference_power = _power(reference[:, SPEECH_BINS])
        expected += _residual_echo(power, speech_noise, reference_power, path.similarity, config)
    is_echo = _is_only_echo(power, expected, speech_noise, config)
    phases = np.random.default_rng(0).random((is_echo.sum(), len(noise)), np.float32)
    residual[is_echo] = np.sqrt(2 * noise) * np.exp(2j * np.pi * phases)
    return _inverse_stft(residual)[: audio.shape[1]]


def _aligned(source: Waveform, target: Spectrogram, delay_frames: int) -> Spectrogram:
    """Return the source's spectrogram, delayed to the sample at which it best matches `target` (GCC-PHAT)."""
    cross = target * _delayed(_stft(source), delay_frames).conj()
    correlation = fft.irfft((cross / (np.abs(cross) + SILENT_POWER)).sum(axis=0))
    offset = int(np.abs(fft.fftshift(correlation)).argmax()) - HOP_SAMPLES
    return _stft(_delayed(source, delay_frames * HOP_SAMPLES + offset))


def _cancelled(target: Spectrogram, reference: Spectrogram) -> Spectrogram:
    """Subtract the filtered `reference` that best fits `target`, by least squares in each bin.

    Frames are weighted by the inverse of their residual power, so that double-talk does not bias the filter.
    """
    taps = np.stack([_delayed(reference, tap).T for tap in FILTER_TAPS], axis=1)  # [bins, taps, frames]
    conjugate = taps.conj()
    residual = target
    for _ in range(FILTER_ITERATIONS):
        residual_power = ndimage.uniform_filter(_power(residual), 3).clip(SILENT_POWER)
        weighted = conjugate * (1 / (residual_power + 1e-6 * _power(reference))).T[:, None]
        covariance = (weighted @ taps.mT).astype(np.complex128)
        ridge = 1e-6 * np.trace(covariance, axis1=1, axis2=2).real + SILENT_POWER
        covariance += ridge[:, None, None] * np.eye(len(FILTER_TAPS))
        response = np.linalg.solve(covariance, weighted @ target.T[..., None]).astype(np.complex64)
        residual = target - (response.mT @ taps)[:, 0].T
    return residual


def _residual_echo(
    residual: Floats, noise: Floats, reference: Floats, similarity: Floats, config: EchoConfig
) -> Floats:
    """Estimate the power that the filter left of one echo, from the frames that were mostly that echo."""
    is_echo = similarity > config.min_similarity
    spread = _spread(reference)
    above_noise = (residual - noise).clip(0)
    # The leakage of each bin is the weighted median ratio of the residual's power to the reference's.
    ratios = (above_noise / spread)[is_echo]
    weights = np.sqrt(spread[is_echo])
    leakage = np.quantile(ratios, 0.5, axis=0, weights=weights, method="inverted_cdf")
    expected: Floats = spread * ndimage.uniform_filter1d(leakage, 3).clip(SILENT_POWER)
    # A phone's own echo suppressor varies the gain, so raise the estimate where the residual is clearly echo.
    still_similar = _smoothed(np.vecdot(_fine_structure(residual), _fine_structure(reference)))
    is_certain = (still_similar > config.certain_similarity) & is_echo
    is_certain = ndimage.maximum_filter1d(is_certain, SYLLABLE_FRAMES)
    gain = _smoothed(np.sqrt(above_noise).sum(axis=1)) / _smoothed(np.sqrt(expected + noise).sum(axis=1))
    expected[is_certain] *= gain[is_certain, None].clip(1) ** 2
    return expected


def _is_only_echo(power: Floats, expected: Floats, noise: Floats, config: EchoConfig) -> NDArray[np.bool_]:
    """Return which frames hold residual echo, and are not near any of the channel's own speech."""
    is_unexplained = power > _power_ratio(config.speech_margin_db) * (expected + noise)
    magnitude = np.sqrt(power)
    fraction = _smoothed((magnitude * is_unexplained).sum(axis=1) / magnitude.sum(axis=1))
    is_speech = ndimage.binary_propagation(
        fraction > config.speech_peak_fraction, mask=fraction > config.speech_edge_fraction
    )
    is_speech = ndimage.maximum_filter1d(is_speech, 2 * HANGOVER_FRAMES + 1)
    is_echo: NDArray[np.bool_] = ~is_speech & ((expected / noise).mean(axis=1) > config.min_echo_to_noise)
    return is_echo


def _noise_floor(power: Floats) -> Floats:
    """Return the mean spectrum of the quietest tenth of the frames that are not digital silence."""
    level = power.mean(axis=1)
    sounding = np.flatnonzero(level >= min(100 * SILENT_POWER, level.max()))
    quietest = sounding[level[sounding] <= np.quantile(level[sounding], 0.1)]
    noise: Floats = power[quietest].mean(axis=0)
    return noise


def _spread(power: Floats) -> Floats:
    """Spread power to the nearest bins and frames, as a codec does, and to later frames, as a room does."""
    spread: Floats = ndimage.uniform_filter(power, 3).clip(SILENT_POWER)
    for frame in range(1, len(spread)):
        spread[frame] = np.maximum(spread[frame], spread[frame - 1] / _power_ratio(REVERB_DB_PER_FRAME))
    return spread


def _stft(waveform: Waveform) -> Spectrogram:
    """Return the short-time Fourier transform, padded so that `_inverse_stft` restores every sample."""
    padded = np.pad(waveform, (HOP_SAMPLES, HOP_SAMPLES + -len(waveform) % HOP_SAMPLES))
    spectrogram: Spectrogram = fft.rfft(sliding_window_view(padded, len(WINDOW))[::HOP_SAMPLES] * WINDOW)
    return spectrogram


def _inverse_stft(spectrogram: Spectrogram) -> Waveform:
    frames = fft.irfft(spectrogram) * WINDOW
    waveform: Waveform = (frames[:-1, HOP_SAMPLES:] + frames[1:, :HOP_SAMPLES]).ravel()
    return waveform


def _delayed(values: NDArray[Scalar], steps: int) -> NDArray[Scalar]:
    """Shift along the first axis, filling with zeros. Negative `steps` advance."""
    shifted = np.roll(values, steps, axis=0)
    shifted[slice(steps) if steps >= 0 else slice(steps, None)] = 0
    return shifted


def _power(spectrogram: Spectrogram) -> Floats:
    power: Floats = np.abs(spectrogram) ** 2 + SILENT_POWER
    return power


def _smoothed(values: Floats) -> Floats:
    """Average the last axis over a syllable."""
    smoothed: Floats = ndimage.uniform_filter1d(values, SYLLABLE_FRAMES)
    return smoothed


def _power_ratio(decibels: float) -> float:
    return float(10 ** (decibels / 10))
