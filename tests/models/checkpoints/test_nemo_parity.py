"""Every fixture, through `Recognizer`, against what NeMo gave for each clip alone."""

import json
from functools import cache

import numpy as np
import pytest
from safetensors.torch import load_file

from portavox_models import Recognizer
from portavox_models.checkpoints import find
from support import NEMO, clips
from support.archives import edited
from support.references import TOLERANCE, encode, relative_error

CTC_ONLY = ["jasper.nemo", "quartznet.nemo"]
HYBRIDS = ["fastconformer_hybrid.nemo", "fastconformer_streaming.nemo"]
TRANSDUCERS = [
    "conformer_rnnt.nemo",
    "conformer_multiblank.nemo",
    "fastconformer_rnnt.nemo",
    "fastconformer_tdt.nemo",
    "fastconformer_tdt_hf",
    *HYBRIDS,
]
HEADS = [(name, "auto") for name in CTC_ONLY + TRANSDUCERS] + [(name, "ctc") for name in HYBRIDS]
AUDIO = [clip["audio"] for clip in clips()]


@cache
def load(name, decoder="auto"):
    return Recognizer.load(NEMO / name, device="cpu", precision="fp32", decoder=decoder)


def stem(name):
    return name.removesuffix(".nemo").removesuffix("_hf")


def nemo(name):
    return json.loads((NEMO / f"{stem(name)}.json").read_text())


def expected(name, decoder):
    return [clip["ctc"] if decoder == "ctc" else clip for clip in nemo(name)["clips"]]


def assert_same(recognizer, transcript, result, audio):
    assert transcript.text == result["text"].strip()
    assert [token.id for token in transcript.tokens] == result["token_ids"]
    step = recognizer.runner.model.encoder.frame_seconds
    for token, frame in zip(transcript.tokens, result["token_frames"], strict=True):
        # As in NeMo, TDT's punctuation is timed at the end of the token before it.
        if not (recognizer.loss_type == "tdt" and token.text in (",", ".", "?", "!", "'")):
            assert token.start == pytest.approx(min(frame * step, len(audio) / 16000))


@pytest.mark.parametrize(("name", "decoder"), HEADS)
@pytest.mark.parametrize("batches", ["0 1 2 3 4 5", "012345", "50 314 2525"], ids=["alone", "all", "mixed"])
def test_text_ids_and_frames(name, decoder, batches):
    recognizer, results = load(name, decoder), expected(name, decoder)
    for batch in batches.split():
        indices = [int(digit) for digit in batch]
        for index, transcript in zip(
            indices, recognizer.transcribe([AUDIO[i] for i in indices]), strict=True
        ):
            assert_same(recognizer, transcript, results[index], AUDIO[index])


@pytest.mark.parametrize("name", CTC_ONLY + TRANSDUCERS)
def test_unfamiliar_input(name):
    [transcript] = load(name).transcribe([np.concatenate(AUDIO)])
    assert_same(load(name), transcript, nemo(name)["concatenated"], np.concatenate(AUDIO))


@pytest.mark.parametrize("name", TRANSDUCERS)
def test_word_times(name):
    for audio, transcript, result in zip(
        AUDIO, load(name).transcribe(AUDIO), nemo(name)["clips"], strict=True
    ):
        assert [word.word for word in transcript.words] == [word["word"] for word in result["words"]]
        times = [min(word[edge], len(audio) / 16000) for word in result["words"] for edge in ("start", "end")]
        assert [time for word in transcript.words for time in (word.start, word.end)] == pytest.approx(times)


@pytest.mark.parametrize("name", CTC_ONLY)
def test_ctc_words_start_when_nemos_do(name):
    for transcript, result in zip(load(name).transcribe(AUDIO), nemo(name)["clips"], strict=True):
        assert [word.word for word in transcript.words] == result["text"].split()
        letters = zip(" " + result["text"], result["text"], result["token_frames"], strict=False)
        starts = [frame * 0.02 for before, letter, frame in letters if before == " " != letter]
        assert [word.start for word in transcript.words] == pytest.approx(starts)


@pytest.mark.parametrize("name", CTC_ONLY + TRANSDUCERS)
def test_encoder_output(name):
    theirs, results = load_file(NEMO / f"{stem(name)}.safetensors"), nemo(name)["clips"]
    encoder = load(name).runner.model.encoder
    together = encode(encoder, AUDIO)
    assert [len(frames) for frames in together] == [result["encoder_length"] for result in results]
    for index in (1, 3):
        reference = theirs[f"clip{index + 1}.encoder"].T[: results[index]["encoder_length"]]
        for ours in (together[index], *encode(encoder, [AUDIO[index]])):
            assert relative_error(ours, reference) < TOLERANCE


@pytest.mark.parametrize(("name", "decoder"), HEADS)
def test_bf16_gives_the_same_text(name, decoder):
    recognizer = Recognizer.load(NEMO / name, device="cpu", precision="bf16", decoder=decoder)
    assert recognizer.report.precision == "bf16"
    texts = [result["text"] for result in expected(name, decoder)]
    assert [transcript.text for transcript in recognizer.transcribe(AUDIO)] == texts


@pytest.mark.parametrize("name", ["fastconformer_tdt", "fastconformer_rnnt", "fastconformer_hybrid"])
def test_the_configs_max_symbols_is_obeyed(name, tmp_path):
    path = edited(tmp_path, name, {"decoding.greedy.max_symbols": 2})
    recognizer = Recognizer.load(path, device="cpu", precision="fp32")
    for audio, transcript, result in zip(
        AUDIO, recognizer.transcribe(AUDIO), nemo(name)["clips"], strict=True
    ):
        assert_same(recognizer, transcript, result["max_symbols_2"]["greedy_batch"], audio)


@pytest.mark.parametrize("right", [0, 1, 6, 13])
def test_the_first_attention_context_is_used(right, tmp_path):
    name = "fastconformer_streaming"
    path = edited(tmp_path, name, {"encoder.att_context_size": [[70, right], [70, 13]]})
    [ours] = encode(find(path).build().encoder, [np.concatenate(AUDIO)])
    theirs = load_file(NEMO / f"{name}.safetensors")[f"concatenated.encoder.70_{right}"].T
    assert relative_error(ours, theirs) < TOLERANCE
