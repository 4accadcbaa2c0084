import numpy as np
import pytest

from portavox.pipeline import levels
from portavox.pipeline.chunk_transcriber import ChunkResult
from portavox.pipeline.chunking import Chunk, Chunker
from portavox.pipeline.stitching import Stitcher
from portavox.pipeline.words import placed
from portavox.transcript import Span
from portavox_models.results import Token, Word
from portavox_models.starter import sample

RATE = 16_000


def noise(seconds, level=0.1):
    return np.random.default_rng(0).normal(0, level, round(seconds * RATE)).astype(np.float32)


def cut(audio, block=100_000):
    cutter = Chunker()
    pieces = [piece for at in range(0, len(audio), block) for piece in cutter.feed(audio[at : at + block])]
    return pieces + cutter.finish()


def word(text, start, end):
    return Word(text, start, end, 0.9, (Token(1, " " + text, start, end, -0.1),))


def hearing(piece, words):
    return ChunkResult(piece.span, piece.span.end - piece.shared / RATE, placed(words, piece.span))


def test_thirty_seconds_is_one_piece_and_a_sample_more_is_two():
    assert len(cut(noise(30))) == 1
    assert len(cut(noise(30 + 1 / RATE))) == 2


@pytest.mark.parametrize("hiss", [0, 1e-3])
def test_cuts_fall_in_pauses_and_need_no_overlap(hiss):
    audio = np.tile(np.r_[noise(6.5), noise(0.5, hiss)], 20)
    for piece in cut(audio)[1:]:
        assert 6.6 < piece.offset / RATE % 7 < 6.9
        assert piece.shared == 0


def test_a_stop_inside_a_word_is_not_a_pause():
    audio = np.tile(np.r_[noise(1), noise(0.15, 0)], 60)
    assert all(piece.shared for piece in cut(audio)[:-1])


@pytest.mark.parametrize("audio", [noise(200), noise(200, 0), np.tile(np.r_[noise(9), noise(1, 0)], 20)])
def test_pieces_cover_the_audio_at_their_true_offsets_whatever_the_blocks(audio):
    pieces, position = cut(audio), 0
    for piece in pieces:
        assert piece.offset == position
        assert 0 < len(piece.waveform) <= 30 * RATE
        np.testing.assert_array_equal(piece.waveform, audio[position : position + len(piece.waveform)])
        position += len(piece.waveform) - piece.shared
    assert position == len(audio)
    assert [piece.offset for piece in cut(audio, 1_234_567)] == [piece.offset for piece in pieces]


@pytest.mark.parametrize("hiss", [0, 3e-4, 1e-2])
def test_long_pauses_are_kept_apart_from_the_speech_whatever_their_level(hiss):
    audio = np.tile(np.r_[noise(3), noise(10, hiss)], 4)
    pieces = cut(audio)
    assert sum(len(piece.waveform) for piece in pieces) == len(audio)
    speech = [piece for piece in pieces if piece.waveform.std() > 0.02]
    assert not any(piece.is_pause for piece in speech)
    assert [len(piece.waveform) / RATE for piece in speech] == [3.4, 3.8, 3.8, 3.8]
    assert [piece.offset / RATE for piece in speech] == [0, 12.6, 25.6, 38.6]
    assert len(cut(audio[: 30 * RATE])) == 1


@pytest.mark.parametrize(("loud", "faint"), [(1, 0.1), (1, 0.004), (0.01, 0.001)])
def test_faint_speech_is_not_taken_for_a_pause(loud, faint):
    speech = sample.waveform()
    audio = np.tile(np.r_[loud * speech, faint * np.tile(speech, 3)], 4)
    assert not any(piece.is_pause for piece in cut(audio))


def test_a_clipped_word_in_a_long_silence_is_not_still():
    power = levels.measure(np.r_[noise(1), noise(3, 0), noise(0.12, 0.01), noise(3, 0)])
    assert levels.is_still(power, Span(1.2, 3.8)) and not levels.is_still(power, Span(1.2, 7))


def hear(piece, spoken, chance, garbled):
    """The words as a model gives them: a little off in time, and wrong where the piece's edge cuts one."""
    start, seconds = piece.offset / RATE, len(piece.waveform) / RATE
    heard = []
    for text, begins, ends in spoken:
        begins, ends = begins - start + chance.uniform(-0.04, 0.04), ends - start
        if ends > 0 and begins < seconds:
            text = f"{text}/{piece.offset}" if garbled else text
            heard.append(word(text if begins >= 0 and ends <= seconds else "?", max(begins, 0), ends))
    return hearing(piece, heard)


@pytest.mark.parametrize("vocabulary", [1, 3, 10_000])
@pytest.mark.parametrize("garbled", [False, True], ids=["pieces agree", "pieces never agree"])
def test_speech_with_no_pause_loses_and_doubles_no_word(vocabulary, garbled):
    chance = np.random.default_rng(1)
    edges = 0.1 + np.cumsum(chance.uniform(0.16, 0.7, 1_400))
    spoken = [(f"w{i % vocabulary}", edges[i], edges[i + 1] - 0.02) for i in range(len(edges) - 1)]
    stitcher = Stitcher()
    pieces = cut(noise(edges[-1] + 0.1))
    words = [found for piece in pieces for found in stitcher.add(hear(piece, spoken, chance, garbled))]

    assert len(pieces) > 20
    assert [found.word.split("/")[0] for found in words] == [text for text, _, _ in spoken]
    assert [found.start for found in words] == pytest.approx(edges[:-1], abs=0.041)
    assert [found.tokens[0].start for found in words] == [found.start for found in words]


def test_words_that_only_one_piece_hears_are_kept():
    pieces = Chunk(noise(20), 0, 4 * RATE), Chunk(noise(20), 16 * RATE)

    def stitched(*heard):
        stitcher = Stitcher()
        return [found for each in map(hearing, pieces, heard) for found in stitcher.add(each)]

    assert stitched([word("early", 17.2, 17.6)], []) == [word("early", 17.2, 17.6)]
    assert stitched([], [word("late", 1.5, 2)]) == [word("late", 17.5, 18)]


def test_no_word_ends_after_the_audio():
    assert placed([word("last", 0.8, 1.04)], Chunk(noise(1), 0).span) == [word("last", 0.8, 1)]
