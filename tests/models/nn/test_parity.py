"""Compares features and encoder outputs with NeMo's, on every path that a batch can take."""

import json
import os
import subprocess
import sys

import pytest
import torch
from safetensors.torch import load_file
from torch.nn.utils.rnn import pad_sequence

import support
from portavox_models import checkpoints
from portavox_models.accelerator.placement import Placement
from portavox_models.kernels.registry import to_backend
from portavox_models.nn.features import mel_filters
from support.references import relative_error

NAMES = sorted(path.stem for path in support.NEMO.glob("*.nemo"))
CLIPS = [torch.from_numpy(clip["audio"]) for clip in support.clips()]
RECORDED = {"clip2": 1, "clip4": 3}


def load(name, placement=None):
    encoder = checkpoints.find(support.NEMO / f"{name}.nemo").build("auto").encoder
    if placement:
        to_backend(encoder, placement)
    return encoder


def encode(encoder, clips, spare=0):
    audio = torch.nn.functional.pad(pad_sequence(clips, batch_first=True), (0, spare))
    with torch.inference_mode(), encoder.placement.autocast():
        out = encoder(audio, [len(clip) for clip in clips])
    assert out.shape == (len(clips), encoder.frames(audio.shape[1]), encoder.dim)
    assert out.isfinite().all()
    return [frames[: encoder.frames(len(clip))].float() for frames, clip in zip(out, clips, strict=True)]


def error(found, expected):
    assert found.shape == expected.shape
    return (found - expected).abs().max() / expected.abs().max()


def recorded(name, what):
    """Return NeMo's `features` or `encoder` output by clip index, as [frames, n] without its padding."""
    tensors = load_file(support.NEMO / f"{name}.safetensors")
    clips = json.loads((support.NEMO / f"{name}.json").read_text())["clips"]
    length = "feature_length" if what == "features" else "encoder_length"
    return {index: tensors[f"{clip}.{what}"].T[: clips[index][length]] for clip, index in RECORDED.items()}


def feature_errors(name, measure):
    features = load(name).features(pad_sequence(CLIPS, batch_first=True), torch.tensor(list(map(len, CLIPS))))
    for index, expected in recorded(name, "features").items():
        assert not features[index, len(expected) :].any()
        yield float(measure(features[index, : len(expected)], expected))


@pytest.mark.parametrize("name", NAMES)
def test_features_match_nemo(name):
    assert max(feature_errors(name, relative_error)) < 1e-4


@pytest.mark.skipif(
    not torch.backends.mkl.is_available(), reason="needs the FFT that NeMo's figures came from"
)
def test_every_single_feature_matches_nemo_given_the_same_fft():
    """The log magnifies an FFT's rounding in empty bands: NeMo's own figures are up to 1.6e-4 from exact.

    They come from MKL's generic FFT, which an Intel CPU uses only if told so before MKL loads.
    """
    env = os.environ | {"MKL_CBWR": "COMPATIBLE", "PYTHONPATH": os.pathsep.join(sys.path)}
    assert float(subprocess.check_output([sys.executable, __file__], env=env)) < 1e-5


@pytest.mark.parametrize("name", NAMES)
@pytest.mark.parametrize(
    "placement",
    [None, Placement(), Placement(fixed_shapes=True), Placement(convolution="spectral")],
    ids=["reference", "packed", "padded", "spectral"],
)
def test_encoder_matches_nemo_alone_and_in_a_batch(name, placement):
    encoder = load(name, placement)
    batch = encode(encoder, CLIPS, spare=1234)
    for index, expected in recorded(name, "encoder").items():
        assert error(batch[index], expected) < 1e-4
        assert error(encode(encoder, [CLIPS[index]])[0], expected) < 1e-4


@pytest.mark.parametrize("name", ["jasper", "quartznet", "conformer_rnnt", "fastconformer_streaming"])
@pytest.mark.parametrize("fixed_shapes", [False, True])
def test_the_shortest_clips_give_the_same_frames_beside_a_long_one(name, fixed_shapes):
    encoder = load(name, Placement(fixed_shapes=fixed_shapes, convolution="spectral"))
    assert encoder.frames(159) == 0
    clips = [CLIPS[0][8000 : 8000 + size] for size in (160, 500, 1439, 1440)]
    for clip, found in zip(clips, encode(encoder, [*clips, CLIPS[5]]), strict=False):
        assert error(found, encode(load(name), [clip])[0]) < 1e-3


@pytest.mark.parametrize("name", ["jasper", "quartznet", "fastconformer_tdt"])
@pytest.mark.parametrize("fixed_shapes", [False, True])
@pytest.mark.parametrize("int8", [False, True])
def test_no_rounding_reaches_a_clip_from_its_neighbours(name, fixed_shapes, int8):
    placement = Placement(precision="bf16", int8=int8, convolution="spectral", fixed_shapes=fixed_shapes)
    encoder = load(name, placement)
    loud = [torch.randn_like(clip) * 100 for clip in CLIPS]
    among_speech, among_noise = encode(encoder, CLIPS[:3]), encode(encoder, [loud[0], CLIPS[1], loud[2]])
    assert torch.equal(among_speech[1], among_noise[1])


@pytest.mark.parametrize("name", ["jasper", "conformer_rnnt", "fastconformer_tdt"])
def test_computed_filters_are_the_stored_ones(name):
    stored = load(name).features.spectrum.filters.T
    assert error(mel_filters(len(stored), 512), stored) < 1e-6


if __name__ == "__main__":
    print(max(worst for name in NAMES for worst in feature_errors(name, error)))
