"""A stream gives what the whole recording gives, however it is cut, batched or retried."""

import json
from dataclasses import replace
from functools import cache

import numpy as np
import pytest
import torch
from safetensors.torch import load_file

from portavox_models import CheckpointError, InputError, Recognizer, checkpoints
from portavox_models.accelerator.native import Library
from portavox_models.accelerator.placement import Placement
from portavox_models.decoding.decoder import decoder_for
from portavox_models.decoding.hypothesis import Hypothesis
from portavox_models.decoding.streaming import decode_chunks
from portavox_models.errors import OutOfMemoryError
from portavox_models.kernels import fusion
from portavox_models.kernels.cpu import native
from portavox_models.kernels.cpu.native import build
from portavox_models.kernels.registry import to_backend
from portavox_models.results import join_words
from portavox_models.runtime.runner import Runner
from portavox_models.stream import Stream
from portavox_models.tasks import StreamStepResult, Transcribe
from portavox_models.text.vocabulary import Vocabulary
from support import NEMO, clips
from support.archives import edited
from support.references import TOLERANCE, encode, relative_error
from support.streams import (
    MULTILINGUAL,
    RECORDED,
    STREAMING,
    Speaker,
    assert_streams_match,
    speak,
    take_step,
    tokens_of,
)

AUDIO = [clip["audio"] for clip in clips()]
SPEECH = np.concatenate(AUDIO)


@cache
def load(model=STREAMING, latency_ms=560, decoder="auto"):
    return Recognizer.load(model, device="cpu", precision="fp32", latency_ms=latency_ms, decoder=decoder)


def assert_as_whole(recognizer, speaker, waveform, language=None):
    [whole] = recognizer.transcribe([waveform], language=language)
    assert tokens_of(speaker.words) == tokens_of(whole.words)
    assert join_words(speaker.words) == whole.text
    [frames] = encode(recognizer.runner.model.encoder, [waveform])
    dim = recognizer.runner.model.encoder.config.dim
    assert relative_error(torch.cat(speaker.frames)[:, :dim], frames[:, :dim]) < TOLERANCE


@pytest.mark.parametrize("model", [MULTILINGUAL, RECORDED / "transformers/nemotron_multilingual"])
def test_a_language_prompt_matches_nemo_and_transformers(model):
    assert_streams_match(model, model)


@pytest.mark.parametrize("right", [0, 1, 6, 13])
def test_the_trained_model_matches_nemo_at_each_latency(right):
    recognizer = load(latency_ms=80 * (right + 1))
    long, short = speak([Speaker(recognizer, SPEECH), Speaker(recognizer, AUDIO[5])], recognizer.runner.run)
    theirs = load_file(STREAMING.with_suffix(".safetensors"))[f"concatenated.encoder.70_{right}"].T
    assert relative_error(torch.cat(long.frames), theirs) < TOLERANCE
    assert_as_whole(recognizer, long, SPEECH)
    nemo = json.loads(STREAMING.with_suffix(".json").read_text())
    for speaker, recorded in (long, nemo["concatenated"]), (short, nemo["clips"][5]):
        assert speaker.ids == recorded["by_att_context"][f"70_{right}"]["token_ids"]


