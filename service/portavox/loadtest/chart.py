"""Draws a load test's throughput and latency."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from portavox.loadtest.summary import Summary, Thresholds
from portavox.loadtest.traffic import Run

_MAX_BINS = 40
_MIN_BATCHES_PER_BIN = 8
_Y_AXIS_HEADROOM = 1.08


def draw(
    path: Path, title: str, unit: str, levels: Sequence[Summary], last: Run, thresholds: Thresholds
) -> None:
    """Plot throughput and latency to `path`: against the load for a sweep, or against time for one level."""
    figure = Figure(figsize=(11, 4.5), layout="constrained")
    throughput, latency = figure.subplots(1, 2, sharex=True)
    if len(levels) > 1:
        _plot_against_load(throughput, latency, sorted(levels, key=lambda level: level.load), unit)
    else:
        _plot_against_time(throughput, latency, last)
    for name, limit, style in (("p95", thresholds.max_p95, "--"), ("p99", thresholds.max_p99, ":")):
        if limit is not None:
            latency.axhline(limit, color="grey", linestyle=style, label=f"{name} limit")
    for axes, label in ((throughput, "RTFx (audio seconds per second)"), (latency, "latency (s)")):
        axes.set(ylabel=label, ylim=(0, _Y_AXIS_HEADROOM * axes.get_ylim()[1]), axisbelow=True)
        axes.spines[["top", "right"]].set_visible(False)
        axes.grid(alpha=0.3)
        axes.legend(loc="lower left", bbox_to_anchor=(0, 1), ncols=5, frameon=False, borderaxespad=0)
    figure.suptitle(title, parse_math=False, fontsize=11, wrap=True)
    figure.savefig(path, dpi=120)


def _plot_against_load(throughput: Axes, latency: Axes, levels: Sequence[Summary], unit: str) -> None:
    loads = [level.load for level in levels]
    throughput.plot(loads, [level.rtfx for level in levels], "o-", label="answered")
    if failed := [(level.load, level.rtfx) for level in levels if level.failures]:
        throughput.plot(*zip(*failed, strict=True), "rx", markersize=12, label="missed a threshold")
    # Higher percentiles get thinner lines, so that all three show where they coincide in a short run.
    for name, size in (("p50", 10), ("p95", 7), ("p99", 4)):
        values = [getattr(level, name) for level in levels]
        latency.plot(loads, values, "o-", markersize=size, linewidth=size / 4, label=name)
    for axes in (throughput, latency):
        axes.set_xlabel(unit)
        axes.xaxis.set_major_locator(MaxNLocator("auto", steps=[1, 2, 5, 10], integer=unit != "requests/s"))


def _plot_against_time(throughput: Axes, latency: Axes, run: Run) -> None:
    start = min(outcome.due for outcome in run.outcomes)
    answered = [outcome for outcome in run.outcomes if outcome.ok]
    ends = [outcome.due + outcome.latency - start for outcome in answered]
    bins = _bin_count(ends, run.seconds)
    rates = [outcome.audio_seconds * bins / run.seconds for outcome in answered]
    throughput.hist(ends, bins, range=(0, run.seconds), weights=rates, alpha=0.6, label="answered")
    for status in sorted({outcome.status for outcome in run.outcomes}):
        points = [(each.due - start, each.latency) for each in run.outcomes if each.status == status]
        marker = "." if status == "200" else "x"
        latency.plot(*zip(*points, strict=True), marker, markersize=6, alpha=0.6, label=status)
    throughput.set_xlabel("time (s)")
    latency.set_xlabel("time of sending (s)")


def _bin_count(ends: Sequence[float], seconds: float) -> int:
    """Choose how many bins the throughput histogram has, given the times at which requests ended.

    A batch's replies arrive together, so in narrow bins a steady server would seem to stop and start.
    """
    gaps = np.sort(np.diff([0, *sorted(ends), seconds]))
    # The median gap, weighted by length, is the time between batches: gaps within a batch weigh nothing.
    batch_interval = gaps[np.searchsorted(np.cumsum(gaps), seconds / 2)]
    return int(np.clip(seconds / (_MIN_BATCHES_PER_BIN * batch_interval), 1, _MAX_BINS))
