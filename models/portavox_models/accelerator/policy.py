"""Choose a precision, prove it on the device, and retreat from whatever fails."""

from dataclasses import replace

import torch
from torch import Tensor

from portavox_models.accelerator import checks
from portavox_models.accelerator.checks import Call
from portavox_models.accelerator.detection import Device
from portavox_models.accelerator.placement import Convolution, Kind, Placement
from portavox_models.accelerator.report import Check, Fallback
from portavox_models.accelerator.verdict import Verdict
from portavox_models.kernels.base import place
from portavox_models.model import Model

_QUANTISED: tuple[Kind, ...] = ("linear", "convolution")


def wanted_placement(device: Device, precision: str, convolution: Convolution) -> Placement:
    placement = Placement(
        device.torch_device,
        "bf16" if device.native_bf16 else "fp32",
        int8=precision == "int8",
        convolution=convolution,
        fixed_shapes=device.backend != "cpu",
    )
    match precision:
        case "fp32" | "bf16" | "fp16":
            return replace(placement, precision=precision)
    return placement


def precision_of(placement: Placement) -> str:
    return "int8" if placement.int8 else placement.precision


def prove(model: Model, sample: Tensor, verdict: Verdict) -> Check | None:
    """Check the plain `model` and place it, as `verdict` ends up saying. Returns a failure with no cure."""
    with torch.inference_mode():
        expected, calls = checks.trace(model, sample, verdict.placement.fixed_shapes)
        int8 = verdict.placement.int8
        verdict.placement = replace(verdict.placement, int8=False)
        failures = [_settle(kind, calls[kind], verdict) for kind in calls]
        if int8:
            _try_int8([call for kind in _QUANTISED for call in calls.get(kind, [])], verdict)
    del calls  # they would keep their FP32 weights alive
    placement = verdict.placement
    place(model, placement)
    with torch.inference_mode():
        whole = checks.compare_encoder(model, sample, expected, placement, precision_of(placement))
    return next((check for check in (*failures, verdict.record(whole)) if not check.passed), None)


def _settle(kind: Kind, calls: list[Call], verdict: Verdict) -> Check:
    """Keep the fastest way to run this kind of kernel that passes. Returns the last check."""

    def probe(placement: Placement) -> Check:
        precision = "fp32" if kind in placement.in_fp32 else placement.precision
        return checks.probe(kind, calls, placement, precision)

    first = verdict.record(probe(verdict.placement))
    if first.passed:
        return first
    for placement, fallbacks in _retreats(kind, verdict.placement, explain(first)):
        if (check := probe(placement)).passed:
            verdict.placement = placement
            verdict.fallbacks += fallbacks
            return verdict.record(check)
    return first


def _retreats(kind: Kind, placement: Placement, reason: str) -> list[tuple[Placement, list[Fallback]]]:
    """Slower ways to run a kind of kernel, the cheapest first."""
    wide = replace(placement, in_fp32=placement.in_fp32 | {kind})
    to_fp32 = Fallback(kind, "FP32", reason)
    to_direct = Fallback("spectral_convolution", "direct convolution", reason)
    retreats = [(wide, [to_fp32])] if placement.precision != "fp32" else []
    if kind == "convolution" and placement.convolution != "direct":
        direct = [(replace(each, convolution="direct"), [to_direct, *why]) for each, why in retreats]
        retreats = [(replace(placement, convolution="direct"), [to_direct]), *retreats, *direct]
    return retreats


def _try_int8(calls: list[Call], verdict: Verdict) -> None:
    quantised = replace(verdict.placement, int8=True)
    if (check := verdict.record(checks.probe("int8", calls, quantised, "int8"))).passed:
        verdict.placement = quantised
    else:
        verdict.fallbacks.append(Fallback("int8", verdict.placement.precision.upper(), explain(check)))


def explain(check: Check) -> str:
    return f"The {check.operation.replace('_', ' ')} check in {check.precision.upper()} gave {check.finding}."
