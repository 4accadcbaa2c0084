"""Runs a load test from the command line, for both `portavox loadtest` and deploy/loadtest.py."""

import argparse
import asyncio
import contextlib
import json
import math
import sys
from collections.abc import Sequence
from dataclasses import asdict, fields
from pathlib import Path
from typing import Any

from portavox.loadtest.arguments import parse
from portavox.loadtest.clips import find_clips
from portavox.loadtest.summary import Summary, Thresholds, summarize
from portavox.loadtest.sweep import sweep
from portavox.loadtest.traffic import Run, Target
from portavox_models.errors import PortavoxError

REPORT_VERSION = 1
DEFAULT_DURATION_SECONDS = 30


def main(arguments: Sequence[str] | None = None, program: str | None = None) -> int:
    """Run the test, and return the exit status.

    It is 0 if the thresholds were met, 1 if not, and 2 if the test could not run.
    """
    options = parse(arguments, program)
    _allow_many_connections()
    try:
        return 0 if asyncio.run(_run_test(options)) else 1
    except (PortavoxError, OSError) as error:
        print(f"error: {error}", file=sys.stderr)
        return 2
    except KeyboardInterrupt:
        return 130


async def _run_test(options: argparse.Namespace) -> bool:
    """Run one level of load or a sweep, write the reports, and return whether the thresholds were met."""
    clips = find_clips(options.audio)
    if options.max_wer is not None and not any(clip.text for clip in clips):
        raise PortavoxError("--max-wer needs reference texts: give --audio a manifest")
    thresholds = Thresholds(**{field.name: getattr(options, field.name) for field in fields(Thresholds)})
    seconds = options.duration or (math.inf if options.requests else DEFAULT_DURATION_SECONDS)
    unit = "streams" if options.live else "requests/s" if options.rate else "clients"
    levels: list[Summary] = []
    run = Run([], 0)

    async def passes(load: float) -> bool:
        nonlocal run
        if options.live:
            from portavox.loadtest.live import LiveTarget  # it needs more than httpx

            live = LiveTarget(target.url, clips, options.api_key, options.timeout)
            run = await live.run_streams(int(load), seconds)
        elif options.rate:
            run = await target.run_rate(load, seconds, options.requests)
        else:
            run = await target.run_clients(int(load), seconds, options.requests)
        levels.append(summarize(load, run, thresholds))
        _print_line(options, levels[-1].describe(unit))
        # Missing --min-rtfx does not mean that the load is too high, so a sweep goes on raising it.
        return all(name == "min_rtfx" for name in levels[-1].failures)

    async with Target(options.url, clips, options.api_key, options.timeout) as target:
        server = await target.describe()
        best = options.rate or options.clients
        if options.sweep:
            best = await sweep(passes, best, integers=not options.rate)
            headline = f"Highest load on target: {best:g} {unit}" if best else "No load met the target"
            _print_line(options, headline)
        else:
            await passes(best)
            headline = levels[0].describe(unit)

    passed = any(level.load == best and not level.failures for level in levels)
    report = {"version": REPORT_VERSION, "server": server, "unit": unit, "thresholds": asdict(thresholds)}
    report |= {"passed": passed, "best_load": best if passed else None, "levels": [*map(asdict, levels)]}
    _write_json(options.json, report)
    if options.chart:
        from portavox.loadtest.chart import draw  # matplotlib is optional, and slow to import

        draw(options.chart, f"Portavox load test\n{headline}", unit, levels, run, thresholds)
    return passed


def _print_line(options: argparse.Namespace, line: str) -> None:
    """Print to stdout, or to stderr when stdout is taken by the JSON report."""
    print(line, file=sys.stderr if str(options.json) == "-" else sys.stdout, flush=True)


def _write_json(path: Path | None, report: dict[str, Any]) -> None:
    text = json.dumps(report, indent=2)
    if str(path) == "-":
        print(text)
    elif path:
        path.write_text(text + "\n")


def _allow_many_connections() -> None:
    """Raise the limit on open files.

    At the usual 1,024, the test's own failures would count as the server's connection errors.
    """
    with contextlib.suppress(ImportError, ValueError, OSError):  # Windows has no `resource` module
        import resource

        _, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
        resource.setrlimit(resource.RLIMIT_NOFILE, (hard, hard))
