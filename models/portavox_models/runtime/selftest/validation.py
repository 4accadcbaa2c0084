"""Chooses a precision and kernels, validates them on the device, and falls back from whatever fails."""

import logging
from collections.abc import Iterator
from dataclasses import replace
from functools import partial

from torch import Tensor

from portavox_models.accelerator.detection import Device
from portavox_models.accelerator.faults import describe
from portavox_models.accelerator.native import Library
from portavox_models.accelerator.placement import Convolution, Kind, Placement
from portavox_models.accelerator.report import Check, Fallback, KernelChoice
from portavox_models.accelerator.shapes import MIN_BUCKET_SAMPLES
from portavox_models.accelerator.triton import TritonSwitch
from portavox_models.kernels import fusion
from portavox_models.kernels.attention import Attention
from portavox_models.kernels.cpu import native
from portavox_models.kernels.registry import Kernel, find_implementation, optimise, to_backend
from portavox_models.nn.model import Model
from portavox_models.runtime.selftest import checks, native_trial
from portavox_models.runtime.selftest.checks import Call
from portavox_models.runtime.selftest.known_answer import KnownAnswer
from portavox_models.runtime.selftest.plan import KernelPlan
from portavox_models.runtime.selftest.trials import Trials

logger = logging.getLogger(__name__)


def requested_placement(device: Device, precision: str, convolution: Convolution) -> Placement:
    """Translate the user's options into a placement without native kernels."""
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


def native_placement(requested: Placement, library: Library, precision: str, model: Model) -> Placement:
    """Add the native kernels to a placement, and choose INT8 if the model is known to tolerate it.

    The native INT8 product is faster than any other precision, and most accurate with FP32 around it.
    """
    if library.does_matmul and model.encoder.is_accurate_in_int8 and precision in ("auto", "int8"):
        return replace(requested, native=library, precision="fp32", int8=True)
    return replace(requested, native=library)


def precision_of(placement: Placement) -> str:
    """Return the precision's name as users know it."""
    return "int8" if placement.int8 else placement.precision


def validate(
    model: Model,
    sample: Tensor,
    plan: KernelPlan,
    trials: Trials | None = None,
    with_native: Placement | None = None,
) -> Check | None:
    """Validate each kind of kernel, record any fallback in `plan`, and convert `model` by that plan.

    The plan also gets the canary's known answer.
    `with_native` replaces the plan's placement if its native kernels pass. Returns the first failed check
    that no fallback cured, or None.
    """
    trace = checks.trace(model, sample, plan.placement.fixed_shapes)
    canary_clip, canary_frames = sample, trace.encoded
    if plan.placement.fixed_shapes:  # the canary's clip must fit into a batch of any shape
        canary_clip = sample[:MIN_BUCKET_SAMPLES]
        canary_frames = checks.encode(model, canary_clip, Placement(fixed_shapes=True))
    if with_native:
        _validate_native(trace, with_native, plan)
    results = [_validate_kind(kind, calls, plan) for kind, calls in trace.by_kind.items()]
    if plan.placement.int8 and not plan.placement.native_matmul:
        _validate_int8(trace.by_kind["linear"], plan)
    if trials:
        trials.choose_triton(trace.calls(), plan)
    trace.by_kind.clear()  # the calls would keep their FP32 weights alive
    if trials and plan.placement.convolution == "auto":
        trials.choose_spectral(trace.wide_convolutions, plan)
        trace.wide_convolutions.clear()
    else:
        _validate_spectral(model, trace.wide_convolutions, plan)
    apply_plan(model, plan)
    if fusion.is_fused(model):
        _validate_fused(model, sample, plan)
    results.append(plan.record(_validate_encoder(model, sample, trace.encoded, plan)))
    if failed := [check for check in results if not check.passed]:
        return failed[0]
    return _record_known_answer(model, canary_clip, canary_frames[0], plan)


def apply_plan(model: Model, plan: KernelPlan) -> None:
    """Convert `model` for inference, with the precision and the kernels that `plan` names."""
    for name, convolution in plan.convolutions.items():
        layer = model.get_submodule(name)
        assert isinstance(layer, Kernel)
        model.set_submodule(name, optimise(layer, replace(plan.placement, convolution=convolution)))
        del layer  # frees its FP32 weights
    switch = TritonSwitch(plan.kernels, partial(_on_triton_error, plan))
    to_backend(model, replace(plan.placement, triton=switch))
    if not any(fallback.operation == fusion.OPERATION for fallback in plan.fallbacks):
        fusion.fuse(model)


def explain(check: Check) -> str:
    """Describe a check's result in a sentence."""
    return f"The {check.operation.replace('_', ' ')} check in {check.precision.upper()} gave {check.finding}."


def _on_triton_error(plan: KernelPlan, choice: KernelChoice, error: Exception) -> None:
    plan.cacheable = False
    logger.warning("%s", plan.disable_triton(choice, f"The Triton kernel raised {describe(error)}."))


