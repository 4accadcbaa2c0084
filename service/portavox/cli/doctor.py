"""`portavox doctor`, which shows what was detected, chosen and checked, in a form for a bug report."""

import json
import platform
from collections.abc import Iterator, Sequence
from importlib.metadata import version
from typing import Annotated, Any

import typer

from portavox.cli.console import printable
from portavox.formats.devices import Backend, Check, Hardware
from portavox.settings import ModelSettings
from portavox_models.errors import PortavoxError

Report = dict[str, Any]


def doctor(
    settings: ModelSettings,
    as_json: Annotated[bool, typer.Option("--json", help="Print one JSON object.")] = False,
) -> None:
    """Show the device, the precision and the start-up checks. Exits with 1 if something is wrong."""
    report = _examine(settings)
    print(json.dumps(report, indent=2) if as_json else "\n\n".join(sections(report)))
    if not report["ok"]:
        raise typer.Exit(1)


def _examine(settings: ModelSettings) -> Report:
    """Load the model, run the self-test and transcribe the sample. A failure is a part of the report."""
    from portavox.engine import load_recognizer
    from portavox_models.accelerator import detection
    from portavox_models.accelerator.report import CheckFailedError
    from portavox_models.runtime.selftest import plan
    from portavox_models.starter import sample

    report: Report = {
        "portavox": version("portavox"),
        "system": f"{platform.platform()}, Python {platform.python_version()}",
        **Hardware(**detection.cpu().summary()).model_dump(),
    }
    plan.clear_cache()  # run the self-test again: a cached pass could hide a new fault
    try:
        report |= Hardware(**detection.choose(settings.device).device.summary()).model_dump()
        recognizer = load_recognizer(settings)
        text = recognizer.transcribe([sample.waveform()])[0].text  # this also tests graph capture
        if settings.speaker_model:
            recognizer.speaker_embedder.start()
    except (PortavoxError, RuntimeError) as error:  # a faulty driver raises RuntimeError
        failed = error.checks if isinstance(error, CheckFailedError) else ()
        checks = [Check.model_validate(check).model_dump() for check in failed]
        return report | {"checks": checks, "problems": [str(error)], "ok": False}
    backend = recognizer.report
    problems = [*backend.warnings, *map(str, backend.fallbacks)]
    findings = {"sample_text": text, "problems": problems, "ok": not problems}
    described = Backend.of(recognizer.name, backend).model_dump(exclude={"version"})  # it is in "portavox"
    return report | described | findings


def sections(report: Report) -> Iterator[str]:
    """Yield the report as text: its tables, and then its problems."""
    yield _table(("Item", "Value"), list(_summary_rows(report)))
    if report["checks"]:
        header = ("Check", "Precision", "Signal to noise", "Floor", "Result")
        yield _table(header, [_check_row(check) for check in report["checks"]])
    if kernels := report.get("kernels"):
        header = ("Operation", "Runs as", "Plain", "Fast", "Reason")
        yield _table(header, [_kernel_row(choice) for choice in kernels])
    yield (
        "\n".join(f"Problem: {printable(problem)}" for problem in report["problems"]) or "No problems found."
    )


def _summary_rows(report: Report) -> Iterator[tuple[str, str]]:
    yield "Portavox", report["portavox"]
    yield "System", report["system"]
    yield "Runtime", report["runtime"]
    yield "Device", f"{report['device']} ({report['name']})"
    yield "Architecture", report["architecture"]
    yield "Memory", f"{report['memory_bytes'] / 2**30:.1f} GiB"
    if "model" not in report:
        return
    if others := report["other_devices"]:
        yield "Other devices", f"{', '.join(others)} (--device all serves on every card)"
    yield "CPU threads", str(report["threads"])
    yield "Model", printable(report["model"])
    yield "Precision", f"{report['precision']} ({report['precision_reason']})"
    yield "TF32", "on" if report["tf32"] else "off"
    yield "Convolution", report["convolution"]
    if any(fallback["operation"] == "graph" for fallback in report["fallbacks"]):
        yield "Graph capture", "failed"
    else:
        yield "Graph capture", "on" if report["graphs"] else "off"
    yield "Sample heard as", report["sample_text"]


def _check_row(check: Report) -> tuple[str, ...]:
    ratio = "none" if check["snr_db"] is None else f"{check['snr_db']:.1f} dB"
    result = "passed" if check["passed"] else "FAILED"
    return check["operation"], check["precision"], ratio, f"{check['floor_db']:g} dB", result


def _kernel_row(choice: Report) -> tuple[str, ...]:
    times = ("" if choice[name] is None else f"{choice[name]:.3f} ms" for name in ("plain_ms", "fast_ms"))
    return choice["operation"], choice["running"], *times, choice["reason"]


def _table(header: Sequence[str], rows: Sequence[Sequence[str]]) -> str:
    """Return a Markdown table, which reads as well in a terminal as in an issue tracker."""
    widths = [max(map(len, column)) for column in zip(header, *rows, strict=True)]
    lines = [header, ["-" * width for width in widths], *rows]
    return "\n".join(f"| {' | '.join(map(str.ljust, line, widths))} |" for line in lines)
