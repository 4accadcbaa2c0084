"""How fast a model runs on this device, and how much of the device's arithmetic that uses."""

import gc
import math
import statistics
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.modules.module import register_module_forward_hook

from portavox_models.accelerator import detection, memory
from portavox_models.accelerator.placement import Placement
from portavox_models.errors import DeviceError
from portavox_models.kernels.attention import Attention, RelativeAttention
from portavox_models.kernels.convolution import WideConv
from portavox_models.kernels.linear import Linear
from portavox_models.kernels.registry import Kernel, OptimisedKernel, optimise
from portavox_models.kernels.spectral import SpectralConv
from portavox_models.recognizer import Recognizer
from portavox_models.results import SAMPLE_RATE
from portavox_models.runtime.selftest import validation
from portavox_models.starter import sample
from portavox_models.tasks import (
    Transcribe,
)

LEAST_RUNS, LEAST_SECONDS = 3, 1.0  # for each figure
OVERLAPPED_BATCHES = 4  # in a run on a GPU, whose host works on one batch while it computes another
CPU_PEAK_SIZE, GPU_PEAK_SIZE = 2048, 8192  # of the square product that measures the peak
LEAST_PEAK_ROWS, PEAK_SECONDS = 64, 1.0  # a slow precision multiplies fewer rows, to take about this long


@dataclass(frozen=True)
class Measurement:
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
        if isinstance(kernel, SpectralConv):
            self.convolution = "spectral"
        elif isinstance(kernel, WideConv) and kernel.is_centred:
            self.convolution = self.convolution or "direct"
        operation = kernel.reference_type if isinstance(kernel, OptimisedKernel) else type(kernel)
        if operation is Attention:
            terms = 2 * args[1].shape[2]
        elif operation is RelativeAttention:
            terms = 4 * out.shape[2]
        elif kernel.fan_in:
            terms = kernel.fan_in
        else:
            return
        self.flops += 2 * terms * out.numel()


def measure(
    load: Callable[..., Recognizer],
    precision: str,
    convolution: str,
    batch_sizes: Sequence[int],
    seconds: float,
) -> Iterator[Measurement]:
    """`load` takes a precision and a convolution. With `auto`, a model that has the choice runs both ways."""
    ran = None
    for row in _measure(load, precision, convolution, batch_sizes, seconds):
        ran = row.convolution
        yield row
    if convolution == "auto" and ran:
        other = "direct" if ran == "spectral" else "spectral"
        rows = _measure(load, precision, other, batch_sizes, seconds)
        yield from (row for row in rows if row.convolution == other)  # or every layer fell back


def _measure(
    load: Callable[..., Recognizer],
    precision: str,
    convolution: str,
    batch_sizes: Sequence[int],
    seconds: float,
) -> Iterator[Measurement]:
    gc.collect()  # the model before this one
    recognizer = load(precision=precision, convolution=convolution)
    report = recognizer.report
    if precision not in ("auto", report.precision):
        raise DeviceError(f"{report.precision_reason}.")
    yield from measure_loaded(recognizer, batch_sizes, seconds)


def measure_loaded(
    recognizer: Recognizer, batch_sizes: Sequence[int], seconds: float
) -> Iterator[Measurement]:
    report = recognizer.report
    placement = validation.requested_placement(
        detection.choose(report.device).device, report.precision, "auto"
    )
    peak = _peak_flops(placement)
    clip = np.resize(sample.waveform(), round(seconds * SAMPLE_RATE))
    for size in batch_sizes:
        memory.release(placement.device)
        jobs, work = [Transcribe(clip)] * size, FlopCounter()
        recognizer.run(jobs[:1])  # projects the positions, which later runs do not repeat
        with recognizer.runner.graphs.paused(), register_module_forward_hook(work):  # a replay calls no hook
            recognizer.run(jobs)
        elapsed = _seconds_per_batch(recognizer, jobs)
        yield Measurement(
            model=recognizer.name,
            device=report.device,
            device_name=report.name,
            precision=report.precision,
            convolution=work.convolution,
            batch_size=size,
            rtfx=size * seconds / elapsed,
            memory_bytes=recognizer.memory_bytes(),
            gflops=work.flops / elapsed / 1e9,
            peak_gflops=peak / 1e9,
            share_of_peak=work.flops / elapsed / peak,
            fallbacks=tuple(map(str, report.fallbacks)),
        )


def _seconds_per_batch(recognizer: Recognizer, jobs: list[Transcribe]) -> float:
    batches = [jobs]
    if recognizer.report.backend != "cpu":
        recognizer.run(jobs)  # captures its graphs
        batches *= OVERLAPPED_BATCHES
    return statistics.median(times(lambda: list(recognizer.runner.run_all(batches)))) / len(batches)


def _peak_flops(placement: Placement) -> float:
    """The best rate of a large linear layer, by the same code that the models use."""
    size = CPU_PEAK_SIZE if placement.device.type == "cpu" else GPU_PEAK_SIZE
    square = torch.randn(size, size) / size
    layer, x = optimise(Linear(square), placement), square.to(placement.device, placement.dtype)

    def seconds_for(rows: int) -> float:
        # Reading a result waits for the device.
        return min(times(lambda: float([layer(x[:rows]) for _ in range(4)][-1][0, 0])))

    rows = min(size, LEAST_PEAK_ROWS * math.ceil(PEAK_SECONDS / seconds_for(LEAST_PEAK_ROWS)))
    return 4 * 2 * rows * size**2 / seconds_for(rows)


def times(run: Callable[[], object]) -> list[float]:
    taken: list[float] = []
    while len(taken) < LEAST_RUNS or sum(taken) < LEAST_SECONDS:
        start = time.perf_counter()
        run()
        taken.append(time.perf_counter() - start)
    return taken
