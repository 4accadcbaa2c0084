"""Run every step within its time, and report. The exit status is 0 if all passed with no fallback."""

import argparse
import os
import signal
import sys
import tempfile
import time
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path

from kit import plan, report, step
from kit.context import SIZES, Context
from kit.plan import Stage, Step


def main(arguments: Sequence[str] | None = None) -> int:
    options = _parse(arguments)
    log = options.out / "log.txt"
    outcomes: list[step.Outcome] = []
    start = deadline = time.monotonic()
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as work, log.open("w", 1, "utf-8") as logs:
        context = Context(
            options.data, Path(work), options.out, options.device, options.size or "full", "bf16"
        )
        stages = plan.stages_with(options.only) if options.only else plan.STAGES
        for stage in (plan.DEVICE, *stages):
            deadline += stage.seconds * options.minutes / plan.MINUTES
            for outcome, text in _run_stage(stage, context, deadline):
                outcomes.append(outcome)
                logs.write(f"== {outcome.name}\n{text}\n")
                print(report.table(outcome), flush=True)
            if stage is plan.DEVICE and (device := outcomes[0].findings[0].details):
                size = options.size or ("small" if device["backend"] == "cpu" else "full")
                context = replace(context, device=device["device"], size_name=size, half=device["half"])
            # Write the report after each stage, since a borrowed machine may be taken away at any time.
            report.write(context, outcomes, time.monotonic() - start, complete=stage is stages[-1])
    print(report.conclusion(context, outcomes, time.monotonic() - start))
    return 0 if report.passed(outcomes) else 1


def _run_stage(stage: Stage, context: Context, deadline: float) -> Iterator[tuple[step.Outcome, str]]:
    """Run a stage's steps in parallel, and yield each one's outcome and log."""

    def run(each: Step) -> tuple[step.Outcome, str]:
        return step.run(each, context, _environment(stage, each, context), deadline)

    with ThreadPoolExecutor(len(stage.steps)) as pool:
        try:
            yield from pool.map(run, stage.steps)
        finally:
            step.kill_all()  # Ctrl-C does not reach the steps, since each has its own process group


def _environment(stage: Stage, each: Step, context: Context) -> dict[str, str]:
    """Return a step's environment. The user's PORTAVOX_ variables are dropped, to test the defaults."""
    environment = {name: value for name, value in os.environ.items() if not name.startswith("PORTAVOX_")}
    cache = context.work / "cache"
    if len(stage.steps) > 1:
        # Parallel steps disturb each other's kernel timings, so later steps must not reuse their caches.
        cache /= each.name
        environment.setdefault("OMP_NUM_THREADS", str(max(1, len(os.sched_getaffinity(0)) // 4)))
    return environment | {"PORTAVOX_CACHE_DIR": str(cache), "HF_HUB_OFFLINE": "1", "no_proxy": "127.0.0.1"}


def _parse(arguments: Sequence[str] | None) -> argparse.Namespace:
    parser = argparse.ArgumentParser("run.sh", description=__doc__)
    parser.add_argument("out", type=Path, metavar="OUT_DIR", help="for the report, the profile and the log")
    parser.add_argument("--device", default="auto", help="as for portavox serve (default: auto)")
    parser.add_argument("--size", choices=SIZES, help="of the timed models (default: small on a CPU only)")
    parser.add_argument(
        "--minutes", type=float, default=plan.MINUTES, help="for the whole run (default: 9.5)"
    )
    parser.add_argument(
        "--only", action="append", metavar="STEP", help="run this step alone; repeat for more"
    )
    parser.add_argument("--data", type=Path, required=True, help=argparse.SUPPRESS)
    options = parser.parse_args(arguments)
    if not 0 < options.minutes < 10_000:
        parser.error("--minutes must be above 0 and below 10000")
    names = [each.name for stage in plan.STAGES for each in stage.steps]
    for prefix in options.only or ():
        if not any(name.startswith(prefix) for name in names):
            parser.error(f"there is no step {prefix!r}; the steps are {', '.join(names)}")
    try:
        options.out.mkdir(parents=True, exist_ok=True)
        (options.out / "log.txt").touch()
    except OSError as error:
        parser.error(f"cannot write to {options.out}: {error.strerror}")
    return options


if __name__ == "__main__":
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        sys.exit(main())
    except KeyboardInterrupt:
        sys.exit(130)
