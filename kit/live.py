"""Measures how many live streams `portavox serve` holds within a delay, with `portavox loadtest --live`."""

import json
import math
import subprocess
from collections.abc import Iterator
from typing import Any

from kit.context import Context, Finding, finding_from
from kit.serving import PORTAVOX, running_server

MAX_WORD_DELAY_SECONDS = 1.5  # at the 95th percentile
STREAMS = {"full": (16, 64, 128), "small": (1,)}  # tried in order, until one is too slow
STREAM_SECONDS = {"full": 5, "small": 2}


def count_streams(context: Context, model: str) -> Iterator[Finding]:
    """Start a server on one of the random models, and time its words under more and more streams."""
    counts = STREAMS[context.size_name]
    held = 0
    with running_server(context, model, f"--max-sessions {2 * max(counts)}") as url:
        for count in counts:
            level = _speak(url, count, STREAM_SECONDS[context.size_name])
            delays = {f"{name}_seconds": level[name] for name in ("p50", "p95", "final_p95")}
            figures = {name: math.nan if delay is None else delay for name, delay in delays.items()}
            problems = [f"{failure}." for failure in level["failures"].values()]
            yield finding_from(f"{context.half}, {count} streams", problems, level, **figures)
            if problems or level["p95"] > MAX_WORD_DELAY_SECONDS:
                break
            held = count
        yield finding_from(f"within {MAX_WORD_DELAY_SECONDS:g} s", [], streams=held)


def _speak(url: str, streams: int, seconds: int) -> Any:
    """Speak the sample clip into so many streams, and return that level of the load test's report."""
    flags = f"--live --clients {streams} --duration {seconds} --json".split()
    report = subprocess.run([*PORTAVOX, "loadtest", url, *flags], stdout=subprocess.PIPE).stdout
    return json.loads(report)["levels"][0]
