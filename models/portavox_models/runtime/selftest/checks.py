"""Compares a device with FP32 on the CPU: each kind of kernel alone, then the whole encoder."""

import copy
import math
from collections.abc import Callable, Iterable, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from portavox_models.accelerator.faults import describe, is_out_of_memory, why_dead
from portavox_models.accelerator.placement import Kind, Placement
from portavox_models.accelerator.report import Check
from portavox_models.accelerator.shapes import bucket_samples
from portavox_models.decoding.decoder import decoder_for
from portavox_models.errors import CheckpointError, DeviceLostError
from portavox_models.kernels import fusion
from portavox_models.kernels.convolution import WideConv
from portavox_models.kernels.native_spectral import NativeSpectralConv
from portavox_models.kernels.registry import Kernel, optimise
from portavox_models.nn.model import Model

# The least signal-to-noise ratios that pass.
KERNEL_FLOOR_DB = 44.0
INT8_FLOOR_DB = 20.0
# Rounding errors grow through a deep model, so in 16 bits only a gross fault can be told from them.
ENCODER_FLOOR_DB = {"fp32": 30.0, "bf16": 6.0, "fp16": 6.0, "int8": 4.0}
_EXACT_DB = 150.0  # reported for equal tensors, because JSON has no infinity; FP32 cannot resolve this much


@dataclass(frozen=True)
class Call:
    """A reference kernel, and the arguments that it got while the model ran on the sample."""

    kernel: Kernel
    args: tuple[Any, ...]
    kwargs: dict[str, Any]


@dataclass(frozen=True)
class Trace:
    """What the reference model computed for the sample."""

    encoded: Tensor
    by_kind: dict[Kind, list[Call]]  # one call of each distinct kernel
    wide_convolutions: dict[str, Call]  # by module name, every layer that may become a spectral convolution

    def calls(self) -> list[Call]:
        """Return the calls of every kind."""
        return [call for calls in self.by_kind.values() for call in calls]