def _validate_kind(kind: Kind, calls: list[Call], plan: KernelPlan) -> Check:
    """Check one kind of kernel, and move it to FP32 if it fails. Return the last check."""

    def run_check() -> Check:
        placement = replace(plan.placement, int8=False, convolution="direct")
        return plan.record(checks.check_kernels(kind, calls, placement, placement.precision_of(kind)))

    check = run_check()
    if check.passed or check.precision == "fp32":
        return check
    plan.placement = replace(plan.placement, in_fp32=plan.placement.in_fp32 | {kind})
    plan.fallbacks.append(Fallback(kind, "FP32", explain(check)))
    return run_check()


def _validate_native(trace: checks.Trace, with_native: Placement, plan: KernelPlan) -> None:
    """Check the native kernels, and adopt `with_native` if all pass, and they win any trial that they need.

    They run in FP32, so that a failure can only be theirs. Their BF16 product is checked later, with the
    linear layers and the spectral convolutions.
    """
    in_fp32, results = Placement(native=with_native.native), []
    if calls := [call for call in trace.calls() if _runs_natively(call.kernel, in_fp32)]:
        results.append(checks.check_kernels(native.OPERATION, calls, in_fp32, "fp32"))
    if with_native.int8 and with_native.native_matmul:
        in_int8 = replace(in_fp32, int8=True)
        calls = [call for call in trace.calls() if isinstance(call.kernel, Attention)]  # these change too
        results.append(checks.check_kernels("int8", [*trace.by_kind["linear"], *calls], in_int8, "int8"))
    plan.checks += results
    if failed := [check for check in results if not check.passed]:
        plan.fallbacks.append(Fallback(native.OPERATION, "PyTorch's kernels", explain(failed[0])))
        return
    if with_native.native and with_native.native.needs_trial:
        plan.kernels.append(native_trial.run(trace.calls(), plan.placement, with_native))
        if plan.kernels[-1].running == "plain":
            return
    plan.placement = with_native


def _runs_natively(kernel: Kernel, placement: Placement) -> bool:
    """Return whether a native kernel replaces this one, or else every kernel that it is made of."""
    if implementation := find_implementation(kernel, placement):
        return implementation.backend == "native"
    parts = [part for part in kernel.modules() if isinstance(part, Kernel) and part is not kernel]
    return bool(parts) and all(_runs_natively(part, placement) for part in parts)


def _validate_int8(calls: list[Call], plan: KernelPlan) -> None:
    """Check the linear layers in INT8, and turn INT8 off if they fail."""
    check = plan.record(checks.check_kernels("int8", calls, plan.placement, "int8"))
    if not check.passed:
        plan.placement = replace(plan.placement, int8=False)
        plan.fallbacks.append(Fallback("int8", plan.placement.precision.upper(), explain(check)))


def _validate_fused(model: Model, sample: Tensor, plan: KernelPlan) -> None:
    """Check the fused kernels, and turn them all off if they fail."""
    check = plan.record(checks.check_fused(model, sample, plan.placement, precision_of(plan.placement)))
    if not check.passed:
        fusion.unfuse(model)
        plan.fallbacks.append(Fallback(fusion.OPERATION, "one call for each kernel", explain(check)))


def _validate_encoder(model: Model, sample: Tensor, expected: Tensor, plan: KernelPlan) -> Check:
    """Check the whole encoder. If it fails with Triton kernels, turn them all off and check it again."""
    placement = plan.placement
    run_check = partial(checks.check_encoder, model, sample, expected, placement, precision_of(placement))
    check = run_check()
    suspects = [choice for choice in plan.kernels if choice.running == "triton"]
    if check.passed or not suspects:
        return check
    plan.record(check)
    for choice in suspects:
        plan.disable_triton(choice, explain(check))
    return run_check()


def _record_known_answer(model: Model, clip: Tensor, frames: Tensor, plan: KernelPlan) -> Check | None:
    """Give the plan a clip's right frames, and how close the device comes. Return a check if that raises."""
    placement = plan.placement

    def ratios() -> Iterator[float]:
        yield checks.median_frame_snr_db(checks.encode(model, clip, placement)[0], frames)

    precision = precision_of(placement)
    check = checks.run_check("encoder", precision, checks.ENCODER_FLOOR_DB[precision], placement, ratios())
    if check.snr_db is None:
        return plan.record(check)
    plan.known_answer = KnownAnswer(len(clip), frames.numpy(), check.snr_db)
    return None


def _validate_spectral(model: Model, wide_convolutions: dict[str, Call], plan: KernelPlan) -> None:
    """Check and convert each wide convolution. One that fails as a spectral convolution becomes direct.

    Every layer is checked, because the transform's rounding error depends on the weights and is near the
    floor. `wide_convolutions` is emptied on the way, which frees each layer's FP32 weights.
    """
    results = []
    for name in list(wide_convolutions):
        call = wide_convolutions.pop(name)
        optimised = optimise(call.kernel, plan.placement)
        if optimised.backend == "spectral":
            results.append(checks.check_spectral(call, optimised, plan.placement))
            if not results[-1].passed:
                plan.convolutions[name] = "direct"
                continue
        model.set_submodule(name, optimised)
    if not results:
        return
    worst = plan.record(checks.worst_of(results))
    if not worst.passed:
        instead = f"direct convolution in {len(plan.convolutions)} of {len(results)} layers"
        plan.fallbacks.append(Fallback("spectral_convolution", instead, explain(worst)))
