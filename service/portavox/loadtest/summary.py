"""Summarises one level of load, and finds which thresholds it missed."""

import functools
import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace

from portavox.loadtest.traffic import Outcome, Run
from portavox.text import comparable
from portavox_models.text.segmentation import error_rate_units


@dataclass(frozen=True)
class Thresholds:
    """The limits that a level of load must meet. Each is `max_` or `min_` and a field of `Summary`."""

    max_p95: float | None = None
    max_p99: float | None = None
    max_error_rate: float | None = None
    max_wer: float | None = None
    min_rtfx: float | None = None
    max_final_p95: float | None = None


@dataclass(frozen=True)
class Summary:
    """The measurements of one level of load.

    Throughput, latency and WER count only answered requests, or quick refusals would improve them.
    """

    load: float
    seconds: float
    requests: int
    errors: dict[str, int]
    error_rate: float
    audio_seconds: float
    rtfx: float
    requests_per_second: float
    p50: float | None
    p95: float | None
    p99: float | None
    wer: float | None
    failures: dict[str, str]
    final_p95: float | None = None  # live only: the delay of turns' final results

    def describe(self, unit: str) -> str:
        """Return a line of results, and a further line for each missed threshold."""
        sent = "clips" if unit == "streams" else "requests"
        parts = [f"{self.requests} {sent} in {self.seconds:.1f} s", f"RTFx {self.rtfx:.1f}"]
        if self.p50 is not None:
            parts.append(f"p50 {self.p50:.3f} s, p95 {self.p95:.3f} s, p99 {self.p99:.3f} s")
        if self.final_p95 is not None:
            parts.append(f"final p95 {self.final_p95:.3f} s")
        if self.wer is not None:
            parts.append(f"WER {self.wer:.2%}")
        errors = ", ".join(f"{count} x {status}" for status, count in self.errors.items())
        parts.append(f"errors: {errors}" if errors else "no errors")
        missed = "".join(f"\n  missed: {failure}" for failure in self.failures.values())
        return f"{self.load:g} {unit}: {', '.join(parts)}{missed}"


def summarize(load: float, run: Run, thresholds: Thresholds) -> Summary:
    answered = [outcome for outcome in run.outcomes if outcome.ok]
    latencies = sorted(latency for outcome in answered for latency in outcome.latencies)
    audio_seconds = sum(outcome.audio_seconds for outcome in answered)
    errors = Counter(outcome.status for outcome in run.outcomes if not outcome.ok)
    summary = Summary(
        load=load,
        seconds=run.seconds,
        requests=len(run.outcomes),
        errors=dict(sorted(errors.items())),
        error_rate=errors.total() / max(1, len(run.outcomes)),
        audio_seconds=audio_seconds,
        rtfx=audio_seconds / run.seconds,
        requests_per_second=len(answered) / run.seconds,
        p50=percentile(latencies, 50),
        p95=percentile(latencies, 95),
        p99=percentile(latencies, 99),
        wer=word_error_rate(answered),
        failures={},
        final_p95=percentile(sorted(delay for outcome in answered for delay in outcome.final_delays), 95),
    )
    return replace(summary, failures=_missed_thresholds(summary, thresholds))


def percentile(ordered: Sequence[float], rank: int) -> float | None:
    """Return a percentile of sorted values by the nearest-rank method, so it is one of the values."""
    return ordered[math.ceil(rank * len(ordered) / 100) - 1] if ordered else None


def word_error_rate(answered: Sequence[Outcome]) -> float | None:
    """Return the WER over the replies whose clips have a reference text, or None if none has."""
    counts = [_word_errors(each.clip.text, each.text) for each in answered if each.clip.text is not None]
    words = sum(words for _, words in counts)
    return sum(errors for errors, _ in counts) / words if words else None


@functools.lru_cache(maxsize=4096)
def _word_errors(reference: str, hypothesis: str) -> tuple[int, int]:
    """Return the edit distance in words, and the length of the reference.

    This does without jiwer, so that the load test needs only httpx.
    """
    expected, found = error_rate_units(comparable(reference)), error_rate_units(comparable(hypothesis))
    row = list(range(len(found) + 1))
    for index, word in enumerate(expected, 1):
        above, row = row, [index]
        for column, other in enumerate(found):
            substitution = above[column] if word == other else above[column] + 1
            row.append(min(substitution, above[column + 1] + 1, row[column] + 1))
    return row[-1], len(expected)


def _missed_thresholds(summary: Summary, thresholds: Thresholds) -> dict[str, str]:
    """Return a message for each missed threshold, by name. A value that is unknown misses its threshold."""
    failures = {}
    if summary.p50 is None:
        failures["answered"] = "no request was answered" if summary.final_p95 is None else "no word came back"
    for name, limit in vars(thresholds).items():
        if limit is None:
            continue
        bound, measure = name.split("_", 1)
        value = getattr(summary, measure)
        flag = f"--{name.replace('_', '-')} {limit:g}"
        if value is None:
            failures[name] = f"{flag} (it was unknown)"
        elif (bound == "max" and value > limit) or (bound == "min" and value < limit):
            failures[name] = f"{flag} (it was {value:.4g})"
    return failures