@torch.inference_mode()
def trace(model: Model, sample: Tensor, fixed_shapes: bool) -> Trace:
    """Run the reference model on the sample, and record what its kernels are given."""
    distinct: dict[object, Call] = {}
    wide_convolutions: dict[str, Call] = {}

    def record_call(name: str, kernel: Kernel, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        # The last call wins: the first prediction step has a state of zeros, which would test little.
        call = distinct[_signature(kernel)] = Call(kernel, *_map(Tensor.clone, (args, kwargs)))
        if isinstance(kernel, WideConv):
            wide_convolutions[name] = call

    on_cpu = Placement(fixed_shapes=fixed_shapes)
    with ExitStack() as hooks:
        for name, module in model.named_modules():
            if isinstance(module, Kernel):
                hooks.enter_context(
                    module.register_forward_pre_hook(partial(record_call, name), with_kwargs=True)
                )
            if hasattr(module, "placement"):
                vars(module)["placement"] = on_cpu
        model.encoder.exercise_kernels(sample)
        encoded = encode(model, sample, on_cpu)
        scores = decoder_for(model.head).exercise_kernels(encoded)
    if not encoded.isfinite().all() or scores.isnan().any():
        raise CheckpointError(
            "The checkpoint is damaged: even in FP32 its weights give values that are not finite."
        )
    by_kind: dict[Kind, list[Call]] = {}
    for call in distinct.values():
        by_kind.setdefault(call.kernel.kind, []).append(call)
    return Trace(encoded, by_kind, wide_convolutions)


@torch.inference_mode()
def check_kernels(operation: str, calls: Iterable[Call], placement: Placement, precision: str) -> Check:
    """Repeat these calls with the optimised kernels for `placement`, and report the worst result."""
    floor_db = INT8_FLOOR_DB if placement.int8 else KERNEL_FLOOR_DB
    ratios = (ratio for call in calls for ratio in _compare_call(call, placement))
    return run_check(operation, precision, floor_db, placement, ratios)


@torch.inference_mode()
def check_spectral(call: Call, optimised: Kernel, placement: Placement) -> Check:
    """Check a spectral convolution. It rounds only transformed weights, so the reference's stay unrounded."""
    ratios = _compare_kernels(call, call.kernel, optimised, placement)
    if isinstance(optimised, NativeSpectralConv) and optimised.is_quantized:
        precision, floor_db = "int8", INT8_FLOOR_DB
    else:
        precision, floor_db = placement.precision_of(optimised.kind), KERNEL_FLOOR_DB
    return run_check("spectral_convolution", precision, floor_db, placement, ratios)


@torch.inference_mode()
def check_encoder(
    model: Model, sample: Tensor, expected: Tensor, placement: Placement, precision: str
) -> Check:
    """Compare the converted encoder's output for the sample with the reference's."""

    def ratios() -> Iterable[float]:
        yield snr_db(encode(model, sample, placement), expected)

    return run_check("encoder", precision, ENCODER_FLOOR_DB[precision], placement, ratios())


@torch.inference_mode()
def check_fused(model: Model, sample: Tensor, placement: Placement, precision: str) -> Check:
    """Require the same frames and tokens from the fused kernels as from their parts, called one by one.

    They must match exactly, because INT8 would magnify a difference in the last bit into one like a fault's.
    """

    def transcribe() -> list[Tensor]:
        frames = encode(model, sample, placement)
        [found] = decoder_for(model.head).decode(frames, torch.tensor([frames.shape[1]]))
        tokens = torch.tensor([found.ids, found.starts, found.ends])
        return [frames, tokens, torch.tensor(found.logprobs), model.encoder.exercise_kernels(sample)]

    def ratios() -> Iterable[float]:
        with fusion.unfused(model):
            expected = transcribe()
        for output, wanted in zip(transcribe(), expected, strict=True):
            yield snr_db(output, wanted) if output.shape == wanted.shape else 0.0

    return run_check(fusion.OPERATION, precision, _EXACT_DB, placement, ratios())


@torch.inference_mode()
def encode(model: Model, sample: Tensor, placement: Placement) -> Tensor:
    """Encode the sample, padded as a request would be, so that the masks are exercised too."""
    length = len(sample)
    audio = F.pad(sample, (0, bucket_samples(length) - length if placement.fixed_shapes else 0))
    with placement.autocast():
        encoded: Tensor = model.encoder(audio[None].to(placement.device), [length])
    return encoded[:, : model.encoder.frames(length)]


def snr_db(found: Tensor, expected: Tensor) -> float:
    """Return the signal-to-noise ratio in decibels, or NaN if either tensor is not finite."""
    found, expected = found.detach().cpu().double(), expected.detach().double()
    signal, noise = float(expected.square().sum()), float((found - expected).square().sum())
    if not math.isfinite(noise):
        return math.nan
    if noise == 0:
        return _EXACT_DB
    if signal == 0:
        return -_EXACT_DB
    return min(10 * math.log10(signal / noise), _EXACT_DB)


def median_frame_snr_db(found: Tensor, expected: Tensor) -> float:
    """Return the median over [frames, dim] of each frame's signal-to-noise ratio, or NaN as `snr_db` does.

    A healthy encoder magnifies rounding in a few frames, which moves the whole clip's ratio by over 20 dB.
    """
    ratios = [snr_db(*frame) for frame in zip(found.cpu(), expected, strict=True)]
    return float(torch.tensor(ratios).median())


def check_from_ratios(operation: str, precision: str, floor_db: float, ratios: Sequence[float]) -> Check:
    """Return a check that passes if the lowest of these signal-to-noise ratios reaches `floor_db`."""
    if any(map(math.isnan, ratios)):
        return Check(operation, precision, floor_db, error="values that are not finite")
    worst = math.floor(min(ratios) * 10) / 10
    return Check(operation, precision, floor_db, snr_db=worst, passed=worst >= floor_db)


def worst_of(checks: Iterable[Check]) -> Check:
    return min(checks, key=lambda check: (check.passed, check.snr_db or 0))


def with_rounded_weights(kernel: Kernel, placement: Placement) -> Kernel:
    """Copy a reference. The copy stays in FP32, with its weights rounded to the type that they will have."""
    dtype = placement.dtype_of(kernel.kind)
    return copy.deepcopy(kernel, memo={id(tensor): _rounded(dtype, tensor) for tensor in _weights(kernel)})


def compare(
    reference: Kernel, optimised: Callable[..., Any], args: tuple[Any, ...], device: torch.device
) -> list[float]:
    """Return the signal-to-noise ratio of each output. The reference gets the same inputs, in FP32."""
    found = optimised(*to_device(args, device))
    return _ratios(found, reference(*_map(partial(_rounded, torch.float32), args)))


def to_device(value: Any, device: torch.device) -> Any:
    """Copy every tensor in nested tuples, lists and dicts to the device."""
    return _map(lambda tensor: tensor.to(device, copy=True), value)


def _ratios(found: Any, expected: Any) -> list[float]:
    """Return each output's signal-to-noise ratio. Integer outputs must be equal, or they get 0 dB."""
    ratios = []
    for output, wanted in zip(_tensors(found), _tensors(expected), strict=True):
        if wanted.is_floating_point():
            ratios.append(snr_db(output, wanted))
        elif torch.equal(output.cpu(), wanted):
            ratios.append(_EXACT_DB)
        else:
            ratios.append(0.0)
    return ratios


def run_check(
    operation: str, precision: str, floor_db: float, placement: Placement, ratios: Iterable[float]
) -> Check:
    """Consume the lazy `ratios` into a check. An error that the device raises meanwhile fails the check."""
    try:
        found = list(ratios)
    except (RuntimeError, TypeError) as error:  # MPS refuses a number format with a TypeError
        if is_out_of_memory(error):
            raise
        # A missing kernel and a dead device raise the same type, so ask the device which it is.
        if why_dead(placement.device):
            raise DeviceLostError(f"The device failed at start-up: {describe(error)}.") from error
        return Check(operation, precision, floor_db, error=describe(error))
    return check_from_ratios(operation, precision, floor_db, found)


def _compare_call(call: Call, placement: Placement) -> Iterable[float]:
    """Compare one call. Both sides get the same rounded weights and inputs, so only arithmetic differs."""
    reference = with_rounded_weights(call.kernel, placement)
    return _compare_kernels(call, reference, optimise(reference, placement), placement)


def _compare_kernels(
    call: Call, reference: Kernel, optimised: Kernel, placement: Placement
) -> Iterable[float]:
    inputs = _map(partial(_rounded, placement.dtype_of(reference.kind)), (call.args, call.kwargs))
    args, kwargs = to_device(inputs, placement.device)
    with placement.autocast():
        found = optimised(*args, **kwargs)
    yield from _ratios(found, reference(*inputs[0], **inputs[1]))


def _rounded(dtype: torch.dtype, tensor: Tensor) -> Tensor:
    return tensor.to(dtype).to(torch.float32, copy=True) if tensor.is_floating_point() else tensor


def _signature(kernel: Kernel) -> object:
    """Identify a kernel by its type, options and sizes, which is how vendor libraries choose their code."""
    options = tuple(value for value in _attributes(kernel) if isinstance(value, int | str | tuple))
    return type(kernel), options, tuple(tensor.shape for tensor in _weights(kernel))


def _attributes(kernel: nn.Module) -> list[Any]:
    return [value for module in kernel.modules() for value in vars(module).values()]


def _weights(kernel: nn.Module) -> list[Tensor]:
    return _tensors(_attributes(kernel))


def _tensors(value: Any) -> list[Tensor]:
    found: list[Tensor] = []
    _map(found.append, value)
    return found


def _map(function: Callable[[Tensor], Any], value: Any) -> Any:
    """Apply `function` to each tensor in nested tuples, lists and dicts."""
    if isinstance(value, dict):
        return {key: _map(function, item) for key, item in value.items()}
    if type(value) in (tuple, list):
        return type(value)(_map(function, item) for item in value)
    return function(value) if isinstance(value, Tensor) else value
