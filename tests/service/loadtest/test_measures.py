"""The load test's arithmetic, and its behaviour against a server whose timing and faults are scripted."""

import asyncio
import json
import random
import sys
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import jiwer
import numpy as np
import pytest
from matplotlib.figure import Figure

from portavox.loadtest.chart import draw
from portavox.loadtest.clips import Clip, find_clips
from portavox.loadtest.command import main
from portavox.loadtest.live import Delays
from portavox.loadtest.summary import Thresholds, percentile, summarize, word_error_rate
from portavox.loadtest.sweep import sweep
from portavox.loadtest.traffic import Outcome, Run, Target
from support import NEMO

CLIP = NEMO / "clips/clip1.flac"
ANSWER = (200, {}, json.dumps({"text": "hello", "duration": 2.5}))


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        self.reply(200, {}, "{}")

    def do_POST(self):
        self.rfile.read(int(self.headers["Content-Length"]))
        if answer := self.server.answer():
            self.reply(*answer)

    def reply(self, status, headers, body):
        self.send_response(status)
        for name, value in headers.items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(body.encode())

    def log_message(self, *_):
        pass


class Scripted(ThreadingHTTPServer):
    request_queue_size = 128

    @property
    def url(self):
        return f"http://127.0.0.1:{self.server_port}"

    def answer(self):
        return ANSWER

    def drive(self, action, **options):
        async def run():
            async with Target(self.url, [Clip(CLIP)], **options) as target:
                return await action(target)

        return asyncio.run(run())


