"""`portavox adapt`, from a manifest to a served model."""

import json
import re

import pytest
import soundfile

from portavox.adaptation.held_back import WordErrors
from portavox.adaptation.workspace import locked_workspace
from portavox.cli.adaptation_run import Comparison, Report
from portavox_models.training import adaptation, replay
from portavox_models.training.loop import Trainer
from support import NEMO, clips
from support.adapting import faster
from support.server import serve

TDT = NEMO / "fastconformer_tdt.nemo"
FLAGS = ["--device", "cpu", "--precision", "fp32"]
ADAPT = ["adapt", "rows.csv", "--output", "tuned", "--model", TDT, *FLAGS]
SPEED = 1.1


@pytest.fixture(autouse=True)
def short_training(monkeypatch):
    monkeypatch.setattr(replay, "waveforms", lambda: [clip["audio"] for clip in clips()[3:]])
    limits = {
        "BATCH_SECONDS": 5,
        "MAX_EPOCHS": 0,
        "MIN_MAX_ROUNDS": 2,
        "MIN_ROUND_STEPS": 12,
        "WARM_UP_STEPS": 2,
    }
    for name, value in limits.items():
        monkeypatch.setattr(adaptation, name, value)


def write_rows(folder, speed, more=()):
    """Write a manifest in which five speakers say the first three clips, in lower case."""
    for number, clip in enumerate(clips()[:3]):
        soundfile.write(folder / f"{number}.wav", faster(clip["audio"], speed), 16_000)
    rows = [f"{n}.wav,{clip['text']},{speaker}" for speaker in "abcde" for n, clip in enumerate(clips()[:3])]
    (folder / "rows.csv").write_text("\n".join(["file,text,speaker", *rows, *more]))


def test_an_interrupted_run_resumes_and_its_model_is_served(portavox, tmp_path, monkeypatch):
    wrong = [f"{clips()[5]['path']},hello little bee,a", "gone.wav,hello,a", "0.wav,привет,a"]
    write_rows(tmp_path, SPEED, wrong)
    step, steps = Trainer.step, []

    def interrupted_once(trainer, batch):
        steps.append(batch.seed)
        if len(steps) == 14:
            raise KeyboardInterrupt
        return step(trainer, batch)

    monkeypatch.setattr(Trainer, "step", interrupted_once)
    status, _, errors = portavox(*ADAPT)
    assert status == 130 and not (tmp_path / "tuned").exists(), errors
    assert f"kept in {tmp_path / 'tuned.partial'}" in errors
    status, output, errors = portavox("adapt", tmp_path / "rows.csv", *ADAPT[2:], "--json")
    assert status == 0 and "kept in" not in errors, errors + output
    assert steps == [*range(14), *range(12, 24)]
    for message in (
        "line 17: .*does not match",
        "line 18: no such",
        "line 19: .*cannot spell",
        "2 of 17 clips",
        "held-back speakers",
    ):
        assert re.search(message, errors), errors
    report = json.loads(output)["held_back"]
    assert report["wer_after"] < report["wer_before"]
    assert [path.name for path in tmp_path.glob("tuned*/*")] == ["update.safetensors"]

    def served(server, model):
        """Return a model's word errors on the three recordings, and its loss for the first one's text."""
        texts = [server.transcribe(tmp_path / f"{n}.wav", model=model).json()["text"] for n in range(3)]
        assert all(text[0].isupper() and text.endswith(".") for text in texts)
        files, fields = (
            {"file": (tmp_path / "0.wav").read_bytes()},
            {"model": model, "text": clips()[0]["written"]},
        )
        [candidate] = server.client.post("/v1/audio/scores", files=files, data=fields).json()["candidates"]
        return WordErrors.of([clip["text"] for clip in clips()[:3]], texts).rate, candidate["loss"]

    with serve("--extra-model", tmp_path / "tuned") as server:
        (base_wer, base_loss), (wer, loss) = served(server, TDT.stem), served(server, "tuned")
    assert (base_wer, wer) == (report["wer_before"], report["wer_after"])
    assert loss < base_loss


def test_without_a_gain_no_model_is_written(portavox, tmp_path, monkeypatch):
    monkeypatch.setattr(adaptation, "MIN_ROUND_STEPS", 1)
    write_rows(tmp_path, speed=1)
    status, output, _ = portavox(*ADAPT, "--guard", "rows.csv")
    assert status == 1
    assert "WER 0.00% -> 0.00% on rows.csv" in output and "no gain" in output
    assert not list(tmp_path.glob("tuned*"))


def test_a_model_that_is_worse_on_the_guard_is_refused(tmp_path):
    few, many = WordErrors([0] * 5, 20), WordErrors([1] * 5, 20)
    gain, loss = Comparison("clips", many, few), Comparison("old.csv", few, many)
    assert Report(tmp_path, gain, gain).refusal is None
    assert "worse on old.csv" in Report(tmp_path, gain, loss).refusal


def test_what_cannot_work_is_refused_before_training(portavox, tmp_path):
    write_rows(tmp_path, speed=1)
    assert "Only Conformers" in portavox(*ADAPT, "--model", NEMO / "jasper.nemo")[2]
    assert "holds other files" in portavox(*ADAPT, "--output", ".")[2]
    assert "Cannot read gone.csv" in portavox(*ADAPT, "--guard", "gone.csv")[2]
    (tmp_path / "one.csv").write_text("file,text\n0.wav,hello")
    assert "needs 2 usable rows" in portavox(*ADAPT, "--guard", "one.csv")[2]
    (tmp_path / "tuned.partial").mkdir()
    (tmp_path / "tuned.partial/key").touch()
    assert "Move it away" in portavox(*ADAPT)[2]
    assert "built-in model" in portavox(*ADAPT, "--output", "parakeet")[2]
    (tmp_path / "tuned").mkdir()
    (tmp_path / "tuned/update.safetensors").touch()
    assert "holds a model already" in portavox(*ADAPT)[2]


def test_too_few_clips_leave_only_the_users_own_files(portavox, tmp_path):
    with locked_workspace(tmp_path / "tuned") as earlier:
        earlier.start_afresh("the key of another manifest")
        (earlier.folder / "notes.txt").touch()
    (tmp_path / "rows.csv").write_text(f"file,text\n{clips()[0]['path']},{clips()[0]['text']}")
    status, _, errors = portavox(*ADAPT)
    assert status == 1 and "Starting afresh" in errors and "at least 10 usable clips" in errors
    assert [path.name for path in tmp_path.glob("tuned*/*")] == ["notes.txt"]
