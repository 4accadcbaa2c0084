"""The picture of a load test."""

from collections.abc import Sequence
from pathlib import Path

from matplotlib.axes import Axes
from matplotlib.figure import Figure

from portavox.loadtest.summary import Summary
from portavox.loadtest.traffic import Run


def draw(
    path: Path, title: str, unit: str, levels: Sequence[Summary], last: Run, target: float | None
) -> None:
    """Throughput and latency: against the load for a sweep, and against time for one level."""
    figure = Figure(figsize=(11, 4), layout="constrained")
    throughput, latency = figure.subplots(1, 2)
    if len(levels) > 1:
        _against_load(throughput, latency, sorted(levels, key=lambda level: level.load))
    else:
        _against_time(throughput, latency, last)
    if target is not None:
        latency.axhline(target, color="grey", linestyle="--", label="target")
    for axes, label in ((throughput, "RTFx (audio seconds per second)"), (latency, "latency (s)")):
        axes.set(xlabel=unit if len(levels) > 1 else "time (s)", ylabel=label)
        axes.set_ylim(bottom=0)
        axes.grid(alpha=0.3)
        axes.legend()
    figure.suptitle(title, parse_math=False)
    figure.savefig(path, dpi=120)


def _against_load(throughput: Axes, latency: Axes, levels: Sequence[Summary]) -> None:
    loads = [level.load for level in levels]
    throughput.plot(loads, [level.rtfx for level in levels], "o-", label="answered")
    if failed := [(level.load, level.rtfx) for level in levels if level.failures]:
        throughput.plot(*zip(*failed, strict=True), "rx", markersize=12, label="missed a threshold")
    for name in ("p50", "p95", "p99"):
        latency.plot(loads, [getattr(level, name) for level in levels], "o-", label=name)


def _against_time(throughput: Axes, latency: Axes, run: Run) -> None:
    start = min(outcome.due for outcome in run.outcomes)
    answered = [outcome for outcome in run.outcomes if outcome.ok]
    bins = max(1, min(30, len(answered) // 10))
    throughput.hist(
        [outcome.due + outcome.latency - start for outcome in answered],
        weights=[outcome.audio_seconds * bins / run.seconds for outcome in answered],
        bins=bins,
        range=(0, run.seconds),
        label="answered",
    )
    for status in sorted({outcome.status for outcome in run.outcomes}):
        points = [(each.due - start, each.latency) for each in run.outcomes if each.status == status]
        latency.plot(*zip(*points, strict=True), ".", markersize=4, label=status)
