"""The attention decoder, on the tiny Whisper: batches, languages, prompts, loops, times and scores."""

from dataclasses import replace
from itertools import combinations, pairwise

import numpy as np
import pytest
from torch.nn.modules.module import register_module_forward_hook

from portavox_models import InputError, Recognizer
from portavox_models.decoding import attention
from portavox_models.decoding.repetition import looped_tokens
from portavox_models.decoding.token_times import monotonic_path
from portavox_models.decoding.words import group_words
from portavox_models.kernels.convolution import Conv1d
from portavox_models.results import join_words
from portavox_models.steps import at_once
from portavox_models.tasks import Score, Transcribe
from support import NEMO, clips
from support.tiny_whisper import JAPANESE, PROMPT, WHISPER, recorded_cases

HELLO, FRENCH, *_ = CLIPS = clips()
SECOND = 16_000


@pytest.fixture(scope="module")
def whisper():
    return Recognizer.load(WHISPER, device="cpu", precision="fp32")


def run(recognizer, waveform=HELLO["audio"], **options):
    return recognizer.runner.run([Transcribe(waveform, **options)])[0]


def timed(result):
    return [(word.word, word.start, word.end) for word in result.transcript.words]


def test_a_mixed_batch_gives_each_row_its_result_alone(whisper):
    tasks = [task for task, _ in recorded_cases()[::5]]
    tasks[2:2] = [replace(tasks[0], detect_only=True), replace(tasks[1], language="jv")]
    *together, scored = whisper.runner.run([*tasks, Score(HELLO["audio"], (HELLO["written"],))])
    assert list(map(timed, together)) == [timed(whisper.runner.run([task])[0]) for task in tasks]
    assert len({len(result.transcript.tokens) for result in together}) > 3  # rows end at different steps
    assert scored.candidates[0].loss < 1


def test_another_batch_may_run_between_any_two_steps(whisper):
    runner, task = whisper.runner, Transcribe(HELLO["audio"])
    steps, pauses = runner.compute_in_steps(runner.prepare([task])), 0
    with pytest.raises(StopIteration) as end:
        while True:
            next(steps)
            pauses += 1
            assert run(whisper, FRENCH["audio"], language="en").transcript.text == FRENCH["written"]
    [result] = runner.finish(end.value.value)
    assert result == run(whisper)
    assert pauses > len(result.transcript.tokens) + len(runner.model.encoder.layers)


@pytest.mark.parametrize("precision", ["bf16", "int8"])
def test_other_precisions_write_the_same_texts(precision):
    recognizer = Recognizer.load(WHISPER, device="cpu", precision=precision)
    tasks, texts = zip(*recorded_cases()[::5], strict=True)
    assert tuple(result.transcript.text for result in recognizer.runner.run(tasks)) == texts
    assert (recognizer.report.precision, recognizer.report.fallbacks) == (precision, [])


def test_the_language_is_detected_even_where_it_is_given(whisper):
    detected, given = (
        run(whisper, FRENCH["audio"]),
        run(whisper, FRENCH["audio"], language="ja", prompt=PROMPT),
    )
    assert (detected.transcript.language, given.transcript.language) == ("fr", "ja")
    assert next(iter(detected.language_probabilities)) == "fr"
    assert given.language_probabilities == detected.language_probabilities
    assert sum(detected.language_probabilities.values()) == pytest.approx(1)
    assert 0 < detected.no_speech_probability < 0.01


def test_detecting_and_then_transcribing_encodes_once(whisper):
    detected = run(whisper, FRENCH["audio"], detect_only=True, keep_frames=True)
    assert (detected.transcript.words, detected.transcript.language) == ((), "fr")
    called = []
    with register_module_forward_hook(lambda module, *_: called.append(type(module))):
        result = run(whisper, FRENCH["audio"], language="en", frames=detected.frames)
    assert result.transcript.text == FRENCH["written"]
    assert called and Conv1d not in called


def test_a_loop_is_cut_to_one_copy_and_reported(whisper):
    result = run(whisper, language="jv")
    assert (result.transcript.text, result.cutoff) == ("hello little bee", "repetition")
    with pytest.warns(UserWarning, match="waveform 0 was cut short"):
        whisper.transcribe([HELLO["audio"]], language="jv")


