"""Parses the load test's options. It uses argparse, because deploy/loadtest.py runs without typer."""

import argparse
import importlib.util
import math
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

DEFAULT_CLIENTS = 8


def parse(arguments: Sequence[str] | None, program: str | None) -> argparse.Namespace:
    """Return the checked options. A wrong one exits with status 2, before any request is sent."""
    parser = _parser(program)
    options = parser.parse_args(arguments)
    if not options.url.startswith(("http://", "https://")):
        options.url = f"http://{options.url}"
    if options.live and (options.rate or options.requests):
        parser.error("--live takes --clients and --duration, not --rate or --requests")
    if options.live and not all(map(importlib.util.find_spec, ("websockets", "soundfile"))):
        parser.error("--live decodes the audio itself, so it needs Portavox to be installed")
    if options.max_final_p95 and not options.live:
        parser.error("--max-final-p95 needs --live")
    if options.sweep and not (options.max_p95 or options.max_p99 or options.max_final_p95):
        parser.error("--sweep needs a latency target: --max-p95 or --max-p99")
    if options.chart and not importlib.util.find_spec("matplotlib"):
        parser.error("--chart needs matplotlib: pip install 'portavox[chart]'")
    if options.chart and options.chart.suffix.lower() not in {".png", ".svg", ".pdf"}:
        parser.error("--chart must end in .png, .svg or .pdf")
    if options.clients and options.rate:
        parser.error("give --clients or --rate, not both")
    options.clients = options.clients or DEFAULT_CLIENTS
    return options


def _parser(program: str | None) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        program,
        description="Measure a running server's throughput, latency and errors under load.",
        epilog="Exit status: 0 if every threshold was met, 1 if not, 2 if the test could not run.",
    )
    parser.add_argument("url", metavar="URL", help="the server, such as http://127.0.0.1:8000")
    _add_option(parser, "--api-key", _first_key, "KEY", "the server's key")
    _add_option(
        parser, "--audio", Path, "PATH", "a file, a folder or a manifest (default: the built-in sample)"
    )

    load = parser.add_argument_group("load")
    _add_option(
        load, "--clients", _positive_integer, "N", "clients that each wait for their answer (default: 8)"
    )
    _add_option(
        load, "--rate", _positive_number, "N", "requests a second, sent whether or not the server keeps up"
    )
    _add_option(
        load,
        "--duration",
        _positive_number,
        "SECONDS",
        "how long to send (default: 30, unless --requests is given)",
    )
    _add_option(load, "--requests", _positive_integer, "N", "stop after this many requests")
    _add_option(
        load, "--timeout", _positive_number, "SECONDS", "give up on a request (default: 120)", default=120
    )
    load.add_argument(
        "--live",
        action="store_true",
        help="each client speaks into a live stream, and latency is each word's",
    )
    load.add_argument("--sweep", action="store_true", help="find the highest load that meets the thresholds")

    limits = parser.add_argument_group("thresholds")
    _add_option(limits, "--max-p95", _positive_number, "SECONDS", "95th percentile of latency")
    _add_option(limits, "--max-p99", _positive_number, "SECONDS", "99th percentile of latency")
    _add_option(
        limits, "--max-final-p95", _positive_number, "SECONDS", "95th percentile of a live final text's delay"
    )
    _add_option(limits, "--max-error-rate", _share, "SHARE", "requests with no 200 (default: 0)", default=0.0)
    _add_option(limits, "--max-wer", _share, "SHARE", "word error rate against the manifest")
    _add_option(limits, "--min-rtfx", _positive_number, "N", "audio seconds transcribed a second")

    output = parser.add_argument_group("output")
    output.add_argument(
        "--json",
        type=_writable_path,
        nargs="?",
        const="-",
        metavar="FILE",
        help="write the report (default: to stdout)",
    )
    _add_option(output, "--chart", _writable_path, "FILE", "draw the result: .png, .svg or .pdf")
    return parser


def _add_option(
    group: Any, flag: str, kind: Any, metavar: str, text: str, default: float | None = None
) -> None:
    """Add a flag whose default comes from its PORTAVOX_ variable, if that is set."""
    variable = "PORTAVOX_" + flag.removeprefix("--").replace("-", "_").upper()
    group.add_argument(
        flag, type=kind, metavar=metavar, help=text, default=os.environ.get(variable) or default
    )


def _first_key(text: str) -> str:
    """Return the first of several keys with commas between them, as the server's variable may hold."""
    return next((key.strip() for key in text.split(",") if key.strip()), "")


def _float_or_nan(text: str) -> float:
    try:
        return float(text)
    except ValueError:
        return math.nan


def _positive_number(text: str) -> float:
    if not 0 < _float_or_nan(text) < math.inf:
        raise argparse.ArgumentTypeError(f"{text!r} is not a number above 0")
    return float(text)


def _positive_integer(text: str) -> int:
    if not text.isdecimal() or int(text) < 1:
        raise argparse.ArgumentTypeError(f"{text!r} is not a whole number above 0")
    return int(text)


def _share(text: str) -> float:
    if not 0 <= _float_or_nan(text) <= 1:
        raise argparse.ArgumentTypeError(f"{text!r} is not a share from 0 to 1 (5% is 0.05)")
    return float(text)


def _writable_path(text: str) -> Path:
    """Return the path if it can be written, so that a long test does not end unable to save its result."""
    path = Path(text)
    if text != "-" and (path.is_dir() or not os.access(path if path.exists() else path.parent, os.W_OK)):
        raise argparse.ArgumentTypeError(f"cannot write to {text}")
    return path
