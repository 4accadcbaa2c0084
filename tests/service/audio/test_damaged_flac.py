"""Tests that a hole in a FLAC loses only the frames that it touches, and that the others keep their time."""

import io

import av
import numpy as np
import pytest

from portavox.audio import Recording
from portavox.audio.containers import flac
from portavox.audio.source import Source
from support import NEMO
from support.recordings import RATE, with_ffmpeg, with_libsndfile

CLIP = (NEMO / "clips/clip1.flac").read_bytes()
SPEECH = Recording(io.BytesIO(CLIP)).read()


def decode(data):
    recording = Recording(io.BytesIO(data))
    return recording.read(), [(warning.code, warning.start, warning.end) for warning in recording.warnings]


def frames_of(data):
    """Return each frame's position, size, first sample and length, as FFmpeg finds them in a whole file."""
    with av.open(io.BytesIO(data)) as container:
        return [(each.pos, each.size, each.pts, each.duration) for each in container.demux() if each.size]


def with_short_frames(audio):
    """Encode frames of 16 ms, which is shorter than the jitter that other containers are allowed."""
    file = io.BytesIO()
    with av.open(file, "w", "flac") as output:
        stream = output.add_stream("flac", RATE, {"frame_size": "256"}, layout="mono")
        frame = av.AudioFrame.from_ndarray(audio[None], "fltp", "mono")
        frame.sample_rate, frame.pts = RATE, 0
        output.mux([*stream.encode(frame), *stream.encode(None)])
    return file.getvalue()


FILES = {
    "six frames": CLIP,
    "no stated length": CLIP[:22] + bytes(4) + CLIP[26:],
    "short frames": with_short_frames(SPEECH),
    "twenty frames": with_libsndfile(np.tile(SPEECH, 4), "FLAC"),
}
HOLES = {"zeros": bytes(500), "noise": np.random.default_rng(0).bytes(500), "missing": b""}


def test_a_hole_across_two_frames_is_damage_and_not_truncation():
    audio, warnings = decode(CLIP[:10_000] + bytes(500) + CLIP[10_500:])
    assert warnings == [("damaged", pytest.approx(0.256), pytest.approx(0.768))]
    assert np.array_equal(audio, np.r_[SPEECH[:4096], np.zeros(8192), SPEECH[12_288:]])


@pytest.mark.parametrize("name", FILES)
@pytest.mark.parametrize("hole", HOLES)
def test_a_hole_anywhere_silences_only_the_frames_that_it_touches(name, hole):
    data = FILES[name]
    frames = frames_of(data)
    whole, _ = decode(data)
    for start in np.linspace(frames[0][0] + 2, frames[-1][0] - 500, 12, dtype=int):
        expected = whole.copy()
        lost = []
        for position, size, first_sample, samples in frames:
            if position < start + 500 and start < position + size:
                expected[first_sample : first_sample + samples] = 0
                lost += [first_sample / RATE, (first_sample + samples) / RATE]
        audio, warnings = decode(data[:start] + HOLES[hole] + data[start + 500 :])
        assert warnings == [("damaged", pytest.approx(lost[0]), pytest.approx(lost[-1]))], start
        assert np.array_equal(audio, expected), start


def test_data_after_a_damaged_flac_is_still_reported():
    _, warnings = decode(CLIP[:10_000] + CLIP[10_500:] + np.random.default_rng(0).bytes(40_000))
    assert [code for code, _, _ in warnings] == ["damaged", "unread_data"]


def test_an_excerpt_whose_frames_are_not_numbered_from_zero_starts_at_once():
    data = FILES["no stated length"]
    frames = frames_of(data)
    audio, warnings = decode(data[: frames[0][0]] + data[frames[2][0] :])
    assert warnings == []
    assert np.array_equal(audio, SPEECH[8192:])


@pytest.mark.parametrize(("rate", "channels"), [(8_000, 1), (11_025, 2), (12_000, 1), (96_000, 6)])
def test_frames_are_found_where_ffmpeg_finds_them(rate, channels):
    data = with_ffmpeg(np.tile(SPEECH[:, None], (1, channels)), "flac", "flac", rate)
    expected = frames_of(data)
    found = flac.find_frames(Source(io.BytesIO(data)), expected[0][0], rate, channels)
    assert [
        (start, end - start, header.first_sample(expected[0][3]), header.samples)
        for header, start, end in found
    ] == expected


def test_frame_numbers_of_several_bytes_are_read():
    data = with_short_frames(np.zeros(2_100 * 256, np.float32))
    found = flac.find_frames(Source(io.BytesIO(data)), 0, RATE, 1)
    assert [frame.header.number for frame in found] == list(range(2_100))


def test_the_search_gives_up_among_false_sync_codes():
    data = b"\xff\xf8\xc5\x08" * 100_000 + CLIP
    assert list(flac.find_frames(Source(io.BytesIO(data)), 0, RATE, 1)) == []
