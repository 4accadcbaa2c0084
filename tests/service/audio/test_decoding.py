"""Tests that every supported format decodes to the right samples, and that limits and errors apply."""

import csv
import io
import socket
import struct
import tracemalloc

import numpy as np
import pytest
import soundfile
import soxr

import support
from portavox.audio import AudioError, AudioLimits, Recording
from support.recordings import ENCODINGS, LOSSLESS, RATE, similarity, with_ffmpeg, with_libsndfile

CLIPS = np.concatenate([clip["audio"] for clip in support.clips()[3:]]) * 0.8
SPEECH = soxr.resample(soxr.resample(CLIPS, RATE, 14_000), 14_000, RATE)  # within every resampler's passband
SECONDS = len(SPEECH) / RATE


def decode(data, limits=None):
    recording = Recording(io.BytesIO(data), limits)
    return recording.read(), tuple(sorted({warning.code for warning in recording.warnings}))


def error_for(data, limits=None):
    """Return the `AudioError` that decoding the data raises."""
    with pytest.raises(AudioError) as caught:
        decode(data, limits)
    return caught.value


def snr_db(expected, found):
    return 10 * np.log10(np.sum(expected**2) / (np.sum((expected - found) ** 2) + 1e-20))


def public_files(shared):
    with (shared / "formats/sources.tsv").open() as table:
        rows = list(csv.DictReader(table, delimiter="\t"))
    return [(shared / "formats" / row["file"], float(row["seconds"])) for row in rows]


def test_public_files_decode_to_their_listed_durations(shared):
    for path, seconds in public_files(shared):
        audio, codes = decode(path.read_bytes())
        assert len(audio) / RATE == pytest.approx(seconds, abs=2e-4), path.name
        assert codes == (), path.name


def test_public_files_decode_to_the_samples_of_libsndfile(shared):
    compared = 0
    for path, _ in public_files(shared):
        try:
            expected, rate = soundfile.read(path, 1 << 20, dtype="float32", always_2d=True)
        except soundfile.LibsndfileError:
            continue
        expected = soxr.resample(expected, rate, RATE).T
        found = np.concatenate(list(Recording(io.BytesIO(path.read_bytes()), separate=True).blocks()), axis=1)
        if path.name == "media3_bbb_6ch_8kHz_opus.ogg":
            # libsndfile decodes it at 8 kHz, and leaves the channels in Vorbis order.
            expected, found = expected.sum(axis=0), found.sum(axis=0)
            assert similarity(expected, found) > 0.95
        elif expected.any():
            frames = min(found.shape[1], expected.shape[1])
            if found.shape != expected.shape:
                frames -= 200  # the resampler's output differs where one of the two was cut off
            assert snr_db(expected[:, :frames], found[:, :frames]) > 40, path.name
        else:
            assert np.abs(found).max() < 1e-3, path.name
        compared += 1
    assert compared >= 38


@pytest.mark.parametrize("name", ENCODINGS)
def test_every_encoding_gives_the_speech_back(name):
    audio, codes = decode(ENCODINGS[name](SPEECH))
    assert codes == ()
    assert audio.dtype == np.float32
    if name in LOSSLESS:
        assert snr_db(SPEECH, audio[: len(SPEECH)]) > 60
    else:
        assert len(audio) / RATE == pytest.approx(SECONDS, abs=0.1)
        assert similarity(SPEECH, audio) > 0.85


@pytest.mark.parametrize(
    ("container", "codec", "video"),
    [
        ("mov", "pcm_s24be", True),
        ("avi", "libmp3lame", True),
        ("vob", "mp2", True),
        ("mxf", "pcm_s16le", True),
        ("flv", "aac", False),
        ("ac3", "ac3", False),
        ("wv", "wavpack", False),
    ],
)
def test_rarer_containers(container, codec, video):
    audio, codes = decode(with_ffmpeg(SPEECH[:RATE], container, codec, 48_000, video=video))
    assert codes == ()
    assert similarity(SPEECH[:RATE], audio) > 0.9


@pytest.mark.parametrize("name", ["call.raw", "call.mp3", "call.m3u8"])
@pytest.mark.parametrize("encoding", ["wav", "flac"])
def test_a_name_does_not_decide_the_format(tmp_path, name, encoding):
    (tmp_path / name).write_bytes(ENCODINGS[encoding](SPEECH))
    with (tmp_path / name).open("rb") as file:
        assert snr_db(SPEECH, Recording(file).read()) > 60


