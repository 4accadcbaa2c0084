"""Starts a model on a device: opens the device, converts the model, validates it and writes the report."""

import logging
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import get_args

import torch
from torch import Tensor

from portavox_models.accelerator import faults, host, memory, runtime, sharing, triton
from portavox_models.accelerator.detection import Device
from portavox_models.accelerator.native import Library
from portavox_models.accelerator.placement import Convolution, Placement, Precision
from portavox_models.accelerator.report import CheckFailedError, DeviceReport, Fallback
from portavox_models.errors import DeviceError, DeviceLostError, OutOfMemoryError
from portavox_models.kernels import registry
from portavox_models.kernels.cpu import native
from portavox_models.nn.model import Model
from portavox_models.results import Waveform
from portavox_models.runtime.selftest import plan, validation
from portavox_models.runtime.selftest.known_answer import KnownAnswer
from portavox_models.runtime.selftest.plan import KernelPlan
from portavox_models.runtime.selftest.trials import Trials

logger = logging.getLogger(__name__)


def start(
    build: Callable[[], Model],
    fingerprint: str,
    sample: Waveform,
    *,
    device: str = "auto",
    precision: str = "auto",
    convolution: Convolution = "auto",
    tf32: bool = False,
    graphs: bool = True,
    force_graphs: bool = False,
    force_precision: bool = False,
    optimised_kernels: bool = True,
) -> tuple[Model, Placement, DeviceReport, KnownAnswer | None]:
    """Build a model and make it ready for inference. Call this on the thread that will run the model.

    `build` returns the reference model. It is called a second time if the precision falls back to FP32.
    Without `optimised_kernels`, no Triton, spectral or native kernel runs.
    """
    _require_one_of("precision", precision, ("auto", *get_args(Precision)))
    _require_one_of("convolution", convolution, get_args(Convolution))
    with _explained_faults():
        choice = runtime.open_device(device, tf32)
    chosen, threads = choice.device, host.limit_threads()
    if _emulated(chosen, precision):
        logger.warning("%s only emulates BF16, which is slow. Prefer --precision auto.", chosen.name)
    if not optimised_kernels:
        convolution = "direct"
    requested = validation.requested_placement(chosen, precision, convolution)
    graphs, graph_warnings = _choose_graphs(chosen, graphs, force_graphs)
    trials = _trials(chosen, graphs, fingerprint, precision) if optimised_kernels else None
    library, native_choice = (
        native.choose() if optimised_kernels and chosen.backend == "cpu" else (None, None)
    )
    key = (fingerprint, chosen, precision, convolution, tf32, trials, library, registry.implementations())
    with _explained_faults():
        model, found, cached = _convert(
            build, torch.as_tensor(sample), requested, key, precision, force_precision, trials, library
        )
    memory.trim_heap()  # weights that were stored in 16 bits have passed through the heap in FP32
    if any(choice.operation == native.OPERATION for choice in found.kernels):
        native_choice = None  # a trial chose, and its result is reported instead
    if native_choice and library and not found.placement.native:
        native_choice = replace(native_choice, running="plain", reason="A check failed with them.")
    report = DeviceReport(
        **chosen.summary(),
        integrated=chosen.integrated,
        processes=sharing.processes_on_device(),
        precision=validation.precision_of(found.placement),
        precision_reason=_precision_reason(chosen, precision, requested, found.placement),
        convolution=found.placement.convolution,
        tf32=tf32,
        threads=threads,
        graphs=graphs,
        checks=tuple(found.checks),
        checks_cached=cached,
        warnings=(*choice.warnings, *graph_warnings, *found.warnings),
        other_devices=tuple(other.label for other in choice.others),
        fallbacks=found.fallbacks,  # not a copy, so that a kernel that fails later shows in the report
        kernels=(*found.kernels, native_choice) if native_choice else tuple(found.kernels),
    )
    for fallback in found.fallbacks:
        logger.warning("%s", fallback)
    return model, found.placement, report, found.known_answer


