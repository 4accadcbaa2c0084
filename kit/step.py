"""Runs a step in a process of its own, so that a crash or a hung driver does not affect the other steps."""

import json
import logging
import os
import pickle
import signal
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import asdict, dataclass
from pathlib import Path
from pkgutil import resolve_name

from kit import stubs
from kit.context import Context, Finding, Status, failure
from kit.plan import Step

_running_groups: set[int] = set()  # the process group of each step that is running


@dataclass(frozen=True)
class Outcome:
    """The result of a whole step."""

    name: str
    status: Status
    seconds: float
    findings: list[Finding]


def findings(step: Step, context: Context) -> Iterator[Finding]:
    """Run a step in this process. An exception ends it with a failed finding."""
    arguments = [context.half if each == "16-bit" else each for each in step.arguments]
    try:
        yield from resolve_name(step.function)(context, *arguments)
    except Exception as error:
        yield failure("error", error)


def run(step: Step, context: Context, environment: dict[str, str], deadline: float) -> tuple[Outcome, str]:
    """Run a step in a new process, and return its outcome and its log.

    Findings that it wrote before it died, or ran past `deadline`, are kept.
    """
    start = time.monotonic()
    findings_file = context.work / f"{step.name}.jsonl"
    log = context.work / f"{step.name}.log"
    findings_file.touch()
    with log.open("w") as output:
        command = [sys.executable, "-u", "-m", __name__, str(findings_file)]
        process = subprocess.Popen(
            command, stdin=subprocess.PIPE, stdout=output, stderr=output, env=environment, process_group=0
        )
    _running_groups.add(process.pid)
    try:
        process.communicate(pickle.dumps((step, context)), deadline - start)
        problem = f"Its process ended with status {process.returncode}." if process.returncode else ""
    except subprocess.TimeoutExpired:
        problem = f"It ran out of time after {time.monotonic() - start:.0f} s."
    finally:
        _kill(process.pid)
    with suppress(subprocess.TimeoutExpired):  # a process inside a hung driver outlives even a kill
        process.wait(1)

    found = [Finding(**json.loads(line)) for line in findings_file.read_text().split("\n")[:-1]]
    if problem or not found:
        found.append(Finding("process", "failed", problem or "It found nothing."))
    outcome = Outcome(step.name, _overall_status(found), round(time.monotonic() - start, 1), found)
    return outcome, log.read_text(errors="replace")


def _overall_status(found: list[Finding]) -> Status:
    statuses = {finding.status for finding in found}
    if "failed" in statuses:
        return "failed"
    return "passed" if "passed" in statuses else "skipped"


def kill_all() -> None:
    for group in list(_running_groups):
        _kill(group)


def _kill(group: int) -> None:
    """Kill a step's process group, which includes any server that it started."""
    _running_groups.discard(group)
    with suppress(ProcessLookupError):
        os.killpg(group, signal.SIGKILL)


if __name__ == "__main__":
    stubs.install()
    logging.basicConfig(format="%(message)s")
    with Path(sys.argv[1]).open("w", buffering=1) as lines:
        for each in findings(*pickle.load(sys.stdin.buffer)):
            lines.write(json.dumps(asdict(each)) + "\n")
    os._exit(0)  # a normal exit would spend seconds on tearing PyTorch down
