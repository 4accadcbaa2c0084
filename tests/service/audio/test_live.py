"""Live streams in containers are decoded as their bytes arrive, to the samples that a file gives."""

import threading
from contextlib import closing

import numpy as np
import pytest

from portavox.audio import AudioError, AudioLimits
from portavox.audio.live.container import MAX_BYTES_WITHOUT_AUDIO, ContainerDecoder
from portavox.audio.live.pcm import PcmDecoder
from portavox.audio.live.resampler import LiveResampler
from portavox.audio.source import Block
from support import clips
from support.fake_model import synchronous, until
from support.recordings import RATE, similarity, with_ffmpeg, with_libsndfile

AUDIO = clips()[4]["audio"]
SECONDS = len(AUDIO) / RATE
OGG = with_ffmpeg(AUDIO, "ogg", "libopus", 48_000, page_duration="100000")
# As from MediaRecorder, it has neither a length nor an index.
WEBM = with_ffmpeg(AUDIO, "webm", "libopus", 48_000, live="1", cluster_time_limit="1000")
STREAMS = {"ogg": OGG, "webm": WEBM, "wav": with_libsndfile(AUDIO), "flac": with_libsndfile(AUDIO, "FLAC")}
LONG_FLAC = with_libsndfile(np.tile(AUDIO, 4), "FLAC")


async def decoded(decoder, data, size, ends=True):
    parts = [data[start : start + size] for start in range(0, len(data), size)] + [None] * ends
    with closing(decoder):
        return [block for part in parts async for block in decoder.decode(part)]


def at_model_rate(blocks, separate=False):
    resampler = LiveResampler(blocks[0].rate, len(blocks[0].samples), separate)
    return np.hstack([*map(resampler.feed, blocks), resampler.flush()])


@pytest.mark.parametrize("size", [3, 997, 10**6])
@pytest.mark.parametrize("name", STREAMS)
@synchronous
async def test_a_container_cut_anywhere_gives_the_audio(name, size):
    data = STREAMS[name]
    blocks = await decoded(ContainerDecoder(AudioLimits()), data, max(size, len(data) // 500))
    [samples] = at_model_rate(blocks)
    assert len(samples) == pytest.approx(len(AUDIO), abs=RATE // 50)
    assert similarity(AUDIO, samples) > 0.95
    assert max(block.samples.shape[1] / block.rate for block in blocks) < 1.3


@pytest.mark.parametrize("name", ["ogg", "webm"])
@synchronous
async def test_audio_comes_out_while_the_stream_is_open_and_closing_ends_the_thread(name):
    threads = threading.active_count()
    data = STREAMS[name]
    blocks = await decoded(ContainerDecoder(AudioLimits()), data[: len(data) // 5], 100, ends=False)
    assert sum(block.samples.shape[1] / block.rate for block in blocks) > SECONDS / 5 - 0.25
    await until(lambda: threading.active_count() <= threads)


@pytest.mark.parametrize("name", STREAMS)
@synchronous
async def test_a_recorder_may_stop_inside_a_packet(name):
    [samples] = at_model_rate(await decoded(ContainerDecoder(AudioLimits()), STREAMS[name][:-77], 4096))
    assert len(samples) > len(AUDIO) - 0.3 * RATE


def with_hole(data):
    return data[: len(data) * 3 // 10] + data[len(data) * 6 // 10 :]


@pytest.mark.parametrize("name", ["ogg", "webm"])
@synchronous
async def test_missing_packets_become_silence_so_that_later_audio_keeps_its_time(name):
    [samples] = at_model_rate(await decoded(ContainerDecoder(AudioLimits()), with_hole(STREAMS[name]), 997))
    assert len(samples) == pytest.approx(len(AUDIO), abs=RATE // 50)
    assert np.sum(samples == 0) > len(AUDIO) / 4


@pytest.mark.parametrize(
    ("data", "limits", "code"),
    [
        (AUDIO.tobytes(), AudioLimits(), "unsupported_audio"),
        (b"OggS" + bytes(200_000), AudioLimits(), "corrupt_audio"),
        (WEBM[:2000] + bytes(2 * MAX_BYTES_WITHOUT_AUDIO), AudioLimits(), "corrupt_audio"),
        (with_hole(LONG_FLAC), AudioLimits(), "corrupt_audio"),
        (LONG_FLAC[:20_000] + bytes(2) + LONG_FLAC[20_002:], AudioLimits(), "corrupt_audio"),
        (with_ffmpeg(None, "matroska", None, video=True), AudioLimits(), "no_audio_track"),
        (OGG, AudioLimits(max_sample_rate=16_000), "unsupported_sample_rate"),
    ],
    ids=["raw", "header", "endless", "hole", "checksum", "video", "rate"],
)
@synchronous
async def test_a_bad_stream_is_refused_before_it_ends(data, limits, code):
    with pytest.raises(AudioError) as raised:
        await decoded(ContainerDecoder(limits), data, 2**18, ends=False)
    assert raised.value.code == code


@pytest.mark.parametrize(
    ("encoding", "subtype", "rate"),
    [
        ("linear16", "PCM_16", 44_100),
        ("linear32", "FLOAT", 16_000),
        ("mulaw", "ULAW", 8_000),
        ("alaw", "ALAW", 11_025),
    ],
)
@synchronous
async def test_raw_channels_stay_apart(encoding, subtype, rate):
    stereo = np.stack([AUDIO, AUDIO[::-1]], axis=1)
    data = with_libsndfile(stereo, "RAW", subtype, rate, endian="LITTLE")
    left, right = at_model_rate(await decoded(PcmDecoder(encoding, rate, 2), data, 1_001), separate=True)
    assert similarity(AUDIO, left) > 0.95 and similarity(AUDIO[::-1], right) > 0.95


def test_a_stream_may_not_change_its_format():
    with pytest.raises(AudioError, match="changed"):
        at_model_rate([Block(AUDIO[None], RATE), Block(AUDIO[None], 2 * RATE)])
