"""Each row of a manifest gets only the warnings that concern its own part of a file."""

import json
import re

import numpy as np
import pytest

from portavox.cli.evaluate import evaluate
from portavox.settings import PipelineSettings
from portavox_models import Transcript
from portavox_models.runtime.runner import Runner
from portavox_models.tasks import TranscribeResult
from support import NEMO, clips
from support.recordings import ENCODINGS, RATE

SPEECH = np.concatenate([clip["audio"] for clip in clips()]) * 0.8
SECONDS = len(SPEECH) / RATE


@pytest.fixture
def warnings_of(tmp_path, capsys):
    def run(data, *parts):
        (tmp_path / "talk").write_bytes(data)
        rows = [
            {"audio": "talk", "text": "a", "offset": offset, "duration": length} for offset, length in parts
        ]
        (tmp_path / "rows.jsonl").write_text("\n".join(map(json.dumps, rows)))
        settings = PipelineSettings(model=str(NEMO / "jasper.nemo"), device="cpu", precision="fp32")
        evaluate(settings, tmp_path / "rows.jsonl")
        return re.findall(r"line (\d+): .*warning: (.*)", capsys.readouterr().err)

    return run


def test_damage_is_reported_for_the_rows_that_hold_it(warnings_of):
    data = ENCODINGS["mp3"](SPEECH)
    start, size = len(data) // 2, len(data) // 10
    holed = data[:start] + bytes(size) + data[start + size :]
    found = warnings_of(holed, (0, 0.5), (SECONDS / 2 - 0.5, 1), (SECONDS - 3, None))
    assert [line for line, message in found if "damaged" in message] == ["2"]


def test_a_missing_end_is_reported_for_the_rows_that_reach_it(warnings_of):
    data = ENCODINGS["mp3"](SPEECH)
    found = warnings_of(data[: len(data) // 2], (0, 1), (1, SECONDS - 2), (1, None))
    assert sorted(line for line, message in found if "cut short" in message) == ["2", "3"]


def test_missed_speech_is_reported_at_the_time_that_it_has_in_the_file(warnings_of, monkeypatch):
    finish = Runner.finish

    def without_words(*args):
        no_words = TranscribeResult(Transcript("", ()))
        return [no_words if isinstance(result, TranscribeResult) else result for result in finish(*args)]

    monkeypatch.setattr(Runner, "finish", without_words)
    [(_, message)] = warnings_of(ENCODINGS["mp3"](SPEECH), (2, 1.5))
    start, end = map(float, re.search(r"voice from (\S+) to (\S+) s", message).groups())
    assert 2 <= start < end <= 3.5
