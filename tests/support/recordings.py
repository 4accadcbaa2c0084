"""Encodes a waveform in the formats that phones, browsers, telephone systems and video editors write."""

import io
from functools import partial

import av
import numpy as np
import soundfile
import soxr

RATE = 16_000


def hold_music(seconds):
    time = np.arange(RATE // 2) / RATE
    chords = [
        np.sin(2 * np.pi * root * np.outer([1, 1.25, 1.5], time)).sum(axis=0) for root in (262, 349, 392)
    ]
    return np.resize(0.1 * np.array(chords) * np.exp(-4 * time), seconds * RATE).astype(np.float32)


def _correlation(expected, found):
    size = len(expected) + len(found)
    return np.abs(np.fft.irfft(np.fft.rfft(found, size) * np.fft.rfft(expected, size).conj(), size))


def similarity(expected, found):
    """Return the highest normalised correlation over the delays that a codec may add."""
    products = _correlation(expected, found)
    return np.r_[products[-2000:], products[:2000]].max() / np.linalg.norm(expected) / np.linalg.norm(found)


def delay(expected, found):
    """Return the index in `found` at which `expected` starts."""
    best = int(_correlation(expected, found).argmax())
    return best if best < len(found) else best - len(found) - len(expected)


def resampled(audio, rate):
    return audio if rate == RATE else soxr.resample(audio, RATE, rate)


def with_libsndfile(audio, format="WAV", subtype="PCM_16", rate=RATE, endian="FILE"):
    """Encode 16 kHz `audio`, of shape [frames] or [frames, channels], with libsndfile."""
    file = io.BytesIO()
    soundfile.write(file, resampled(audio, rate), rate, subtype, endian, format)
    return file.getvalue()


def with_ffmpeg(audio, container, codec, rate=RATE, *, video=False, starts_at=0, bit_rate=None, **options):
    """Encode 16 kHz `audio` with FFmpeg. `video` adds a second of video, and then `audio` may be None."""
    file = io.BytesIO()
    with av.open(file, "w", container, options=options) as output:
        if video:
            picture = output.add_stream(
                "mpeg2video" if container in ("mxf", "vob") else "mpeg4", 25, width=32, height=32
            )
        packets = []
        if audio is not None:
            samples = np.ascontiguousarray(resampled(audio, rate).reshape(len(resampled(audio, rate)), -1).T)
            layout = {1: "mono", 2: "stereo", 6: "5.1", 8: "7.1"}[len(samples)]
            sound = output.add_stream(codec, rate, layout=layout)
            if bit_rate:
                sound.bit_rate = bit_rate
            for start in range(0, samples.shape[1], 4096):
                frame = av.AudioFrame.from_ndarray(samples[:, start : start + 4096].copy(), "fltp", layout)
                frame.sample_rate, frame.pts = rate, round(starts_at * rate) + start
                packets += sound.encode(frame)
            packets += sound.encode(None)
        if video:
            for _ in range(25):
                packets += picture.encode(av.VideoFrame.from_ndarray(np.zeros((32, 32, 3), np.uint8)))
            packets += picture.encode(None)
        output.mux(packets)
    return file.getvalue()


def _sndfile(format, subtype, rate=RATE, **options):
    return partial(with_libsndfile, format=format, subtype=subtype, rate=rate, **options)


def _ffmpeg(container, codec, rate=RATE, **options):
    return partial(with_ffmpeg, container=container, codec=codec, rate=rate, **options)


LOSSLESS = {
    "wav": _sndfile("WAV", "PCM_16"),
    "wav-24-bit-48k": _sndfile("WAVEX", "PCM_24", 48_000),
    "wav-float-44k": _sndfile("WAV", "FLOAT", 44_100),
    "wav-big-endian": _sndfile("WAV", "PCM_16", endian="BIG"),
    "rf64-96k": _sndfile("RF64", "PCM_32", 96_000),
    "w64": _sndfile("W64", "DOUBLE"),
    "aiff-22k": _sndfile("AIFF", "PCM_16", 22_050),
    "au": _sndfile("AU", "PCM_16"),
    "sphere": _sndfile("NIST", "PCM_16"),
    "caf": _sndfile("CAF", "PCM_16"),
    "flac": _sndfile("FLAC", "PCM_16"),
    "m4a-alac": _ffmpeg("ipod", "alac"),
}
LOSSY = {
    "mp3": _ffmpeg("mp3", "libmp3lame", 44_100, bit_rate=128_000),
    "mp3-no-length": _ffmpeg("mp3", "libmp3lame", 44_100, bit_rate=128_000, write_xing="0"),
    "ogg-vorbis": _sndfile("OGG", "VORBIS"),
    "ogg-opus": _ffmpeg("ogg", "libopus", 48_000),
    "webm-live": _ffmpeg("webm", "libopus", 48_000, live="1", cluster_time_limit="500"),
    "m4a-aac": _ffmpeg("ipod", "aac", 44_100),
    "adts": _ffmpeg("adts", "aac", 44_100),
    "mp4-fragmented": _ffmpeg("mp4", "aac", 48_000, movflags="empty_moov", frag_duration="500000"),
    "mp4-video": _ffmpeg("mp4", "aac", 48_000, video=True),
    "mkv-video": _ffmpeg("matroska", "ac3", 48_000, video=True),
    "mpeg-ts": _ffmpeg("mpegts", "mp2", 48_000),
    "wma": _ffmpeg("asf", "wmav2", 44_100, bit_rate=128_000),
}
NARROW_BAND = {
    "wav-mu-law": _sndfile("WAV", "ULAW", 8_000),
    "wav-a-law": _sndfile("WAV", "ALAW", 8_000),
    "wav-adpcm": _sndfile("WAV", "IMA_ADPCM", 8_000),
    "wav-gsm": _sndfile("WAV", "GSM610", 8_000),
}
ENCODINGS = LOSSLESS | LOSSY | NARROW_BAND
RARER = {
    "mov": _ffmpeg("mov", "pcm_s24be", 48_000, video=True),
    "avi": _ffmpeg("avi", "libmp3lame", 48_000, video=True),
    "mpeg-ps": _ffmpeg("vob", "mp2", 48_000, video=True),
    "video-cd": _ffmpeg("vcd", "mp2", 44_100),
    "m2ts": _ffmpeg("mpegts", "ac3", 48_000, mpegts_m2ts_mode="1"),
    "mxf": _ffmpeg("mxf", "pcm_s16le", 48_000, video=True),
    "flv": _ffmpeg("flv", "aac", 48_000),
    "ac3": _ffmpeg("ac3", "ac3", 44_100),
    "eac3": _ffmpeg("eac3", "eac3", 48_000),
    "mp2": _ffmpeg("mp2", "mp2", 22_050, bit_rate=64_000),
    "wavpack": _ffmpeg("wv", "wavpack", 48_000),
}