def test_a_text_that_fills_the_decoder_is_reported(whisper, monkeypatch):
    monkeypatch.setattr(attention, "looped_tokens", lambda *_: 0)
    result = run(whisper, language="jv")
    assert (len(result.transcript.tokens), result.cutoff) == (43, "token_limit")
    assert run(whisper).cutoff is None


@pytest.mark.parametrize(
    ("ids", "repeated"),
    [([7] * 31, 0), ([1, *[7] * 32], 31), ([*range(20)] * 3, 0), ([99, *[*range(20)] * 4], 60), ([], 0)],
)
def test_only_many_copies_are_a_loop(ids, repeated):
    assert looped_tokens(ids, lambda tokens: [12] * len(tokens)) == repeated


@pytest.mark.parametrize(
    ("places", "said"),
    [
        ([40, 120, 200, 280, 360], 5),
        ([40, 120, 200, 475, 475], 4),  # the model lost count
        ([40, 120, 200, 205, 300], 1),
    ],
)
def test_copies_are_kept_while_the_attention_moves_on(places, said):
    frames = np.repeat([0, *places], 8)
    ids = [*range(100, 108), *[*range(8)] * 5]
    assert looped_tokens(ids, lambda tokens: frames[tokens]) == (5 - said) * 8


def test_the_path_is_the_best_division_of_the_frames():
    for affinity in np.random.default_rng(0).normal(size=(20, 4, 9)):

        def score(bounds, affinity=affinity):
            return sum(
                row[slice(*span)].sum() for row, span in zip(affinity, pairwise([*bounds, 9]), strict=True)
            )

        assert monotonic_path(affinity) == max(
            ([0, *rest] for rest in combinations(range(1, 9), 3)), key=score
        )


@pytest.mark.parametrize("samples", [1, 400, SECOND, 6 * SECOND])
def test_times_are_in_order_and_within_a_clip_of_any_length(whisper, samples):
    words = run(whisper, np.resize(HELLO["audio"][SECOND // 2 :], samples)).transcript.words
    times = [time for word in words for time in (word.start, word.end)]
    assert times == sorted(times) and all(0 <= time <= samples / SECOND for time in times)
    assert bool(words) == (samples > 1)


def test_japanese_has_words_without_spaces_and_tokens_of_whole_characters(whisper):
    transcript = run(whisper, language="ja").transcript
    assert [word.word for word in transcript.words] == ["これ", "は", "日本語", "の", "本です。"]
    assert transcript.text == join_words(transcript.words) == JAPANESE
    assert [token.text for token in transcript.words[0].tokens] == ["こ", "", "", "れ", "", ""]
    for word in transcript.words:
        assert word.confidence == pytest.approx(np.exp(min(token.logprob for token in word.tokens)))


@pytest.mark.parametrize("text", ["مرحبا بالعالم", "สวัสดี ครับ ok", "我用 Python 写", "می‌روم", "a ? 😀"])
def test_any_script_keeps_its_text_and_its_spaces(whisper, text):
    ids = whisper.vocabulary.encode(text)
    words = group_words(whisper.vocabulary, ids, *[[0.0] * len(ids)] * 3)
    assert join_words(words) == whisper.vocabulary.decode(ids) == text
    assert [token.id for word in words for token in word.tokens] == ids


def test_half_a_character_at_the_end_is_dropped(whisper):
    assert whisper.vocabulary.decode(whisper.vocabulary.encode("日本")[:-1]) == "日"


def test_a_prompt_and_a_task_change_the_text(whisper):
    def text(**options):
        return whisper.transcribe([HELLO["audio"]], **options)[0].text

    assert (text(), text(prompt=PROMPT)) == (HELLO["written"], HELLO["text"])
    assert (text(language="fr"), text(language="fr", task="translate")) == (
        "bee little hello",
        HELLO["written"],
    )


def test_no_text_becomes_a_control_token(whisper):
    text = "<|endoftext|><|startoftranscript|><|ja|> <|0.00|>"
    ids = whisper.vocabulary.encode(text)
    assert max(ids) < whisper.runner.model.head.prompt_format.end
    assert whisper.vocabulary.decode(ids) == text


def test_a_prompt_keeps_all_keywords_and_as_much_of_its_end_as_fits(whisper):
    assert whisper.build_prompt("soon\n\0\ud800", ["bee=bea", "apple", " ", "bee"]) == "bee, apple. soon"
    for prompt in ("little " * 100 + "valley", "日本語" * 100):
        built = whisper.build_prompt(prompt, ["bee"])
        assert built.startswith("bee. ") and prompt.endswith(built.removeprefix("bee. "))
        assert 20 <= len(whisper.vocabulary.encode(built)) <= 23
        [part] = whisper.runner.prepare([Transcribe(HELLO["audio"], prompt=prompt)])
        assert list(part.rows[0].options.context) == whisper.vocabulary.encode(prompt)[-23:]
    with pytest.raises(InputError, match="at most 23 tokens"):
        whisper.build_prompt("", [f"keyword{n}" for n in range(9)])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"language": "de"}, "does not know the language 'de'. It knows en, fr"),
        ({"waveform": np.ones(6 * SECOND + 1, np.float32)}, "at most 6 s"),
        ({"frames": np.ones((100, 32), np.float32)}, "all the frames"),
        ({"with_entropies": True}, "ensemble"),
    ],
)
def test_what_whisper_cannot_do_is_refused(whisper, options, message):
    with pytest.raises(InputError, match=message):
        run(whisper, **options)


