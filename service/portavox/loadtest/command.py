"""The command line, shared by `portavox loadtest` and deploy/loadtest.py."""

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


def main(arguments: Sequence[str] | None = None, program: str | None = None) -> int:
    """The exit status: 0 if the thresholds were met, 1 if not, 2 if the test could not run."""
    options = parse(arguments, program)
    _allow_many_connections()
    try:
        return 0 if asyncio.run(_test(options)) else 1
    except (PortavoxError, OSError) as error:
        print(f"error: {error}", file=sys.stderr)
        return 2
    except KeyboardInterrupt:
        return 130


async def _test(options: argparse.Namespace) -> bool:
    clips = find_clips(options.audio)
    if options.max_wer is not None and not any(clip.text for clip in clips):
        raise PortavoxError("--max-wer needs reference texts: give --audio a manifest")
    thresholds = Thresholds(**{field.name: getattr(options, field.name) for field in fields(Thresholds)})
    seconds = options.duration or (math.inf if options.requests else 30)
    unit = "requests/s" if options.rate else "clients"
    levels: list[Summary] = []
    run = Run([], 0)

    async def passes(load: float) -> bool:
        nonlocal run
        if options.rate:
            run = await target.run_rate(load, seconds, options.requests)
        else:
            run = await target.run_clients(int(load), seconds, options.requests)
        levels.append(summarize(load, run, thresholds))
        _say(options, levels[-1].describe(unit))
        # Too little throughput is no sign of too much load, so it does not turn a sweep back.
        return not levels[-1].failures.keys() - {"min_rtfx"}

    async with Target(options.url, clips, options.api_key, options.timeout) as target:
        server = await target.describe()
        best = options.rate or options.clients
        if options.sweep:
            best = await sweep(passes, best, whole=not options.rate)
            verdict = f"Highest load on target: {best:g} {unit}" if best else "No load met the target"
            _say(options, verdict)
        else:
            await passes(best)
            verdict = levels[0].describe(unit)

    passed = any(level.load == best and not level.failures for level in levels)
    report = {"version": REPORT_VERSION, "server": server, "unit": unit, "thresholds": asdict(thresholds)}
    report |= {"passed": passed, "best_load": best if passed else None, "levels": [*map(asdict, levels)]}
    _write_json(options.json, report)
    if options.chart:
        from portavox.loadtest.chart import draw  # matplotlib takes a second to import

        draw(options.chart, f"Portavox load test\n{verdict}", unit, levels, run, thresholds)
    return passed


def _say(options: argparse.Namespace, line: str) -> None:
    print(line, file=sys.stderr if str(options.json) == "-" else sys.stdout, flush=True)


def _write_json(path: Path | None, report: dict[str, Any]) -> None:
    text = json.dumps(report, indent=2)
    if str(path) == "-":
        print(text)
    elif path:
        path.write_text(text + "\n")


def _allow_many_connections() -> None:
    """The usual soft limit of 1,024 descriptors would show up as the server's connection errors."""
    with contextlib.suppress(ImportError, ValueError, OSError):
        import resource

        _, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
        resource.setrlimit(resource.RLIMIT_NOFILE, (hard, hard))
