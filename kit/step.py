"""One step in a process of its own, so that a crash or a hung driver takes no other with it."""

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

from kit.context import Context, Finding, Status, failure
from kit.plan import Step


@dataclass(frozen=True)
class Outcome:
    name: str
    status: Status
    seconds: float
    findings: list[Finding]


def findings(step: Step, context: Context) -> Iterator[Finding]:
    arguments = [context.half if each == "16-bit" else each for each in step.arguments]
    try:
        yield from resolve_name(step.function)(context, *arguments)
    except Exception as error:
        yield failure("error", error)


def run(step: Step, context: Context, environment: dict[str, str], deadline: float) -> tuple[Outcome, str]:
    """The outcome and the log. What a step found before it died, or ran past `deadline`, is kept."""
    start, record, log = (
        time.monotonic(),
        context.work / f"{step.name}.jsonl",
        context.work / f"{step.name}.log",
    )
    record.touch()
    with log.open("w") as output:
        command = [sys.executable, "-u", "-m", __name__, str(record)]
        process = subprocess.Popen(
            command, stdin=subprocess.PIPE, stdout=output, stderr=output, env=environment, process_group=0
        )
    _running.add(process.pid)
    try:
        process.communicate(pickle.dumps((step, context)), deadline - start)
        problem = f"Its process ended with status {process.returncode}." if process.returncode else ""
    except subprocess.TimeoutExpired:
        problem = f"It ran out of time after {time.monotonic() - start:.0f} s."
    finally:
        _kill(process.pid)
    with suppress(subprocess.TimeoutExpired):  # a process inside a hung driver outlives even a kill
        process.wait(1)

    found = [Finding(**json.loads(line)) for line in record.read_text().split("\n")[:-1]]
    if problem or not found:
        found.append(Finding("process", "failed", problem or "It found nothing."))
    statuses = {finding.status for finding in found}
    status: Status = "failed" if "failed" in statuses else "passed" if "passed" in statuses else "skipped"
    return Outcome(step.name, status, round(time.monotonic() - start, 1), found), log.read_text(
        errors="replace"
    )


def kill_all() -> None:
    for group in list(_running):
        _kill(group)


def _kill(group: int) -> None:
    """With any server that the step started."""
    _running.discard(group)
    with suppress(ProcessLookupError):
        os.killpg(group, signal.SIGKILL)


_running: set[int] = set()

if __name__ == "__main__":
    logging.basicConfig(format="%(message)s")
    with Path(sys.argv[1]).open("w", buffering=1) as lines:
        for each in findings(*pickle.load(sys.stdin.buffer)):
            lines.write(json.dumps(asdict(each)) + "\n")
    os._exit(0)  # tearing PyTorch down takes seconds
