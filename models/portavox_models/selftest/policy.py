"""Choose a precision, prove it on the device, and retreat from whatever fails."""

from dataclasses import replace
from typing import cast

from torch import Tensor

from portavox_models.accelerator.detection import Device
from portavox_models.accelerator.placement import Convolution, Kind, Placement
from portavox_models.accelerator.report import Check, Fallback
from portavox_models.kernels.base import Kernel, place
from portavox_models.kernels.spectral import SpectralConv
from portavox_models.model import Model
from portavox_models.selftest import checks
from portavox_models.selftest.checks import Call
from portavox_models.selftest.verdict import Verdict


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
    trace = checks.trace(model, sample, verdict.placement.fixed_shapes)
    results = [_settle(kind, calls, verdict) for kind, calls in trace.by_kind.items()]
    if verdict.placement.int8:
        _settle_int8(trace.by_kind["linear"], verdict)
    trace.by_kind.clear()  # its calls would keep their FP32 weights alive
    _settle_spectral(model, trace.wide, verdict)
    apply(model, verdict)
    placement = verdict.placement
    whole = checks.compare_encoder(model, sample, trace.encoded, placement, precision_of(placement))
    return next((check for check in (*results, verdict.record(whole)) if not check.passed), None)


def apply(model: Model, verdict: Verdict) -> None:
    direct = replace(verdict.placement, convolution="direct")
    for name in verdict.direct_layers:
        model.set_submodule(name, _Placed(cast(Kernel, model.get_submodule(name)).placed(direct)))
    place(model, verdict.placement)


def explain(check: Check) -> str:
    return f"The {check.operation.replace('_', ' ')} check in {check.precision.upper()} gave {check.finding}."


class _Placed(Kernel):
    """Stands in for a layer that was placed ahead of the others, until their turn comes."""

    def __init__(self, twin: Kernel):
        super().__init__()
        self.twin = twin

    def placed(self, placement: Placement) -> Kernel:
        return self.twin


def _settle(kind: Kind, calls: list[Call], verdict: Verdict) -> Check:
    """Move this kind of kernel to FP32 if it fails. Returns the last check."""

    def probe() -> Check:
        plain = replace(verdict.placement, int8=False, convolution="direct")
        return verdict.record(checks.probe(kind, calls, plain, plain.precision_of(kind)))

    check = probe()
    if check.passed or check.precision == "fp32":
        return check
    verdict.placement = replace(verdict.placement, in_fp32=verdict.placement.in_fp32 | {kind})
    verdict.fallbacks.append(Fallback(kind, "FP32", explain(check)))
    return probe()


def _settle_int8(calls: list[Call], verdict: Verdict) -> None:
    if not (check := verdict.record(checks.probe("int8", calls, verdict.placement, "int8"))).passed:
        verdict.placement = replace(verdict.placement, int8=False)
        verdict.fallbacks.append(Fallback("int8", verdict.placement.precision.upper(), explain(check)))


def _settle_spectral(model: Model, wide: dict[str, Call], verdict: Verdict) -> None:
    """Layer by layer, because the transform's rounding error depends on the weights and is near the floor."""
    results = []
    for name in list(wide):
        call = wide.pop(name)
        twin = call.kernel.placed(verdict.placement)
        if isinstance(twin, SpectralConv):
            results.append(checks.probe_spectral(call, twin, verdict.placement))
            if not results[-1].passed:
                verdict.direct_layers.append(name)
                continue
        model.set_submodule(name, _Placed(twin))
    if not results:
        return
    worst = verdict.record(min(results, key=lambda check: (check.passed, check.snr_db or 0)))
    if not worst.passed:
        instead = f"direct convolution in {len(verdict.direct_layers)} of {len(results)} layers"
        verdict.fallbacks.append(Fallback("spectral_convolution", instead, explain(worst)))
