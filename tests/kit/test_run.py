"""The kit goes on after a step that raises, crashes or hangs."""

import json
import os
import sys
import time
from pathlib import Path

import pytest

from kit import plan
from kit.__main__ import main
from kit.context import Finding
from kit.plan import Stage, Step
from support import ROOT


def misbehave(context, how):
    yield Finding("first", figures={"rtfx": 1234.5, "p95": float("nan")})
    if how == "raises":
        raise ZeroDivisionError("division by zero")
    if how == "crashes":
        os._exit(9)
    if how == "hangs":
        time.sleep(600)


def stage(seconds, *names):
    return Stage(seconds, tuple(Step(name, "test_run:misbehave", (name,)) for name in names))


@pytest.fixture
def run(tmp_path, monkeypatch):
    def run(*stages, only=()):
        folders = [ROOT, ROOT / "tests", Path(__file__).parent]
        monkeypatch.setenv("PYTHONPATH", os.pathsep.join(map(str, [*folders, *sys.path])))
        monkeypatch.setattr(plan, "DEVICE", stages[0])
        monkeypatch.setattr(plan, "STAGES", stages[1:])
        status = main([str(tmp_path), "--data", ".", *only])
        return status, json.loads((tmp_path / "report.json").read_text())

    return run


def test_failed_steps_keep_their_findings_and_stop_no_other(run, tmp_path):
    status, report = run(stage(0.5, "hangs"), stage(60, "raises", "crashes"), stage(60, "works"))
    assert (status, report["version"], report["passed"], report["complete"]) == (1, 1, False, True)
    hangs, raises, crashes, works = report["steps"]
    assert [step["status"] for step in report["steps"]] == ["failed"] * 3 + ["passed"]
    assert "out of time" in hangs["findings"][-1]["note"]
    assert [finding["note"] for finding in raises["findings"]] == ["", "ZeroDivisionError: division by zero"]
    assert [finding["note"] for finding in crashes["findings"]] == ["", "Its process ended with status 9."]
    assert works["findings"][0]["figures"] == {"rtfx": 1234.5, "p95": None}
    assert "FAILED: hangs, raises, crashes." in (tmp_path / "report.txt").read_text()
    assert "Traceback" in (tmp_path / "log.txt").read_text()


def test_all_passed(run):
    status, report = run(stage(60, "works"), stage(60, "works"))
    assert (status, report["passed"]) == (0, True)


def test_only_the_named_steps_run(run):
    status, report = run(stage(60, "works"), stage(60, "raises", "works too"), only=["--only", "works"])
    assert (status, report["complete"]) == (0, True)
    assert [step["name"] for step in report["steps"]] == ["works", "works too"]


def test_an_unknown_step_is_refused(run, capsys):
    with pytest.raises(SystemExit, match="2"):
        run(stage(60, "works"), stage(60, "raises"), only=["--only", "other"])
    assert "there is no step 'other'; the steps are raises" in capsys.readouterr().err