@pytest.fixture
def scripted():
    with Scripted(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.shutdown()


@pytest.mark.parametrize("size", [1, 2, 20, 100, 257])
def test_percentiles_match_numpy(size):
    values = sorted(np.random.default_rng(size).random(size))
    for rank in (50, 95, 99):
        assert percentile(values, rank) == np.percentile(values, rank, method="inverted_cdf")


def test_chinese_is_scored_by_character():
    outcome = Outcome(Clip(CLIP, "我们明天去北京。"), "200", 0, 0, "我们 明天去南京")
    assert word_error_rate([outcome]) == 1 / 7


def test_word_error_rate_matches_jiwer():
    pick = random.Random(0)
    texts = [" ".join(pick.choices("abcd", k=pick.randint(1, 9))) for _ in range(100)]
    references, hypotheses = texts[:50], [*texts[50:-1], ""]
    outcomes = [
        Outcome(Clip(CLIP, reference.upper() + "."), "200", 0, 0, text)
        for reference, text in zip(references, hypotheses, strict=True)
    ]
    assert word_error_rate(outcomes) == pytest.approx(jiwer.wer(references, hypotheses))


@pytest.mark.parametrize(
    ("name", "met", "missed"),
    [
        ("max_p95", 2, 1.9),
        ("max_p99", 2, 1.9),
        ("max_error_rate", 0.75, 0.7),
        ("max_wer", 0.5, 0.4),
        ("min_rtfx", 3, 3.1),
    ],
)
def test_each_threshold_counts_answers_alone(name, met, missed):
    clip = Clip(CLIP, "hello there")
    run = Run([Outcome(clip, "200", 0, 2.0, "hello", 12.0), *[Outcome(clip, "429", 0, 0.001)] * 3], 4.0)
    assert not summarize(1, run, Thresholds(**{name: met})).failures
    assert list(summarize(1, run, Thresholds(**{name: missed})).failures) == [name]
    assert summarize(1, run, Thresholds()).p50 == 2.0


@pytest.mark.parametrize(
    ("start", "limit", "integers", "lowest"),
    [(1, 5, True, 5), (8, 1, True, 1), (8, 300, True, 273), (1.0, 37, False, 33.7), (10.0, 1, False, 0.91)],
)
def test_sweep_ends_within_a_tenth_of_the_limit(start, limit, integers, lowest):
    async def passes(load):
        return load <= limit

    assert lowest <= asyncio.run(sweep(passes, start, integers=integers)) <= limit


def test_clients_are_all_in_flight_together(scripted):
    together = threading.Barrier(5, timeout=30)

    def answer():
        together.wait()
        return ANSWER

    scripted.answer = answer
    run = scripted.drive(lambda target: target.run_clients(5, requests=10))
    assert [outcome.audio_seconds for outcome in run.outcomes] == [2.5] * 10


def test_a_fixed_rate_does_not_wait_for_answers(scripted):
    together = threading.Barrier(10, timeout=30)

    def answer():
        together.wait()
        return ANSWER

    scripted.answer = answer
    run = scripted.drive(lambda target: target.run_rate(20, seconds=0.5))
    assert [outcome.status for outcome in run.outcomes] == ["200"] * 10
    assert np.diff([outcome.due for outcome in run.outcomes]) == pytest.approx(0.05)


def test_latency_counts_from_the_scheduled_time(scripted):
    async def stalled(target):
        asyncio.get_running_loop().call_soon(time.sleep, 0.5)
        return await target.run_rate(10, requests=3)

    assert scripted.drive(stalled).outcomes[2].latency >= 0.3


def test_a_refused_client_obeys_retry_after(scripted):
    scripted.answer = lambda: (429, {"Retry-After": "1"}, "")
    first, second = scripted.drive(lambda target: target.run_clients(1, requests=2)).outcomes
    assert second.due - first.due >= 1


def test_errors_are_counted_by_status(scripted, capsys):
    answers = iter(
        [(200, {}, "<html>"), ANSWER, (503, {}, ""), None, (503, {}, ""), (200, {}, '{"text": 1}')]
    )
    scripted.answer = lambda: next(answers)
    assert main([scripted.url, "--audio", str(CLIP), "--clients", "1", "--requests", "6", "--json"]) == 1
    level = json.loads(capsys.readouterr().out)["levels"][0]
    assert level["errors"] == {"503": 2, "connection": 1, "malformed": 2}


def test_a_silent_server_is_a_timeout(scripted):
    released = threading.Event()
    scripted.answer = lambda: released.wait() and None
    run = scripted.drive(lambda target: target.run_clients(1, requests=1), timeout=0.2)
    released.set()
    assert [outcome.status for outcome in run.outcomes] == ["timeout"]


def test_sweep_reports_the_highest_load_that_passed(scripted, tmp_path):
    answers = iter([ANSWER] * 8 + [(429, {}, "")] * 4 + [ANSWER] * 4)  # 1, 2, 4 and 3 clients
    scripted.answer = lambda: next(answers)
    options = ["--audio", str(CLIP), "--sweep", "--max-p95", "60", "--clients", "1", "--requests", "4"]
    outputs = ["--json", str(tmp_path / "report.json"), "--chart", str(tmp_path / "chart.svg")]
    assert main([scripted.url, *options, *outputs]) == 0
    report = json.loads((tmp_path / "report.json").read_text())
    assert ([level["load"] for level in report["levels"]], report["best_load"]) == ([1, 2, 4, 3], 3)
    assert "missed a threshold" in (tmp_path / "chart.svg").read_text()


@pytest.mark.parametrize("load", [["--clients", "2"], ["--rate", "100"]])
def test_a_sweep_that_never_passes_fails(scripted, capsys, load):
    options = ["--audio", str(CLIP), "--sweep", "--max-p95", "1e-9", "--requests", "1"]
    assert main([scripted.url, *options, *load]) == 1
    assert "No load met the target" in capsys.readouterr().out


@pytest.mark.parametrize("batches", [3, 30, 1000])
def test_the_chart_shows_a_steady_server_as_steady(batches, monkeypatch):
    batch = [Outcome(Clip(CLIP, None), "200", due, 1.0, audio_seconds=2.0) for due in range(batches)]
    run, drawn = Run(32 * batch, batches), []
    monkeypatch.setattr(Figure, "savefig", lambda figure, *_, **__: drawn.append(figure))
    draw(Path("chart.png"), "", "clients", [summarize(32, run, Thresholds())], run, Thresholds())
    heights = [bar.get_height() for bar in drawn[0].axes[0].patches]
    assert heights and heights == pytest.approx([64] * len(heights), rel=0.15)


def test_a_chart_without_matplotlib_names_the_extra_before_any_request(scripted, monkeypatch, capsys):
    monkeypatch.setitem(sys.modules, "matplotlib", None)
    requests = []
    scripted.answer = lambda: requests.append(None) or ANSWER
    with pytest.raises(SystemExit) as stop:
        main([scripted.url, "--requests", "1", "--chart", "chart.png"])
    assert (stop.value.code, requests) == (2, [])
    assert "portavox[chart]" in capsys.readouterr().err


def test_a_folder_gives_its_audio_files(tmp_path):
    for name in ("b.WAV", "deep/a.flac", "notes.txt", "._b.wav"):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).touch()
    assert [clip.path.relative_to(tmp_path) for clip in find_clips(tmp_path)] == [
        Path("b.WAV"),
        Path("deep/a.flac"),
    ]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--clients", "0"], "whole number above 0"),
        (["--rate", "nan"], "number above 0"),
        (["--clients", "2", "--rate", "2"], "not both"),
        (["--max-wer", "5"], "share from 0 to 1"),
        (["--max-wer", "0.1", "--audio", str(CLIP)], "needs reference texts"),
        (["--sweep"], "latency target"),
        (["--json", "missing/report.json"], "cannot write"),
        (["--chart", "chart.txt"], "must end in"),
        (["--audio", "missing.wav"], "does not exist"),
        (["--audio", "."], "no audio"),
        (["--audio", "offset.jsonl"], "line 1: a load test sends whole files"),
        (["--audio", "broken.jsonl"], "line 2"),
    ],
)
def test_bad_options_are_named(scripted, tmp_path, monkeypatch, capsys, options, message):
    monkeypatch.chdir(tmp_path)
    Path("offset.jsonl").write_text(json.dumps({"audio_filepath": str(CLIP), "offset": 1}))
    Path("broken.jsonl").write_text(json.dumps({"audio_filepath": str(CLIP)}) + "\n{")
    try:
        status = main([scripted.url, *options])
    except SystemExit as stop:
        status = stop.code
    assert status == 2
    assert message in capsys.readouterr().err


def test_a_live_word_is_timed_until_it_first_shows_however_it_is_spelled():
    def result(is_final, *spans):
        words = [{"start": start, "end": end} for start, end in spans]
        fields = {"is_final": is_final, "speech_final": is_final, "start": 0.5, "duration": 3}
        return {"channel": {"alternatives": [{"words": words}]}, **fields}

    delays = Delays()
    delays.add(result(False, (1, 1.4)), arrival=1.75)
    delays.add(result(False), arrival=2)
    delays.add(result(False, (1, 1.5), (2, 2.1)), arrival=2.25)  # only the beginning of the second word
    delays.add(result(True, (1, 1.5), (2, 3)), arrival=4)
    assert [delay for _, delay in delays.words] == [0.25, 1]
    assert delays.finals == [(3.5, 0.5)]
