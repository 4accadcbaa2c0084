"""The published whisper-base through `Recognizer`: its texts, languages, word times and scores."""

import numpy as np
import pytest

from portavox_models import Recognizer
from portavox_models.results import SAMPLE_RATE
from portavox_models.starter import sample
from portavox_models.tasks import Transcribe

SPEECH = sample.waveform()
SENTENCE = "The morning train will leave the little village at"


@pytest.fixture(scope="module")
def whisper(whisper_base_id):
    return Recognizer.load(whisper_base_id, device="cpu", precision="int8")


def silence(seconds):
    return np.zeros(seconds * SAMPLE_RATE, np.float32)


def test_it_detects_and_writes_english(whisper):
    [result] = whisper.runner.run([Transcribe(SPEECH)])
    assert result.transcript.text.startswith(SENTENCE)
    assert (result.transcript.language, result.cutoff) == ("en", None)
    assert result.language_probabilities["en"] > 0.9 and result.no_speech_probability < 0.1
    assert (len(whisper.languages), whisper.report.fallbacks) == (99, [])


def test_it_finds_no_speech_in_noise(whisper):
    noise = np.random.default_rng(0).normal(0, 0.003, 5 * SAMPLE_RATE).astype(np.float32)
    [result] = whisper.runner.run([Transcribe(noise, detect_only=True)])
    assert result.no_speech_probability > 0.5


def test_word_times_follow_the_speech_and_leave_out_the_silence_around_it(whisper):
    plain, delayed = whisper.transcribe([SPEECH, np.concatenate([silence(7), SPEECH, silence(5)])])
    starts = [word.start + 7 for word in plain.words]
    assert [word.start for word in delayed.words] == pytest.approx(starts, abs=0.3)
    assert delayed.words[0].start == pytest.approx(7.2, abs=0.07)  # where the voice begins
    assert delayed.words[-1].end < 7.3 + len(SPEECH) / SAMPLE_RATE


def test_a_word_does_not_include_the_pause_before_it(whisper):
    cut = round(1.1 * SAMPLE_RATE)  # between "train" and "will"
    [transcript] = whisper.transcribe([np.concatenate([SPEECH[:cut], silence(3), SPEECH[cut:]])])
    assert transcript.text.startswith(SENTENCE)
    train, will = transcript.words[2:4]
    assert train.end < 1.3 and will.start > 3.75


def test_a_sentence_that_is_said_nine_times_is_no_loop(whisper):
    [result] = whisper.runner.run([Transcribe(np.tile(SPEECH, 9), language="en")])
    assert result.transcript.text.count(SENTENCE) >= 4


def test_a_prompt_sets_the_spelling(whisper):
    [transcript] = whisper.transcribe([SPEECH], ["Little Village", "Morning Train"])
    assert "Little Village" in transcript.text


def test_the_right_text_scores_best(whisper):
    texts = [f"{SENTENCE} seven.", f"{SENTENCE} eleven.".upper()]
    right, wrong = whisper.score(SPEECH, texts, "ignore", language="en")
    assert right.posterior > 0.99 and right.loss < 2 < wrong.loss


def test_the_tokenizer_gives_the_ids_of_transformers(whisper):
    assert whisper.vocabulary.encode("Hello world") == [2425, 1002]
    assert whisper.vocabulary.encode("后来的法国") == [13547, 6912, 1546, 11148, 16086]
