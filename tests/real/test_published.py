"""Both published models give transformers' text, which tests/peers/tools/published.py recorded."""

import json
import os
import shutil

import pytest

from portavox_models import Recognizer, checkpoints
from portavox_models.starter import sample
from support import clips
from support.archives import TRANSFORMERS

RECORDED = json.loads((TRANSFORMERS / "published.json").read_text(encoding="utf-8"))


@pytest.mark.parametrize("fixture", ["parakeet_id", "parakeet_ctc_id"])
def test_fp32_gives_the_text_of_transformers(fixture, request):
    model = request.getfixturevalue(fixture)
    audio = {clip["file"]: clip["audio"] for clip in clips()} | {sample.PATH.name: sample.waveform()}
    transcripts = Recognizer.load(model, device="cpu", precision="fp32").transcribe(list(audio.values()))
    assert {name: each.text for name, each in zip(audio, transcripts, strict=True)} == RECORDED[model]


@pytest.mark.parametrize(("fixture", "count"), [("parakeet_id", 25), ("parakeet_ctc_id", 1)])
def test_a_copy_under_any_name_has_the_same_languages(fixture, count, request, tmp_path):
    published = checkpoints.find(request.getfixturevalue(fixture))
    copy = shutil.copytree(published.path, tmp_path / "stt_de_mine", copy_function=os.symlink)
    languages = checkpoints.find(copy).build().languages
    assert len(languages) == count and "en" in languages
