"""Measures how fast a model runs on this device, and what share of the peak FLOP rate it reaches."""

import gc
import math
import statistics
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.modules.module import register_module_forward_hook

from portavox_models.accelerator import detection, memory
from portavox_models.accelerator.placement import Placement
from portavox_models.errors import DeviceError
from portavox_models.kernels.attention import Attention, RelativeAttention
from portavox_models.kernels.convolution import WideConv
from portavox_models.kernels.fusion import unfused
from portavox_models.kernels.linear import Linear
from portavox_models.kernels.registry import Kernel, OptimisedKernel, optimise
from portavox_models.results import SAMPLE_RATE
from portavox_models.runtime.offline import run_batches
from portavox_models.runtime.runner import Runner
from portavox_models.runtime.selftest import validation
from portavox_models.starter import sample
from portavox_models.tasks import Transcribe

# Each figure is timed at least this often, and for at least this long.
MIN_TIMED_RUNS = 3
MIN_TIMED_SECONDS = 1.0
# A timed run on an accelerator has this many batches, so that the host's work overlaps the device's.
OVERLAPPED_BATCHES = 4
# The side of the square matrices whose product measures the peak FLOP rate.
CPU_PEAK_SIZE = 2048
GPU_PEAK_SIZE = 8192
# In a slow precision that product has fewer rows, so that it takes about PEAK_SECONDS.
MIN_PEAK_ROWS = 64
PEAK_SECONDS = 1.0


class LoadedModel(Protocol):
    """The part of a `Recognizer` that a benchmark needs."""

    name: str
    runner: Runner


@dataclass(frozen=True)
class Measurement:
    """The speed of one model in one precision, at one batch size."""

    model: str
    device: str
    device_name: str
    precision: str
    convolution: str | None  # None for a model without wide convolutions
    batch_size: int
    rtfx: float
    memory_bytes: int
    gflops: float  # of the products that were really computed, so spectral convolution counts for less
    peak_gflops: float
    share_of_peak: float
    fallbacks: tuple[str, ...]


class FlopCounter:
    """A forward hook that adds up the kernels' floating-point operations."""

    def __init__(self) -> None:
        self.flops = 0.0
        self.convolution: str | None = None

    def __call__(self, kernel: nn.Module, args: tuple[Any, ...], out: Tensor) -> None:
        if not isinstance(kernel, Kernel):
            return
        if kernel.backend == "spectral":
            self.convolution = "spectral"
        elif isinstance(kernel, WideConv) and kernel.is_centred:
            self.convolution = self.convolution or "direct"
        operation = kernel.reference_type if isinstance(kernel, OptimisedKernel) else type(kernel)
        # `terms` is the number of multiply-adds for each element of the output.
        if issubclass(operation, Attention):
            terms = 2 * args[1].shape[2]
        elif operation is RelativeAttention:
            terms = 4 * out.shape[2]
        elif kernel.fan_in:
            terms = kernel.fan_in
        else:
            return
        self.flops += 2 * terms * out.numel()


def measure(
    load: Callable[..., LoadedModel],
    precision: str,
    convolution: str,
    batch_sizes: Sequence[int],
    seconds: float,
) -> Iterator[Measurement]:
    """Load a model, and yield a measurement for each batch size on clips of `seconds`.

    With the convolution `auto`, a model that has wide convolutions is measured with both kinds.
    """
    ran = None
    for row in _measure(load, precision, convolution, batch_sizes, seconds):
        ran = row.convolution
        yield row
    if convolution == "auto" and ran:
        other = "direct" if ran == "spectral" else "spectral"
        rows = _measure(load, precision, other, batch_sizes, seconds)
        # If every layer fell back to the first kind, these rows would only repeat the earlier ones.
        yield from (row for row in rows if row.convolution == other)


def _measure(
    load: Callable[..., LoadedModel],
    precision: str,
    convolution: str,
    batch_sizes: Sequence[int],
    seconds: float,
) -> Iterator[Measurement]:
    gc.collect()  # frees the model that was measured before this one
    recognizer = load(precision=precision, convolution=convolution)
    report = recognizer.runner.report
    if precision not in ("auto", report.precision):
        raise DeviceError(f"{report.precision_reason}.")
    yield from measure_loaded(recognizer, batch_sizes, seconds)


def measure_loaded(
    recognizer: LoadedModel, batch_sizes: Sequence[int], seconds: float
) -> Iterator[Measurement]:
    """Yield a measurement for each batch size, for a model that is already loaded."""
    report = recognizer.runner.report
    placement = validation.requested_placement(
        detection.choose(report.device).device, report.precision, "auto"
    )
    peak = _peak_flops(placement)
    clip = np.resize(sample.waveform(), round(seconds * SAMPLE_RATE))
    for size in batch_sizes:
        memory.release(placement.device)
        tasks = [Transcribe(clip)] * size
        work = FlopCounter()
        recognizer.runner.run(tasks[:1])  # so that work that only a first run does is not counted
        # Neither a graph's replay nor a fused kernel calls a hook.
        with (
            recognizer.runner.graphs.paused(),
            unfused(recognizer.runner.model),
            register_module_forward_hook(work),
        ):
            recognizer.runner.run(tasks)
        elapsed = _seconds_per_batch(recognizer.runner, tasks)
        yield Measurement(
            model=recognizer.name,
            device=report.device,
            device_name=report.name,
            precision=report.precision,
            convolution=work.convolution,
            batch_size=size,
            rtfx=size * seconds / elapsed,
            memory_bytes=recognizer.runner.memory_bytes(),
            gflops=work.flops / elapsed / 1e9,
            peak_gflops=peak / 1e9,
            share_of_peak=work.flops / elapsed / peak,
            fallbacks=tuple(map(str, report.fallbacks)),
        )


def _seconds_per_batch(runner: Runner, tasks: list[Transcribe]) -> float:
    batches = [tasks]
    if runner.report.backend != "cpu":
        runner.run(tasks)  # captures its graphs
        batches *= OVERLAPPED_BATCHES
    return statistics.median(times(lambda: run_batches(runner, iter(batches)))) / len(batches)


def _peak_flops(placement: Placement) -> float:
    """Return the best FLOP rate of a large linear layer, run by the same code that the models use."""
    size = CPU_PEAK_SIZE if placement.device.type == "cpu" else GPU_PEAK_SIZE
    square = torch.randn(size, size) / size
    layer = optimise(Linear(square), placement)
    x = square.to(placement.device, placement.dtype)

    def seconds_for(rows: int) -> float:
        # Reading a result waits for the device.
        return min(times(lambda: float([layer(x[:rows]) for _ in range(4)][-1][0, 0])))

    rows = min(size, MIN_PEAK_ROWS * math.ceil(PEAK_SECONDS / seconds_for(MIN_PEAK_ROWS)))
    return 4 * 2 * rows * size**2 / seconds_for(rows)


def times(run: Callable[[], object]) -> list[float]:
    """Call `run` until there are enough timings, and return the seconds that each call took."""
    taken: list[float] = []
    while len(taken) < MIN_TIMED_RUNS or sum(taken) < MIN_TIMED_SECONDS:
        start = time.perf_counter()
        run()
        taken.append(time.perf_counter() - start)
    return taken
