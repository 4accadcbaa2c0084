"""`Recognizer.score` on every model family."""

import functools
import itertools
import json
import math

import numpy as np
import pytest
import torch

from portavox_models import InputError, Recognizer, checkpoints
from portavox_models.scoring import forced_alignment, scorer
from support import NEMO, clips
from support.lattices import cost_of, transducer_paths

CLIPS = clips()
MODELS = [(path.stem, "auto") for path in sorted(NEMO.glob("*.nemo"))]
MODELS += [("fastconformer_hybrid", "ctc"), ("fastconformer_streaming", "ctc")]
ONE_OF_EACH = ["jasper", "conformer_rnnt", "conformer_multiblank", "fastconformer_tdt"]


@functools.cache
def load(name, decoder="auto", precision="fp32"):
    return Recognizer.load(NEMO / f"{name}.nemo", device="cpu", precision=precision, decoder=decoder)


@pytest.mark.parametrize(("name", "decoder"), MODELS)
def test_losses_are_nemos(name, decoder):
    recorded = json.loads((NEMO / f"{name}.json").read_text())["clips"]
    for clip, record in zip(CLIPS, recorded, strict=True):
        cases = (record["ctc"] if decoder == "ctc" else record)["loss"].values()
        candidates = load(name, decoder).score(clip["audio"], [case["text"] for case in cases])
        for candidate, case in zip(candidates, cases, strict=True):
            nll = float(case["nll"])
            assert candidate.loss == (pytest.approx(nll, rel=1e-3, abs=1e-3) if nll < math.inf else None)
            if candidate.loss is not None:
                assert candidate.loss_per_token == pytest.approx(candidate.loss / len(case["token_ids"]))
                assert [word.word for word in candidate.words] == case["text"].split()


@pytest.mark.parametrize("name", ["conformer_rnnt", "conformer_multiblank", "fastconformer_tdt"])
@torch.inference_mode()
def test_times_and_confidence_are_those_of_the_likeliest_path(name):
    model = checkpoints.find(NEMO / f"{name}.nemo").build("auto")
    head, audio = model.head, CLIPS[0]["audio"]
    encoded = model.encoder(torch.from_numpy(audio)[None], [len(audio)])[:, 2:6]
    ids = model.vocabulary.encode("it bee")
    logits = head.join(head.project(encoded)[0, :, None], head.predict_all(torch.tensor([ids]))[0])
    paths = transducer_paths(logits, ids, head.blank, head.durations, head.big_blanks)
    frames = max(paths)[1]

    [candidate] = scorer.score_candidates(model, encoded[0], ["it bee"])
    tokens = [token for word in candidate.words for token in word.tokens]
    assert candidate.loss == pytest.approx(cost_of(paths).item(), rel=1e-4)
    assert [token.start for token in tokens] == pytest.approx(
        [t * model.encoder.frame_seconds for t in frames]
    )
    expected = logits[..., : head.labels].log_softmax(2)[frames, range(len(ids)), ids]
    assert [token.logprob for token in tokens] == pytest.approx(expected.tolist(), abs=1e-4)


@pytest.mark.parametrize("name", ["jasper", "quartznet"])
def test_a_ctc_transcript_aligns_where_it_was_recognised(name):
    [transcript] = load(name).transcribe([CLIPS[2]["audio"]])
    [candidate] = load(name).score(CLIPS[2]["audio"], [transcript.text])
    assert candidate.words == transcript.words


