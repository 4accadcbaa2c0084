"""Writes the report, as JSON and as a table."""

import json
import math
from collections.abc import Sequence
from dataclasses import asdict

from kit.context import Context
from kit.step import Outcome

VERSION = 1


def passed(outcomes: Sequence[Outcome]) -> bool:
    return all(outcome.status != "failed" for outcome in outcomes)


def write(context: Context, outcomes: Sequence[Outcome], seconds: float, complete: bool) -> None:
    """Write report.json and report.txt for the steps so far."""
    report = {
        "version": VERSION,
        "passed": complete and passed(outcomes),
        "complete": complete,
        "size": context.size_name,
        "seconds": round(seconds, 1),
        "steps": [asdict(outcome) for outcome in outcomes],
    }
    strict = json.loads(json.dumps(report), parse_constant=lambda _: None)  # JSON has no NaN
    (context.out / "report.json").write_text(json.dumps(strict, indent=1) + "\n")
    lines = [*map(table, outcomes), conclusion(context, outcomes, seconds) if complete else "Unfinished."]
    (context.out / "report.txt").write_text("\n".join(lines) + "\n", encoding="utf-8")


def table(outcome: Outcome) -> str:
    lines = [f"{outcome.name}: {outcome.status} in {outcome.seconds:.0f} s"]
    for finding in outcome.findings:
        figures = [f"{name} {_number(value)}" for name, value in finding.figures.items()]
        lines.append(
            f"  {finding.name:<34} {finding.status:<8} {'  '.join([*figures, finding.note])}".rstrip()
        )
    return "\n".join(lines)


def conclusion(context: Context, outcomes: Sequence[Outcome], seconds: float) -> str:
    """Return the report's last line."""
    failed = ", ".join(outcome.name for outcome in outcomes if outcome.status == "failed")
    result = f"FAILED: {failed}." if failed else "PASSED, with no fallback."
    return f"{result} Device {context.device}, {context.size_name} size, random weights, {seconds:.0f} s."


def _number(value: float) -> str:
    return f"{value:,.0f}" if math.isfinite(value) and abs(value) >= 100 else f"{value:.3g}"