def _choose_graphs(device: Device, wanted: bool, force: bool) -> tuple[bool, list[str]]:
    """Return whether to capture graphs, and a warning if the device's runtime may replay them wrongly."""
    if not (wanted and device.has_graphs):
        return False, []
    if not device.graph_fault:
        return True, []
    if force:
        warning = f"Graphs are on because of --force-graphs. {device.graph_fault}"
    else:
        warning = f"Graphs are off, which costs speed. {device.graph_fault} --force-graphs turns them on."
    logger.warning(warning)
    return force, [warning]


def _trials(device: Device, graphs: bool, *key: object) -> Trials | None:
    """Set up the trials of Triton and spectral kernels. A CPU has none of these: see `native_trial`."""
    if device.backend == "cpu":
        return None
    marker_path = plan.cache_path(device, triton.installation(), *key)
    memory_bytes = device.memory_bytes // sharing.processes_on_device()
    return Trials(marker_path, memory_bytes, graphs, triton.why_not(device))


@contextmanager
def _explained_faults() -> Iterator[None]:
    """Turn PyTorch's out-of-memory and device-lost errors into Portavox's own."""
    try:
        yield
    except (RuntimeError, MemoryError) as error:
        cause = faults.describe(error)
        if faults.is_out_of_memory(error):
            raise OutOfMemoryError(
                f"The device has too little free memory for the model: {cause}."
            ) from error
        if faults.is_device_lost(error):
            raise DeviceLostError(f"The device failed at start-up: {cause}.") from error
        raise


def _convert(
    build: Callable[[], Model],
    sample: Tensor,
    requested: Placement,
    key: object,
    precision: str,
    force: bool,
    trials: Trials | None,
    library: Library | None,
) -> tuple[Model, KernelPlan, bool]:
    """Return the converted model, its plan, and whether that plan came from the cache."""
    model = build()
    path = plan.cache_path(key, type(model.head).__name__)
    if found := plan.load(path, requested, library):
        validation.apply_plan(model, found)
        return model, found, True
    found = KernelPlan(requested)
    with_native = validation.native_placement(requested, library, precision, model) if library else None
    failure = validation.validate(model, sample, found, trials, with_native)
    if failure and precision == "auto" and (requested.precision != "fp32" or found.placement.native):
        del model
        memory.release(requested.device)
        to_fp32 = Fallback("precision", "FP32", validation.explain(failure))
        model, found = build(), KernelPlan(replace(requested, precision="fp32"), found.checks, [to_fp32])
        failure = validation.validate(model, sample, found, trials)
    if not failure:
        plan.save(path, found)
    elif force:
        found.warnings.append(f"{validation.explain(failure)} Running on because of --force-precision.")
        logger.warning(found.warnings[-1])
    else:
        other = "--device cpu" if failure.precision == "fp32" else "--precision auto"
        raise CheckFailedError(
            f"This device does not compute the model correctly. {validation.explain(failure)} "
            f"Use {other}, or --force-precision to run regardless.",
            found.checks,
        )
    return model, found, False


def _precision_reason(device: Device, named: str, requested: Placement, found: Placement) -> str:
    if named == "auto" and found.int8:
        return "the fastest on this CPU, and measured to be as accurate for this family"
    if validation.precision_of(found) != validation.precision_of(requested):
        return f"{validation.precision_of(requested).upper()} failed its check"
    if named == "auto":
        return f"{device.architecture} has {'native' if device.native_bf16 else 'no native'} BF16"
    if _emulated(device, named):
        return f"asked for, though {device.architecture} only emulates it"
    return "asked for"


def _emulated(device: Device, precision: str) -> bool:
    return precision == "bf16" and not device.native_bf16


def _require_one_of(option: str, value: str, choices: tuple[str, ...]) -> None:
    if value not in choices:
        raise DeviceError(f"Unknown {option} {value!r}: use {', '.join(choices[:-1])} or {choices[-1]}.")
