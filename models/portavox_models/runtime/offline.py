"""Batches and runs a list of tasks that are all known in advance. A server forms its batches itself."""

from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor

from portavox_models.accelerator import shapes
from portavox_models.runtime.runner import Runner
from portavox_models.tasks import ResultType, Task

MAX_CPU_BATCH_SIZE = 8
MAX_CPU_BATCH_SECONDS = 240.0


def run_tasks(runner: Runner, tasks: Sequence[Task[ResultType]]) -> list[ResultType]:
    """Return each task's result, in order. Clips of similar length share a batch, to save padding."""
    by_length = sorted(range(len(tasks)), key=lambda index: len(tasks[index].waveform))
    results = run_batches(runner, _batches(runner, [tasks[index] for index in by_length]))
    by_index = dict(zip(by_length, results, strict=True))
    return [by_index[index] for index in range(len(tasks))]


def run_batches(runner: Runner, batches: Iterator[Sequence[Task[ResultType]]]) -> list[ResultType]:
    """Return the results of all batches in one list.

    While an accelerator computes a batch, a thread finishes the one before and prepares the one after.
    """
    if not runner.placement.fixed_shapes:
        return [result for batch in batches for result in runner.run(batch)]
    with ThreadPoolExecutor(1, "batch") as host:
        finishing = []
        prepared = runner.prepare(next(batches, []))
        for upcoming in batches:
            preparing = host.submit(runner.prepare, upcoming)
            finishing.append(host.submit(runner.finish, runner.compute(prepared)))
            prepared = preparing.result()
        last_results = runner.finish(runner.compute(prepared))
        return [result for future in finishing for result in future.result()] + last_results


def _batches(runner: Runner, tasks: Sequence[Task[ResultType]]) -> Iterator[list[Task[ResultType]]]:
    """Group tasks that come shortest first, so each sets the padded length of the batch that it joins."""
    max_size, max_seconds = MAX_CPU_BATCH_SIZE, MAX_CPU_BATCH_SECONDS
    if runner.placement.fixed_shapes:
        max_size, max_seconds = shapes.batch_limits(runner.report)
    batch: list[Task[ResultType]] = []
    for task in tasks:
        seconds = runner.padded_seconds([len(task.waveform)] * (len(batch) + 1))
        if batch and (len(batch) == max_size or seconds > min(max_seconds, runner.max_batch_seconds)):
            yield batch
            batch = []
        batch.append(task)
    if batch:
        yield batch