@pytest.mark.parametrize("precision", ["fp32", "bf16"])
@pytest.mark.parametrize("name", ONE_OF_EACH)
def test_candidates_keep_their_order_and_share_one_posterior(name, precision):
    audio = CLIPS[1]["audio"]
    texts = [CLIPS[0]["written"], CLIPS[1]["written"], "", CLIPS[1]["written"].replace("'", "’")]
    wrong, true, empty, curly = candidates = load(name, precision=precision).score(audio, texts)
    assert [candidate.text for candidate in candidates] == texts
    assert [candidate.posterior for candidate in candidates] == pytest.approx([0, 0.5, 0, 0.5], abs=1e-2)
    assert true.loss == curly.loss < 1 < min(wrong.loss, empty.loss)
    assert empty.words == ()
    for candidate in (wrong, true):
        times = [time for word in candidate.words for time in (word.start, word.end)]
        assert 0 <= min(times) <= max(times) <= len(audio) / 16_000
        assert all(a.start <= b.start for a, b in itertools.pairwise(candidate.words))
    assert min(word.confidence for word in wrong.words) < 0.01 < min(word.confidence for word in true.words)


@pytest.mark.parametrize("name", ONE_OF_EACH)
def test_slices_and_groups_change_nothing(name, monkeypatch):
    texts = [clip["text"] for clip in CLIPS[:3]]
    together = load(name).score(CLIPS[2]["audio"], texts)
    monkeypatch.setattr(forced_alignment, "MAX_CPU_SLICE_ACTIVATIONS", 1)
    monkeypatch.setattr(forced_alignment, "MAX_GROUP_NODES", 1)
    for one, other in zip(load(name).score(CLIPS[2]["audio"], texts), together, strict=True):
        assert one.loss == pytest.approx(other.loss, rel=1e-4, abs=1e-4)
        assert [word.start for word in one.words] == [word.start for word in other.words]


def test_the_encoder_runs_once_and_the_joint_in_slices():
    recognizer, encodings, joints = load("fastconformer_tdt"), [], []
    model = recognizer.runner.model
    with (
        model.encoder.register_forward_hook(lambda _, __, output: encodings.append(output.shape)),
        model.head.output.register_forward_hook(lambda _, __, output: joints.append(output.numel())),
    ):
        audio = np.concatenate([clip["audio"] for clip in CLIPS] * 3)
        recognizer.score(audio, [" ".join(clip["text"] for clip in CLIPS * 3), "hello"])
    assert len(encodings) == 1
    assert max(joints) <= forced_alignment.MAX_CPU_SLICE_ACTIVATIONS < sum(joints) / 4


def test_one_frame_of_a_long_text_is_sliced_too(monkeypatch):
    monkeypatch.setattr(forced_alignment, "MAX_CPU_SLICE_ACTIVATIONS", 5000)
    recognizer, joints = load("fastconformer_tdt"), []
    with recognizer.runner.model.head.output.register_forward_hook(lambda *a: joints.append(a[-1].numel())):
        recognizer.score(CLIPS[0]["audio"][:3200], ["a b " * 150])
    assert 0 < max(joints) <= 5000


def test_text_too_long_for_the_frames_has_no_loss():
    long, short = load("jasper").score(CLIPS[0]["audio"], ["hello " * 30, "hello"])
    assert (long.loss, long.loss_per_token, long.posterior, long.words) == (None, None, 0, ())
    assert short.posterior == 1


@pytest.mark.parametrize("name", ONE_OF_EACH)
def test_no_audio_can_only_say_nothing(name):
    nothing = np.zeros(0, np.float32)
    assert [(c.loss, c.posterior) for c in load(name).score(nothing, ["hello", ""])] == [(None, 0), (0, 1)]
    assert load(name).score(nothing, ["hello"])[0].posterior == 0


@pytest.mark.parametrize(
    ("seconds", "texts", "message"),
    [
        (1, [], "at least one text"),
        (121, ["a"], "at most 120 seconds"),
        (1, ["a"] * 65, "at most 64 candidates"),
        (1, ["a" * 4001], "at most 4000 characters in one"),
        (1, ["a" * 4000] * 5, "at most 16000 characters in all"),
        (1, ["hello", "room 7"], "cannot spell '7'"),
    ],
)
def test_refusals(seconds, texts, message):
    with pytest.raises(InputError, match=message):
        load("jasper").score(np.zeros(seconds * 16_000, np.float32), texts)
