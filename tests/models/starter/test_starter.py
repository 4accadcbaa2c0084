"""The starter on real speech. `portavox evaluate` gives the figures for the whole test set."""

import json

import pytest
import torch
from torch.optim.lr_scheduler import ConstantLR

from portavox_models import Recognizer, checkpoints
from portavox_models.checkpoints import starter_head
from portavox_models.starter import sample
from portavox_models.starter.corpus import load_clips
from portavox_models.starter.train import TrainableHead
from portavox_models.training.loop import Trainer
from support import read_audio, short_clips


@pytest.fixture(scope="module")
def starter():
    return Recognizer.load("starter", device="cpu", precision="fp32")


def test_the_sample_is_transcribed_through_a_small_transducer_head(starter):
    assert starter.loss_type == "rnnt"
    assert starter_head.WEIGHTS.stat().st_size < 5_000_000
    assert (
        starter.transcribe([sample.waveform()])[0].text == sample.PATH.with_suffix(".txt").read_text().strip()
    )


def test_a_clip_does_not_depend_on_its_batch_mates(starter, shared):
    waveforms = short_clips(shared)[1][:4]
    for waveform, batched in zip(waveforms, starter.transcribe(waveforms), strict=True):
        (alone,) = starter.transcribe([waveform])
        assert [(token.id, token.start) for token in alone.tokens] == [
            (token.id, token.start) for token in batched.tokens
        ]


def test_a_keyword_corrects_a_name_through_the_transducer(starter, shared):
    waveform = read_audio(shared / "speech/dev/1272-135031-0019.mp3")
    plain, boosted = (starter.transcribe([waveform], keywords)[0].text for keywords in ([], ["Betsy"]))
    assert "Betsy" in boosted.split()
    assert "betsy" not in plain.split()


def test_the_recipe_learns_and_its_weights_load_as_the_same_function(tmp_path):
    model = checkpoints.find("starter").build("ctc")
    manifest = tmp_path / "one.jsonl"
    text = sample.PATH.with_suffix(".txt").read_text().strip()
    manifest.write_text(json.dumps({"audio_filepath": str(sample.PATH), "text": text}))
    (tmp_path / "sample.safetensors").write_text("a stale cache is rebuilt")
    clips = load_clips(manifest, model, tmp_path)

    torch.manual_seed(0)
    head = TrainableHead(model)
    trainer = Trainer(ConstantLR(torch.optim.Adam(head.parameters(), 3e-3), 1), head.loss, validate=float)
    losses = [trainer.step(clips) for _ in range(30)]
    assert losses[-1] < losses[0] / 2

    loaded, tokens = head.export(tmp_path / "head.safetensors"), clips[0].tokens[None, :20]
    with torch.no_grad():
        log_probs = clips[0].log_probs[None]
        expected = head.join(head.adapter(log_probs)[0, :, None], head.predict_all(tokens))
        found = loaded.join(loaded.project(log_probs)[0, :, None], loaded.predict_all(tokens))
    torch.testing.assert_close(found.log_softmax(2), expected.log_softmax(2), atol=1e-3, rtol=1e-4)
