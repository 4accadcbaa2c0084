import numpy as np
import pytest

from portavox.pipeline import levels
from portavox.pipeline.chunking import Chunk, Chunker, ChunkResult
from portavox.pipeline.stitching import Stitcher
from portavox.pipeline.words import shift_into
from portavox.transcript import Span
from portavox_models.results import Token, Word
from portavox_models.starter import sample

RATE = 16_000


def noise(seconds, level=0.1):
    return np.random.default_rng(0).normal(0, level, round(seconds * RATE)).astype(np.float32)


def cut(audio, block=100_000):
    chunker = Chunker()
    chunks = [chunk for at in range(0, len(audio), block) for chunk in chunker.feed(audio[at : at + block])]
    return chunks + chunker.finish()


def word(text, start, end):
    return Word(text, start, end, 0.9, (Token(1, " " + text, start, end, -0.1),))


def chunk_result(chunk, words):
    return ChunkResult(chunk.span, chunk.next_start, shift_into(words, chunk.span))


def test_thirty_seconds_and_a_codecs_padding_are_one_chunk_and_a_sample_more_is_two():
    assert len(cut(noise(30.25))) == 1
    assert len(cut(noise(30.25 + 1 / RATE))) == 2


@pytest.mark.parametrize("hiss", [0, 1e-3])
def test_cuts_fall_in_pauses_and_need_no_overlap(hiss):
    audio = np.tile(np.r_[noise(6.5), noise(0.5, hiss)], 20)
    for chunk in cut(audio)[1:]:
        assert 6.6 < chunk.offset / RATE % 7 < 6.9
        assert chunk.overlap_after == 0


def test_a_stop_inside_a_word_is_not_a_pause():
    audio = np.tile(np.r_[noise(1), noise(0.15, 0)], 60)
    assert all(chunk.overlap_after for chunk in cut(audio)[:-1])


@pytest.mark.parametrize("audio", [noise(200), noise(200, 0), np.tile(np.r_[noise(9), noise(1, 0)], 20)])
def test_chunks_cover_the_audio_at_their_true_offsets_whatever_the_blocks(audio):
    chunks, position = cut(audio), 0
    for chunk in chunks:
        assert chunk.offset == position
        assert 0 < len(chunk.waveform) <= 30 * RATE
        np.testing.assert_array_equal(chunk.waveform, audio[position : position + len(chunk.waveform)])
        position += len(chunk.waveform) - chunk.overlap_after
    assert position == len(audio)
    assert [chunk.offset for chunk in cut(audio, 1_234_567)] == [chunk.offset for chunk in chunks]


@pytest.mark.parametrize("hiss", [0, 3e-4, 1e-2])
def test_long_pauses_are_kept_apart_from_the_speech_whatever_their_level(hiss):
    audio = np.tile(np.r_[noise(3), noise(10, hiss)], 4)
    chunks = cut(audio)
    assert sum(len(chunk.waveform) for chunk in chunks) == len(audio)
    speech = [chunk for chunk in chunks if chunk.waveform.std() > 0.02]
    assert not any(chunk.is_pause for chunk in speech)
    assert [len(chunk.waveform) / RATE for chunk in speech] == [3.4, 3.8, 3.8, 3.8]
    assert [chunk.offset / RATE for chunk in speech] == [0, 12.6, 25.6, 38.6]
    assert len(cut(audio[: 30 * RATE])) == 1


@pytest.mark.parametrize(("loud", "faint"), [(1, 0.1), (1, 0.004), (0.01, 0.001)])
def test_faint_speech_is_not_taken_for_a_pause(loud, faint):
    speech = sample.waveform()
    audio = np.tile(np.r_[loud * speech, faint * np.tile(speech, 3)], 4)
    assert not any(chunk.is_pause for chunk in cut(audio))


def test_a_clipped_word_in_a_long_silence_is_not_still():
    power = levels.measure(np.r_[noise(1), noise(3, 0), noise(0.12, 0.01), noise(3, 0)])
    assert levels.is_still(power, Span(1.2, 3.8)) and not levels.is_still(power, Span(1.2, 7))


def transcribed(chunk, spoken, rng, garbled):
    """Return the words as a model would: a little off in time, and wrong where the chunk's edge cuts one."""
    start, seconds = chunk.offset / RATE, len(chunk.waveform) / RATE
    found_words = []
    for text, begins, ends in spoken:
        begins, ends = begins - start + rng.uniform(-0.04, 0.04), ends - start
        if ends > 0 and begins < seconds:
            text = f"{text}/{chunk.offset}" if garbled else text
            found_words.append(word(text if begins >= 0 and ends <= seconds else "?", max(begins, 0), ends))
    return chunk_result(chunk, found_words)


@pytest.mark.parametrize("vocabulary", [1, 3, 10_000])
@pytest.mark.parametrize("garbled", [False, True], ids=["chunks agree", "chunks never agree"])
def test_speech_with_no_pause_loses_and_doubles_no_word(vocabulary, garbled):
    rng = np.random.default_rng(1)
    edges = 0.1 + np.cumsum(rng.uniform(0.16, 0.7, 1_400))
    spoken = [(f"w{i % vocabulary}", edges[i], edges[i + 1] - 0.02) for i in range(len(edges) - 1)]
    stitcher = Stitcher()
    chunks = cut(noise(edges[-1] + 0.1))
    words = [found for chunk in chunks for found in stitcher.add(transcribed(chunk, spoken, rng, garbled))]

    assert len(chunks) > 20
    assert [found.word.split("/")[0] for found in words] == [text for text, _, _ in spoken]
    assert [found.start for found in words] == pytest.approx(edges[:-1], abs=0.041)
    assert [found.tokens[0].start for found in words] == [found.start for found in words]


def test_words_that_only_one_chunk_transcribes_are_kept():
    chunks = Chunk(noise(20), 0, 4 * RATE), Chunk(noise(20), 16 * RATE)

    def stitched(*found_words):
        stitcher = Stitcher()
        return [found for each in map(chunk_result, chunks, found_words) for found in stitcher.add(each)]

    assert stitched([word("early", 17.2, 17.6)], []) == [word("early", 17.2, 17.6)]
    assert stitched([], [word("late", 1.5, 2)]) == [word("late", 17.5, 18)]


def test_no_word_ends_after_the_audio():
    assert shift_into([word("last", 0.8, 1.04)], Chunk(noise(1), 0).span) == [word("last", 0.8, 1)]
