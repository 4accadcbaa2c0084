"""Tests that tasks of every type share a batch, and that each type runs only its own code."""

import sys
from pathlib import Path

import numpy as np
import pytest

import portavox_models
from portavox_models import Recognizer
from portavox_models.tasks import Embed, Score, Transcribe
from support import NEMO, clips

CLIPS = clips()
PACKAGE = f"{Path(portavox_models.__file__).parent}/"
FEATURES = ("keywords/", "scoring/", "speaker_embedding/", "decoding/boosting", "decoding/entropy")


@pytest.fixture(scope="module", params=["jasper", "fastconformer_tdt"])
def recognizer(request):
    return Recognizer.load(NEMO / f"{request.param}.nemo", device="cpu", precision="fp32")


def features_entered(runner, tasks):
    """Run a batch, and return those of FEATURES in which any function was called."""
    files = set()
    sys.setprofile(lambda frame, event, _: files.add(frame.f_code.co_filename.removeprefix(PACKAGE)))
    try:
        runner.run(tasks)
    finally:
        sys.setprofile(None)
    return {feature for feature in FEATURES if any(file.startswith(feature) for file in files)}


def test_a_batch_enters_only_the_features_that_its_tasks_use(recognizer):
    runner, audio = recognizer.runner, CLIPS[0]["audio"]
    with_keywords = Transcribe(audio, recognizer.compile_keywords(["bee"]))
    assert features_entered(runner, [Transcribe(audio), Transcribe(0 * audio, keep_frames=True)]) == set()
    assert features_entered(runner, [with_keywords]) == {"keywords/", "decoding/boosting"}
    assert features_entered(runner, [Transcribe(audio, with_entropies=True)]) == {"decoding/entropy"}
    assert features_entered(runner, [Score(audio, ("a",))]) == {"scoring/"}
    assert features_entered(runner, [Embed(audio, ())]) == {"speaker_embedding/"}


def test_each_task_of_a_mixed_batch_gets_its_own_result(recognizer):
    first, second, third = (clip["audio"] for clip in CLIPS[:3])
    tasks = [
        Embed(first, ()),
        Transcribe(np.zeros(8_000, np.float32), recognizer.compile_keywords(["hive"])),
        Score(second, (CLIPS[1]["text"],), "ignore"),
        Transcribe(first, recognizer.compile_keywords([CLIPS[0]["text"].split()[-1].upper()])),
        Score(first, ()),
        Transcribe(second),
        Transcribe(third, recognizer.compile_keywords([CLIPS[2]["text"].split()[-1].upper()])),
    ]
    for task, result in zip(tasks, recognizer.runner.run(tasks), strict=True):
        [alone] = recognizer.runner.run([task])
        if isinstance(task, Transcribe):
            assert result.transcript.text == alone.transcript.text
        elif isinstance(task, Score):
            losses = [candidate.loss for candidate in alone.candidates]
            assert [candidate.loss for candidate in result.candidates] == pytest.approx(losses, abs=1e-2)
        else:
            assert result.embeddings == ()
