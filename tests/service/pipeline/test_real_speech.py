"""The official client against a real server that runs `starter`."""

import jiwer
import numpy as np
import openai
import pytest

import support
from portavox.pipeline.chunking import Chunker
from portavox_models.starter import sample
from support.recordings import ENCODINGS, LOSSLESS, RATE, hold_music, with_libsndfile
from support.server import serve

SAMPLE = sample.waveform()
TEXT = sample.PATH.with_suffix(".txt").read_text().strip()
WORDS = {"response_format": "verbose_json", "timestamp_granularities": ["word", "segment"]}


@pytest.fixture(scope="module")
def create():
    options = {"api_key": "unused", "max_retries": 0, "_strict_response_validation": True}
    with (
        serve("--precision", "auto", model="starter") as server,
        openai.OpenAI(base_url=f"{server.url}/v1", **options) as client,
    ):
        yield lambda file, **fields: client.audio.transcriptions.create(file=file, model="starter", **fields)


def silence(seconds):
    return np.zeros(round(seconds * RATE), np.float32)


def test_the_sample(create):
    assert create(sample.PATH).text == TEXT
    assert create(sample.PATH, response_format="verbose_json").language == "en"


def test_a_language_that_the_model_does_not_know(create):
    with pytest.raises(openai.BadRequestError, match="does not know the language 'fr'"):
        create(sample.PATH, language="fr")


@pytest.mark.parametrize("name", ENCODINGS)
def test_every_encoding_gives_the_same_words(create, name):
    errors = jiwer.process_words(TEXT, create(ENCODINGS[name](SAMPLE)).text)
    assert (errors.deletions, errors.insertions) == (0, 0)
    assert errors.substitutions <= (0 if name in LOSSLESS else 1)  # a codec can turn "will" into "we'll"


def test_a_long_file_has_true_times_and_streams_in_parts(create):
    alone = create(sample.PATH, **WORDS).words
    period = 13.013  # no whole number of any model's frames
    file = with_libsndfile(np.tile(np.r_[SAMPLE, silence(period)][: round(period * RATE)], 4))
    reply = create(file, **WORDS)
    assert [segment.text for segment in reply.segments] == [" " + TEXT] * 4
    expected = [word.start + period * turn for turn in range(4) for word in alone]
    assert [word.start for word in reply.words] == pytest.approx(expected, abs=0.1)
    assert reply.segments[0].seek == 0 < reply.segments[-1].seek <= 100 * reply.segments[-1].start

    *deltas, done = create(file, stream=True)
    assert [delta.delta for delta in deltas] == [TEXT, *[" " + TEXT] * 3]
    assert done.text == reply.text


def test_speech_with_no_pause_loses_and_doubles_no_word(create):
    loud = np.flatnonzero(np.abs(SAMPLE) > 0.02)
    audio = np.tile(SAMPLE[loud[0] : loud[-1]], 15)
    assert [chunk.overlap_after > 0 for chunk in Chunker().feed(audio)] in ([True], [True, True])
    # The model misspells the other words of so monotonous a recording, cut or not.
    clear = ["leave", "village", "at", "seven"]
    words = create(with_libsndfile(audio)).text.split()
    assert [word for word in words if word in clear] == clear * 15
    assert 145 <= len(words) <= 150


def test_each_side_of_a_call_is_labelled_in_order_of_time(create):
    other = support.clips()[1]
    call = np.zeros((40 * RATE, 2), np.float32)
    turns = [(1, 0.5, other["audio"]), (0, 1.5, SAMPLE), (1, 22, other["audio"]), (0, 35, SAMPLE)]
    for channel, start, audio in turns:
        call[int(start * RATE) :, channel][: len(audio)] = audio
    file, separate = with_libsndfile(call), {"extra_body": {"channels": "separate"}}

    reply = create(file, **WORDS, **separate)
    said = [(1, other["text"]), (0, TEXT)] * 2
    assert [(segment.channel, segment.text.strip()) for segment in reply.segments] == said
    assert [segment.start for segment in reply.segments] == pytest.approx(
        [turn[1] for turn in turns], abs=0.5
    )
    assert {word.channel for word in reply.words if word.word == "train"} == {0}
    assert reply.text == "\n".join(text for _, text in said)
    lines = create(file, response_format="text", **separate).splitlines()
    assert lines == [f"[Channel {channel}] {text}" for channel, text in said]


def test_hold_music_gives_empty_text_but_speech_over_it_is_kept(create):
    assert create(with_libsndfile(hold_music(6))).text == ""
    assert "little village" in create(with_libsndfile(SAMPLE + hold_music(6)[: len(SAMPLE)] / 4)).text
