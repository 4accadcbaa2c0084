"""Training a low-rank update, and loading it as a model."""

import shutil

import pytest
import torch
from safetensors import safe_open
from safetensors.torch import load_file, save_file

from portavox_models import CheckpointError, Recognizer, checkpoints
from portavox_models.checkpoints.low_rank import FILE_NAME
from portavox_models.losses.ctc import ctc_loss
from portavox_models.training import replay
from portavox_models.training.adaptation import BottomLayers, LabelledClip, check_adaptable
from support import NEMO, clips
from support.adapting import adaptation_for, faster
from support.parity import FAMILIES, load

PLAIN = {"device": "cpu", "precision": "fp32"}
TDT = NEMO / "fastconformer_tdt.nemo"


def trained(family, folder):
    """Take some steps on the top layer, and save the update as `folder / "adapted"`."""
    adaptation, examples = adaptation_for(*FAMILIES[family], load(family, **PLAIN), folder, 1)
    trainer, batch = adaptation.trainer(validate=float), adaptation.batches_of(0)[0]
    losses = [trainer.step(batch) for _ in range(4)]
    adaptation.save(folder / "adapted")
    return adaptation, examples, losses


@pytest.mark.parametrize("family", ["conformer_multiblank", "fastconformer_streaming", "hybrid_ctc"])
def test_the_loss_falls_and_the_merged_model_is_the_one_that_was_trained(family, tmp_path):
    adaptation, examples, losses = trained(family, tmp_path)
    assert losses[-1] < losses[0]
    audio = torch.from_numpy(faster(clips()[0]["audio"]))
    with torch.no_grad():
        expected = adaptation._top.encode([examples[0].load()])
        merged, base = (
            checkpoints.find(model).build().encoder(audio[None], [len(audio)])
            for model in (tmp_path / "adapted", FAMILIES[family][0])
        )
    assert (merged - expected).norm() < 0.2 * (base - expected).norm()


@pytest.fixture(scope="module")
def original(tmp_path_factory):
    folder = tmp_path_factory.mktemp("adapted")
    trained("fastconformer_tdt", folder)
    return folder / "adapted"


@pytest.fixture
def adapted(original, tmp_path):
    return shutil.copytree(original, tmp_path / "adapted")


def rewrite(folder, tensors=(), **metadata):
    with safe_open(folder / FILE_NAME, "pt") as file:
        metadata = file.metadata() | metadata
    stored = {name: tensor.clone() for name, tensor in load_file(folder / FILE_NAME).items()}
    save_file(stored | dict(tensors), folder / FILE_NAME, metadata)


def test_the_file_keeps_its_format(adapted):
    with safe_open(adapted / FILE_NAME, "pt") as file:
        metadata, names = file.metadata(), set(file.keys())
    assert metadata == {
        "format": "1",
        "base": str(TDT),
        "base_digest": "bdf00bbcf479b1a647af7a1217833ddae5c35557cfcf08a97275e659b3bb8073",
        "decoder": "transducer",
    }
    layers = [f"feed_forward{i}.linear{j}" for i in "12" for j in "12"]
    layers += ["self_attn.linear_qkv", "self_attn.linear_out"]
    assert names == {f"encoder.layers.1.{layer}.{factor}" for layer in layers for factor in ("down", "up")}


def test_the_advice_for_a_moved_base_can_be_pasted_into_a_shell(adapted):
    rewrite(adapted, base="/gone/model.nemo")
    with pytest.raises(CheckpointError, match=r"ln -sfn PATH '.*/my calls/base'"):
        checkpoints.find(adapted.rename(adapted.with_name("my calls")))


def test_a_base_that_moved_is_found_through_a_link_in_any_layout(adapted):
    rewrite(adapted, base="/gone/model.nemo")
    with pytest.raises(CheckpointError, match=r"needs the model /gone/model.nemo.*ln -sfn PATH"):
        checkpoints.find(adapted)
    (adapted / "base").symlink_to(NEMO / "fastconformer_tdt_hf")
    assert Recognizer.load(adapted, **PLAIN).name == "adapted"


@pytest.mark.parametrize("other", ["fastconformer_rnnt.nemo", "jasper.nemo"])
def test_another_base_is_refused(adapted, other):
    (adapted / "base").symlink_to(NEMO / other)
    with pytest.raises(CheckpointError, match=r"adapted from .*fastconformer_tdt.nemo, but .* other weights"):
        checkpoints.find(adapted).build()


def test_a_bad_update_is_refused(adapted):
    with pytest.raises(CheckpointError, match="adapted for the transducer head"):
        checkpoints.find(adapted).build("ctc")
    with pytest.raises(CheckpointError, match="adapted already"):
        check_adaptable(checkpoints.find(adapted), "auto")
    rewrite(adapted, {"encoder.layers.9.other.down": torch.zeros(1)})
    with pytest.raises(CheckpointError, match=r"layers\.9\.other"):
        checkpoints.find(adapted).build()
    rewrite(adapted, base=str(adapted))
    with pytest.raises(CheckpointError, match="is an adapted one"):
        checkpoints.find(adapted)
    rewrite(adapted, format="2")
    with pytest.raises(CheckpointError, match="has format '2'"):
        checkpoints.find(adapted)
    (adapted / FILE_NAME).write_text("cut short")
    with pytest.raises(CheckpointError, match="damaged"):
        checkpoints.find(adapted)


def test_the_update_is_part_of_the_models_identity(adapted):
    base, found = checkpoints.find(TDT), checkpoints.find(adapted)
    assert found.fingerprint != base.fingerprint
    assert found.content_digest != base.content_digest


def test_a_models_source_finds_it_after_the_working_directory_is_gone(adapted, tmp_path, monkeypatch):
    (tmp_path / "base.nemo").symlink_to(TDT)
    (tmp_path / "scratch").mkdir()
    monkeypatch.chdir(tmp_path / "scratch")
    sources = [checkpoints.find(model).source for model in ("../base.nemo", "../adapted")]
    monkeypatch.chdir(tmp_path)
    (tmp_path / "scratch").rmdir()
    assert [checkpoints.find(source).name for source in sources] == ["base", "adapted"]


def test_a_clip_with_more_tokens_than_a_ctc_head_has_frames_gives_no_example(tmp_path):
    bottom = BottomLayers(load("hybrid_ctc", **PLAIN).runner.model, None, tmp_path)
    assert bottom.example(LabelledClip("short", clips()[5]["text"], clips()[5]["audio"][:3000].copy)) is None


@pytest.mark.parametrize("labels", [[1, 1, 2], [3], []])
def test_the_ctc_loss_and_its_gradient_are_pytorchs(labels):
    logits = torch.randn(7, 5, generator=torch.Generator().manual_seed(0), requires_grad=True)
    targets = torch.tensor(labels, dtype=torch.long)
    found = ctc_loss(logits.log_softmax(1), targets, blank=4)
    expected = torch.nn.functional.ctc_loss(logits.log_softmax(1), targets, (7,), (len(labels),), 4, "sum")
    torch.testing.assert_close(found, expected)
    torch.testing.assert_close(*(torch.autograd.grad(loss, logits) for loss in (found, expected)))


def test_the_replay_speech_is_whole():
    waveforms = replay.waveforms()
    assert len(waveforms) == 100
    assert all(len(waveform) > 16_000 and waveform.std() > 0.01 for waveform in waveforms)