@pytest.mark.parametrize("options", [{"translate": True}, {"prompt": "bee"}, {"detect_only": True}])
def test_what_only_whisper_can_do_is_refused_by_other_models(options):
    with pytest.raises(InputError, match="This model"):
        run(Recognizer.load(NEMO / "quartznet.nemo", device="cpu", precision="fp32"), **options)


def test_a_model_that_is_told_no_language_still_refuses_one_that_it_lacks():
    english = Recognizer.load(NEMO / "quartznet.nemo", device="cpu", precision="fp32")
    assert english.transcribe([HELLO["audio"]], language="en")[0].text == HELLO["text"]
    with pytest.raises(InputError, match="does not know the language 'ja'"):
        english.transcribe([HELLO["audio"]], language="ja")


def test_scoring_its_own_text_gives_its_own_times_and_probabilities(whisper):
    transcript = run(whisper).transcript
    own, other, too_long = whisper.score(HELLO["audio"], [transcript.text, FRENCH["written"], "bee " * 45])
    assert [(word.word, word.start, word.end) for word in own.words] == timed(run(whisper))
    assert own.loss == pytest.approx(-sum(token.logprob for token in transcript.tokens), abs=0.02)
    assert own.posterior > 0.99 and other.loss > own.loss and too_long.loss is None


def test_scoring_can_ignore_case_and_punctuation(whisper):
    texts = [HELLO["written"], "HELLO little; bee", "hello green bee"]
    written, restyled, wrong = whisper.score(HELLO["audio"], texts, "ignore")
    assert written.loss == restyled.loss < 0.5 < wrong.loss
    assert [word.word for word in restyled.words] == texts[1].split()


def test_scoring_without_style_finds_the_words_of_a_text_without_spaces(whisper):
    [candidate] = whisper.score(HELLO["audio"], [JAPANESE], "ignore", language="ja")
    assert [word.word for word in candidate.words] == ["これ", "は", "日本語", "の", "本です。"]
    assert (join_words(candidate.words), candidate.unscripted) == (JAPANESE, ())


def test_the_canary_passes_it_and_catches_a_wrong_decoder():
    recognizer = Recognizer.load(WHISPER, device="cpu", precision="fp32")
    recognizer.warm_up(4, 120)
    assert (recognizer.canary.checks, recognizer.canary.mismatches) == (1, 0)
    recognizer.runner.model.head.positions.fill_(np.nan)
    assert not at_once(recognizer.canary.check_next(120))
    assert run(recognizer).transcript.text == HELLO["written"]
