"""Tests CAM++ with its published weights: how they are fetched, and the embeddings that it computes."""

import os

import numpy as np
import pytest
import torch

from portavox_models import Recognizer
from portavox_models.checkpoints import speaker_model as source
from portavox_models.errors import CheckpointError, SpeakerModelError
from portavox_models.speaker_embedding import packing
from portavox_models.tasks import Embed, Transcribe
from support import clips
from support.hub import local_hub
from support.server import TINY
from support.speaker_model import speaker_model

CLIPS = clips()
SPEECH = CLIPS[5]["audio"]
# Every 24th value for the first 3 s, from 3D-Speaker's network on kaldi-native-fbank's features.
REFERENCE = [0.04234, 0.00766, -0.01344, 0.00547, -0.07626, -0.10581, -0.04519, 0.10585]


def embed(*segments, audio=SPEECH):
    return Embed(audio, segments)


@pytest.fixture(scope="module")
def recognizer():
    return Recognizer.load(TINY, precision="fp32", speaker_model=speaker_model())


def test_an_embedding_equals_the_reference_implementations(recognizer):
    [result] = recognizer.runner.run([embed((0, 3))])
    assert result.embeddings[0][0, ::24] == pytest.approx(REFERENCE, abs=5e-5)
    assert [(each.operation, each.passed) for each in recognizer.report.later_checks] == [
        ("speaker_model", True)
    ]


def test_an_embedding_does_not_depend_on_its_batch(recognizer):
    tasks = [
        embed((0.2, 0.5, 0.9), (0.9, 2.4)),
        Transcribe(SPEECH),
        embed((1, 1), (3.1, 3.1, 9), audio=SPEECH * 100),
    ]
    first, words, odd = recognizer.runner.run(tasks)
    [alone] = recognizer.runner.run([embed((0.9, 2.4))])
    assert [each.shape for each in first.embeddings] == [(3, 192), (2, 192)]
    assert first.embeddings[1] == pytest.approx(alone.embeddings[0], abs=1e-5)
    assert words.transcript.text == CLIPS[5]["written"]
    assert np.linalg.norm(np.concatenate(odd.embeddings), axis=1) == pytest.approx(1, abs=1e-5)


@pytest.mark.parametrize(
    ("write", "cause"),
    [
        (lambda path: None, "No such file"),
        (lambda path: path.mkdir(), "directory"),
        (lambda path: path.write_text("<html>Sign in</html>"), "weights"),
        (lambda path: path.write_bytes(speaker_model().read_bytes()[:1_000_000]), "weights"),
        (lambda path: torch.save({"other": torch.ones(1)}, path), "lacks the weight"),
    ],
)
def test_a_bad_file_is_explained(tmp_path, write, cause):
    write(tmp_path / "model.pt")
    embedder = Recognizer.load(TINY, precision="fp32", speaker_model=tmp_path / "model.pt").speaker_embedder
    with pytest.raises(SpeakerModelError, match=f"--speaker-model.*{cause}"):
        embedder.read()


def test_the_download_is_checked_and_kept(tmp_path, monkeypatch):
    with local_hub() as hub:
        monkeypatch.setenv("MODELSCOPE_ENDPOINT", hub.url)
        weights, files = speaker_model().read_bytes(), {source.FILE: b"<html>a proxy's page</html>"}
        monkeypatch.setenv("PORTAVOX_CACHE_DIR", str(tmp_path))
        with pytest.raises(CheckpointError, match="answered 401"):
            source.read(None)
        hub.repositories = {source.REPOSITORY: {}, f"{source.REPOSITORY}@{source.REVISION}": files}
        with pytest.raises(CheckpointError, match="damaged"):
            source.read(None)
        files[source.FILE] = weights
        assert "head.conv1.weight" in source.read(None)
        assert "head.conv1.weight" in source.read(None)
        assert hub.downloads() == [source.FILE] * 2
        os.truncate(tmp_path / "speakers-v1" / source.FILE, 1_000_000)
        assert "head.conv1.weight" in source.read(None)
    assert not any("Authorization" in headers for *_, headers in hub.requests)


def test_rows_on_a_cpu_have_few_lengths():
    random = np.random.default_rng(0)
    waveform = np.zeros(48_000, np.float32)
    lengths = set()
    for count in range(1, 30):
        segments = [packing.Segment.cut(waveform, (0, seconds)) for seconds in random.uniform(0.1, 3, count)]
        for row in packing.group_into_rows(segments, fixed_shapes=False):
            lengths.add(len(packing.network_input(row, fixed_shapes=False).audio))
    assert len(lengths) <= 3