@pytest.mark.parametrize(("channels", "seconds"), [(1, 1), (1, 70), (3, 25)])
def test_a_wav_read_in_blocks_gives_exactly_its_samples(channels, seconds):
    file = io.BytesIO()
    noise = np.random.default_rng(0).integers(-(2**15), 2**15, (seconds * RATE, channels), np.int16)
    soundfile.write(file, noise, RATE, format="WAV")
    expected = soundfile.read(io.BytesIO(file.getvalue()), dtype="float32", always_2d=True)[0].T
    assert np.array_equal(np.concatenate(list(Recording(file, separate=True).blocks()), axis=1), expected)


def test_resampling_in_blocks_equals_resampling_whole():
    noise = np.random.default_rng(0).uniform(-0.5, 0.5, 44_100 * 50).astype(np.float32)
    file = io.BytesIO()
    soundfile.write(file, noise, 44_100, "FLOAT", format="WAV")
    assert snr_db(soxr.resample(noise, 44_100, RATE), Recording(file).read()) > 100


def test_files_joined_end_to_end_may_change_rate_and_channels():
    bare = {"write_xing": "0", "id3v2_version": "0"}
    first = with_ffmpeg(SPEECH, "mp3", "libmp3lame", 22_050, **bare)
    second = with_ffmpeg(np.c_[SPEECH, SPEECH], "mp3", "libmp3lame", 44_100, **bare)
    audio, _ = decode(first + second)
    assert len(audio) / RATE == pytest.approx(2 * SECONDS, abs=0.3)
    assert similarity(SPEECH, audio[-len(SPEECH) - 800 :]) > 0.9
    assert {len(block) for block in Recording(io.BytesIO(first + second), separate=True).blocks()} == {1}


NOISE = np.random.default_rng(0).normal(0, 1e-3, len(SPEECH)).astype(np.float32)
SILENCE = np.zeros_like(SPEECH)
CHANNELS = {
    "alike": [SPEECH, SPEECH],
    "left silent": [SILENCE, SPEECH],
    "right silent": [SPEECH, SILENCE],
    "inverted": [SPEECH, -SPEECH],
    "inverted with noise and offset": [SPEECH + NOISE + 0.01, 0.01 - SPEECH],
    "inverted beside a silent one": [SILENCE, SPEECH, -SPEECH, SILENCE, SILENCE, SILENCE],
    "one of eight": [*[SILENCE] * 7, SPEECH],
}


@pytest.mark.parametrize("case", CHANNELS)
@pytest.mark.parametrize("encoding", ["wav", "flac"])
def test_a_silent_or_inverted_channel_does_not_lose_the_speech(case, encoding):
    audio, _ = decode(ENCODINGS[encoding](np.stack(CHANNELS[case], axis=1)))
    assert snr_db(SPEECH, audio) > 30


def test_a_channel_that_is_inverted_only_later_does_not_lose_the_speech():
    long = np.tile(SPEECH, 12)
    other = np.r_[long[: 32 * RATE], -long[32 * RATE :]]
    audio, _ = decode(with_libsndfile(np.c_[long, other]))
    assert snr_db(long, audio) > 30


def test_both_sides_of_a_call_are_in_the_mix():
    audio, _ = decode(with_libsndfile(np.c_[np.r_[SPEECH, SILENCE], np.r_[SILENCE, SPEECH]]))
    assert snr_db(np.r_[SPEECH, SPEECH] / 2, audio) > 60


INDEX_AT_THE_END = ["m4a-alac", "m4a-aac", "mp4-video"]


