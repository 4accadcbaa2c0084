"""Compares a model with the outputs of NeMo or transformers, recorded by the tools in tests/peers/tools."""

import json

import torch
from safetensors.torch import load_file

from portavox_models import Recognizer
from portavox_models.checkpoints import find
from support import NEMO, read_audio

TOLERANCE = 1e-4


def relative_error(ours, theirs):
    assert ours.shape == theirs.shape
    return float((ours - theirs).norm() / theirs.norm())


@torch.inference_mode()
def encode(encoder, waveforms):
    """Encode the waveforms as one padded batch, and return each clip's frames without the padding."""
    audio = torch.nn.utils.rnn.pad_sequence([torch.from_numpy(each) for each in waveforms], batch_first=True)
    samples = [len(each) for each in waveforms]
    return [row[: encoder.frames(n)] for row, n in zip(encoder(audio, samples), samples, strict=True)]


def assert_matches(model, record, decoder="auto"):
    """Assert that the model matches the recorded outputs, and return the largest encoder error.

    `record` is the path of the two recorded files, without a suffix.
    """
    results = json.loads(record.with_name(record.name + ".json").read_text())
    frames = load_file(record.with_name(record.name + ".safetensors"))
    waveforms = [read_audio(NEMO / "clips" / result["file"]) for result in results]
    recognizer = Recognizer.load(model, device="cpu", precision="fp32", decoder=decoder)
    errors = [
        relative_error(ours, frames[result["file"]])
        for encoder in (
            find(model).build(decoder).encoder,
            recognizer.runner.model.encoder,
        )
        for ours, result in zip(encode(encoder, waveforms), results, strict=True)
    ]
    assert max(errors) < TOLERANCE
    for transcript, result in zip(recognizer.transcribe(waveforms), results, strict=True):
        if "text" in result:
            assert transcript.text == result["text"].strip()
        else:
            assert transcript.text == recognizer.runner.model.vocabulary.decode(result["ids"])
    assert any(result.get("text") or result.get("ids") for result in results), "the reference has no text"
    return max(errors)