@pytest.mark.parametrize(("latency_ms", "decoder"), [(160, "ctc"), (560, "ctc"), (560, "auto")])
def test_streams_that_join_and_leave_get_their_own_tokens(latency_ms, decoder):
    recognizer = load(latency_ms=latency_ms, decoder=decoder)
    speakers = [Speaker(recognizer, audio, seed=seed) for seed, audio in enumerate(AUDIO[::-1])]
    speak(speakers, recognizer.runner.run, steps_apart=1120 // latency_ms)
    for speaker, audio in zip(speakers, AUDIO[::-1], strict=True):
        assert_as_whole(recognizer, speaker, audio)
    assert recognizer.runner.streams.chunk_encoder.slots < len(AUDIO)  # those of ended streams were reused


def test_a_stream_can_end_at_any_sample():
    recognizer = load(latency_ms=160)
    lengths = [160, 161, *range(3_700, 6_700, 159)]
    speakers = speak([Speaker(recognizer, AUDIO[0][:length]) for length in lengths], recognizer.runner.run)
    for speaker, length in zip(speakers, lengths, strict=True):
        assert_as_whole(recognizer, speaker, AUDIO[0][:length])
    assert (
        list(recognizer.transcribe_stream([])) == list(recognizer.transcribe_stream([AUDIO[0][:159]])) == []
    )


def test_languages_and_whole_clips_share_a_batch():
    recognizer, languages = load(MULTILINGUAL), ["de", "en", None]

    def beside_a_clip(steps):
        clip, *results = recognizer.runner.run([Transcribe(AUDIO[0], language="ja"), *steps])
        assert clip.transcript.text == recognizer.transcribe(AUDIO[:1], language="ja")[0].text
        return results

    speakers = speak([Speaker(recognizer, AUDIO[5], language) for language in languages], beside_a_clip)
    for speaker, language in zip(speakers, languages, strict=True):
        assert_as_whole(recognizer, speaker, AUDIO[5], language)
    assert len({tuple(speaker.ids) for speaker in speakers}) == 3


def test_the_languages_are_those_with_a_tag_in_the_vocabulary():
    recognizer = load(MULTILINGUAL)
    assert recognizer.languages == ("de", "en", "ja", "no")
    assert not recognizer.capabilities.language_bias
    with pytest.raises(InputError, match="does not know the language 'sw'"):
        recognizer.open_stream("sw")


def test_a_step_that_failed_half_way_with_garbage_can_run_again():
    recognizer = load()
    first, last = recognizer.runner.model.encoder.layers

    def fail(*_):
        raise RuntimeError("a fault")

    def fail_and_retry(steps):
        garbage = first.before_first.register_forward_hook(lambda _, inputs, output: output * torch.nan)
        with (
            garbage,
            last.after_last.register_forward_hook(fail),
            pytest.raises(RuntimeError, match="a fault"),
        ):
            recognizer.runner.run(steps)
        recognizer.runner.run(steps)  # as if its results had been lost
        return [recognizer.runner.run([step])[0] for step in steps]

    for speaker, audio in zip(
        speak([Speaker(recognizer, SPEECH), Speaker(recognizer, AUDIO[5])], fail_and_retry),
        [SPEECH, AUDIO[5]],
        strict=True,
    ):
        assert_as_whole(recognizer, speaker, audio)


def test_trying_the_last_step_at_a_pause_changes_nothing():
    recognizer = load(decoder="ctc")
    stream, words = recognizer.open_stream(), []
    for count in range(10_000, 130_000, 10_000):
        stream.feed(SPEECH[stream.samples : count])
        while step := stream.next_step():
            words += stream.accept(step, *recognizer.runner.run([step]))
        last_words = stream.last_words(*recognizer.runner.run([stream.last_step()]))
        assert tokens_of([*words, *last_words]) == tokens_of(recognizer.transcribe([SPEECH[:count]])[0].words)


def test_a_stream_that_left_infinities_does_not_harm_the_next_in_its_slot():
    recognizer = load(latency_ms=1120)
    stream = recognizer.open_stream()
    stream.feed(SPEECH * 1e30)  # `transcribe_stream` would refuse such samples
    while step := stream.next_step():
        stream.accept(step, *recognizer.runner.run([step]))
    del stream, step  # frees the slot
    assert join_words(recognizer.transcribe_stream(AUDIO[:1])) == clips()[0]["text"]


def test_steps_out_of_order_are_refused():
    recognizer = load()
    stream = recognizer.open_stream()
    stream.feed(SPEECH)
    step = stream.next_step()
    with pytest.raises(InputError, match="only one step of each stream"):
        recognizer.runner.run([step, step])
    recognizer.runner.run([step])
    with pytest.raises(InputError, match="in order"):
        recognizer.runner.run([replace(step, first_frame=14)])
    with pytest.raises(InputError, match="another latency"):
        load(latency_ms=160).runner.run([step])


def test_without_memory_for_another_stream_the_others_go_on(monkeypatch):
    recognizer = Recognizer.load(STREAMING, device="cpu", precision="fp32")
    speaker = Speaker(recognizer, AUDIO[5])
    take_step([speaker], recognizer.runner.run)

    def refuse(slots):
        raise MemoryError

    monkeypatch.setattr(recognizer.runner.streams.chunk_encoder, "resize", refuse)
    with pytest.raises(OutOfMemoryError, match="more than 1 streams"):
        list(recognizer.transcribe_stream(AUDIO[:1]))
    speak([speaker], recognizer.runner.run)
    assert_as_whole(recognizer, speaker, AUDIO[5])


def test_a_stream_outlives_a_reload_of_its_model(caplog):
    recognizer = Recognizer.load(STREAMING, device="cpu", precision="fp32", latency_ms=160)
    speaker = Speaker(recognizer, AUDIO[5])
    take_step([speaker], recognizer.runner.run)
    recognizer.reload()
    speak([speaker], recognizer.runner.run)
    assert len(torch.cat(speaker.frames)) == recognizer.runner.model.encoder.frames(len(AUDIO[5]))
    assert "goes on without its context" in caplog.text


@pytest.mark.parametrize("name", ["fastconformer_tdt", "conformer_multiblank"])
@pytest.mark.parametrize("chunk_frames", [1, 3])
@torch.inference_mode()
def test_a_skip_reaches_into_the_next_chunks(name, chunk_frames):
    model = checkpoints.find(NEMO / f"{name}.nemo").build()
    decoder, [frames] = decoder_for(model.head), encode(model.encoder, AUDIO[5:])
    [whole] = decoder.decode(frames[None], torch.tensor([len(frames)]))
    state, found = None, []
    for number, chunk in enumerate(frames.split(chunk_frames)):
        [(part, state)] = decode_chunks(decoder, chunk[None], [len(chunk)], [state])()
        found += [
            (id, number * chunk_frames + start) for id, start in zip(part.ids, part.starts, strict=True)
        ]
    assert found == list(zip(whole.ids, whole.starts, strict=True))


def test_words_wait_for_their_punctuation_and_lose_their_language_tags():
    tokens = ["▁Hal", "lo", "▁", ".", "▁", "<de-DE>", "▁我", "喜", "欢", "北", "京", "。"]
    vocabulary = Vocabulary(tokens, lambda _: []).with_language_tags()
    stream = Stream(load().runner.streams.layout, vocabulary, "rnnt", None)
    stream.feed(SPEECH)
    words = []
    for id in range(len(tokens)):
        words += stream.accept(stream.next_step(), StreamStepResult(Hypothesis([id], [0], [1], [0.0]), None))
    assert [word.word for word in words] == ["Hallo.", "我", "喜欢"]
    text = join_words([*words, *stream.last_words(None)])
    assert text == vocabulary.decode(range(len(tokens))) == "Hallo. 我喜欢北京。"


def test_a_latency_that_the_model_lacks_is_refused_with_its_own():
    assert load(latency_ms=None).capabilities.latency_ms == 1120
    with pytest.raises(CheckpointError, match="latency of 500 ms, only for 80, 160, 560, 1120"):
        load(latency_ms=500)


@pytest.mark.parametrize(
    "change",
    [
        {"preprocessor.normalize": "per_feature"},
        {"encoder.att_context_style": "regular"},
        {"encoder.conv_context_size": None},
        {"encoder.att_context_size": [-1, 13]},
    ],
)
def test_a_model_that_looks_ahead_or_far_back_does_not_stream(change, tmp_path, caplog):
    recognizer = load(edited(tmp_path, "fastconformer_streaming", change))
    assert not recognizer.capabilities.streaming
    assert "the latency does not apply" in caplog.text
    with pytest.raises(InputError, match="not trained for streaming"):
        recognizer.open_stream()


@pytest.mark.skipif(not native.choose()[0], reason="the native kernels are not built")
@pytest.mark.parametrize("latency_ms", [320, 1120])
def test_the_fused_layers_give_the_same_bits_as_their_kernels_in_any_batch(latency_ms):
    model = checkpoints.find(MULTILINGUAL).build(latency_ms=latency_ms)
    placement = Placement(int8=True, native=Library(build.library_path(native.choose()[0].name)))
    to_backend(model, placement)
    recognizer = Recognizer("fused", Runner(model, placement, load().report))
    waveforms = [SPEECH[:130_000], AUDIO[3], AUDIO[0]]
    alone = [speak([Speaker(recognizer, each)], recognizer.runner.run)[0] for each in waveforms]
    fusion.fuse(model)
    assert model.encoder.chunk_layers.fused
    together = speak([Speaker(recognizer, each) for each in waveforms], recognizer.runner.run, steps_apart=1)
    for one, other in zip(alone, together, strict=True):
        assert torch.equal(torch.cat(one.frames), torch.cat(other.frames))