@pytest.mark.parametrize("name", sorted(ENCODINGS.keys() - INDEX_AT_THE_END))
def test_a_truncated_file_gives_what_is_there_and_says_so(name):
    data = ENCODINGS[name](SPEECH)
    audio, codes = decode(data[: len(data) * 2 // 3 + 7])
    assert codes == ("truncated",)
    assert 0.3 * len(SPEECH) < len(audio) < 0.8 * len(SPEECH)
    assert similarity(SPEECH[: len(audio)], audio) > 0.85


def test_an_mp3_cut_between_frames_is_known_by_its_stated_length():
    data = with_ffmpeg(SPEECH, "mp3", "libmp3lame", 48_000, bit_rate=128_000)
    assert decode(data[: -50 * 384])[1] == ("truncated",)  # every frame has 384 bytes


@pytest.mark.parametrize("name", INDEX_AT_THE_END)
def test_a_file_that_lost_its_index_is_refused_as_cut_short(name):
    data = ENCODINGS[name](SPEECH)
    assert "cut short" in str(error_for(data[: len(data) // 2]))


@pytest.mark.parametrize("size", [0, 0x7FFFF000, 0xFFFFFFFF])
def test_a_wav_whose_header_was_never_finished_is_whole(size):
    data = bytearray(with_libsndfile(SPEECH))
    struct.pack_into("<I", data, 4, min(size + 36, 0xFFFFFFFF))
    struct.pack_into("<I", data, 40, size)
    audio, codes = decode(bytes(data))
    assert snr_db(SPEECH, audio) > 60
    assert codes == ()


@pytest.mark.parametrize("name", ["m4a-aac", "flac", "adts"])
def test_damage_in_the_middle_is_passed_over_and_reported(name):
    data = bytearray(ENCODINGS[name](SPEECH))
    data[len(data) // 2 : len(data) // 2 + 1500] = np.random.default_rng(0).bytes(1500)
    audio, codes = decode(bytes(data))
    assert codes == ("damaged",)
    assert similarity(SPEECH[-RATE:], audio[-RATE - 1000 :]) > 0.9


@pytest.mark.parametrize("name", ["wav", "flac", "mp3", "adts", "ogg-opus", "webm-live", "m4a-aac"])
@pytest.mark.parametrize(
    "extra", [b"TAG" + b"x" * 125, bytes(5_000), b"\r\n"], ids=["tag", "zeros", "newline"]
)
def test_bytes_after_a_whole_recording_get_no_warning(name, extra):
    data = ENCODINGS[name](SPEECH[:RATE])
    audio, codes = decode(data + extra)
    assert codes == ()
    assert snr_db(decode(data)[0][: RATE - 200], audio[: RATE - 200]) > 60


def test_the_pauses_that_a_phone_does_not_send_keep_their_length():
    speech = (b"\x3c" + np.random.default_rng(0).bytes(31)) * 50
    pause = (b"\x44" + bytes(5) + b"\x7c" * 9) * 10  # a comfort-noise frame, then frames with no data
    audio, codes = decode(b"#!AMR\n" + speech + pause + speech)
    assert (len(audio), codes) == (4 * RATE, ())


def test_a_recording_followed_by_a_vast_hole_is_not_read_into_memory(tmp_path):
    with (tmp_path / "preallocated").open("w+b") as file:
        file.write(ENCODINGS["mp3"](SPEECH))
        file.truncate(1 << 30)
        recording = Recording(file)
        assert similarity(SPEECH, recording.read()) > 0.9
    assert recording.warnings
    assert recording.progress < 0.2


@pytest.mark.parametrize("frames", [0, 1, 50])
def test_next_to_no_audio_is_not_an_error(frames):
    audio, codes = decode(with_libsndfile(SPEECH[:frames]))
    assert (len(audio), codes) == (frames, ())


@pytest.mark.parametrize(
    ("data", "code"),
    [
        (b"", "empty_file"),
        (b"Dear reader, this is a letter.\n" * 99, "unsupported_audio"),
        (np.random.default_rng(0).bytes(100_000), "unsupported_audio"),
        (bytes(10_000), "unsupported_audio"),
        (b"RIFF", "corrupt_audio"),
        (with_ffmpeg(None, "mp4", None, video=True), "no_audio_track"),
        (with_libsndfile(np.r_[SPEECH, np.nan], subtype="FLOAT"), "non_finite_audio"),
        (with_libsndfile(np.r_[SPEECH, np.inf], "CAF", "FLOAT"), "non_finite_audio"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_what_cannot_be_transcribed_is_refused_with_its_cause(data, code):
    assert error_for(data).code == code


def test_huge_samples_stay_finite():
    loud = np.c_[SPEECH, SPEECH] * np.float32(3e38)
    audio, _ = decode(with_libsndfile(loud, subtype="FLOAT"))
    assert np.isfinite(np.sum(audio**2))


def test_a_playlist_opens_neither_a_file_nor_a_url(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "other.mp3").write_bytes(ENCODINGS["mp3"](SPEECH))
    with socket.create_server(("127.0.0.1", 0)) as listener:
        listener.setblocking(False)
        for target in ["other.mp3", f"http://127.0.0.1:{listener.getsockname()[1]}/other.mp3"]:
            hls = f"#EXTM3U\n#EXT-X-TARGETDURATION:9\n#EXTINF:9,\n{target}\n#EXT-X-ENDLIST\n"
            for playlist in [hls, f"ffconcat version 1.0\nfile '{target}'\n"]:
                assert error_for(playlist.encode()).code == "unsupported_audio"
        with pytest.raises(BlockingIOError):
            listener.accept()


@pytest.mark.parametrize("format", ["WAV", "FLAC"])
def test_each_limit_admits_its_value_and_refuses_the_next(format):
    limits = AudioLimits(max_seconds=2, max_sample_rate=RATE, max_channels=2)
    audio = np.zeros((2 * RATE, 2), np.float32)
    assert len(decode(with_libsndfile(audio, format), limits)[0]) == 2 * RATE
    assert error_for(with_libsndfile(np.r_[audio, audio[:1]], format), limits).code == "audio_too_long"
    assert error_for(with_libsndfile(audio, format, rate=RATE + 1), limits).code == "unsupported_sample_rate"
    assert error_for(with_libsndfile(audio, format, rate=999), limits).code == "unsupported_sample_rate"
    assert error_for(with_libsndfile(audio[:, [0, 0, 0]], format), limits).code == "too_many_channels"


def test_fewer_channels_may_be_kept_separate_than_mixed():
    eight, nine = (io.BytesIO(with_libsndfile(np.zeros((99, count)))) for count in (8, 9))
    assert next(Recording(eight, separate=True).blocks()).shape == (8, 99)
    assert len(Recording(nine).read()) == 99
    with pytest.raises(AudioError, match="at most 8"):
        next(Recording(nine, separate=True).blocks())


@pytest.mark.parametrize("stated", [True, False], ids=["length stated", "length unknown"])
def test_hours_of_silence_in_a_small_file_stop_at_the_limit_in_little_memory(stated):
    file = io.BytesIO()
    with soundfile.SoundFile(file, "w", 1_000, 1, "PCM_16", format="FLAC") as sound:
        sound.write(np.zeros(5 * 3_600_000, np.int16))
    if not stated:
        file.seek(22)
        file.write(bytes(4))  # the count of samples
    recording = Recording(file, AudioLimits(max_seconds=600))
    tracemalloc.start()
    try:
        with pytest.raises(AudioError, match="600 seconds"):
            for _ in recording.blocks():
                pass
        assert tracemalloc.get_traced_memory()[1] < 20e6
    finally:
        tracemalloc.stop()
    assert recording.duration == 0 if stated else 600 < recording.duration < 700


def test_a_header_that_overstates_the_length_does_not_refuse_the_file():
    data = bytearray(ENCODINGS["flac"](SPEECH))
    data[22:26] = b"\xff" * 4
    assert snr_db(SPEECH, decode(bytes(data), AudioLimits(max_seconds=60))[0]) > 60


@pytest.mark.parametrize("name", ["wav", "flac"])
def test_a_failing_disk_is_not_blamed_on_the_file(name):
    class Failing(io.BytesIO):
        def read(self, count):
            if self.tell() + count > 50_000:
                raise OSError("Input/output error")
            return super().read(count)

    with pytest.raises(OSError, match="Input/output"):
        Recording(Failing(ENCODINGS[name](SPEECH))).read()


def test_giving_up_on_a_file_that_was_closed_meanwhile_raises_nothing():
    """A client leaves, and its upload is closed under the thread that decodes it."""

    class Closing(io.BytesIO):
        closes_at = None

        def read(self, count):
            if self.closes_at and self.closes_at < self.tell() < 2 * self.closes_at:
                self.close()
            return super().read(count)

    file = Closing(with_ffmpeg(np.resize(SPEECH, 70 * RATE), "ogg", "libopus", 48_000))
    blocks = Recording(file).blocks()
    next(blocks)
    file.closes_at = file.tell()
    while not file.closed:
        next(blocks)
    blocks.close()
