"""On an accelerator, a fast version of an operation runs only if it is right and faster on that card."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import torch

from portavox_models.accelerator import memory
from portavox_models.accelerator.faults import describe, is_out_of_memory, why_dead
from portavox_models.accelerator.placement import Placement, full_precision
from portavox_models.accelerator.report import KernelChoice
from portavox_models.errors import DeviceLostError
from portavox_models.kernels import fused
from portavox_models.kernels.spectral import WideConv
from portavox_models.selftest import checks, timing, workloads
from portavox_models.selftest.checks import KERNEL_FLOOR_DB, Call
from portavox_models.selftest.crashes import witness
from portavox_models.selftest.verdict import Verdict

CHECKED_CLIPS, TIMED_CLIPS = 2, 32
MARGIN = 0.95  # of the plain version's time, so that noise does not decide
SPECTRAL_SHARE = 0.25  # of the device's memory: the most that spectral weights may take

Run = Callable[..., Any]


@dataclass(frozen=True)
class Trials:
    notes: Path  # with an operation's name as suffix, where its trial is noted while it runs
    memory_bytes: int
    graphs: bool
    why_no_triton: str | None

    def of_triton(self, calls: Sequence[Call], verdict: Verdict) -> None:
        """Choose for each operation that has a Triton twin. One that is wrong or raises is a fallback."""
        for kernel, operation in fused.OPERATIONS.items():
            if not (own := [call for call in calls if type(call.kernel) is kernel]):
                continue
            choice = KernelChoice(operation, "plain", self.why_no_triton or "")
            verdict.kernels.append(choice)
            if self.why_no_triton:
                continue
            with witness(self.notes.with_suffix(f".{operation}.trial")) as crashed:
                if crashed:
                    choice.reason = "An earlier start died in its trial. `portavox doctor` tries it again."
                if crashed or not _survives(partial(self._try_twin, own), choice, verdict):
                    verdict.give_up(choice, choice.reason)

    def of_spectral(self, wide: dict[str, Call], verdict: Verdict) -> None:
        """Choose for each size of layer. Healthy spectra round near the floor, so none is a fallback."""
        by_size: dict[str, dict[str, Call]] = {}
        weights = 0
        for name, call in wide.items():
            if isinstance(layer := call.kernel, WideConv) and layer.may_be_spectral and layer.is_large:
                by_size.setdefault(layer.size, {})[name] = call
                weights += layer.spectral_weights
        for size, calls in by_size.items():
            choice = KernelChoice(f"convolution {size}", "direct", "Spectra would take too much memory.")
            verdict.kernels.append(choice)
            if weights * verdict.placement.dtype.itemsize <= self.memory_bytes * SPECTRAL_SHARE:
                _survives(partial(self._try_spectral, list(calls.values())), choice, verdict)
            verdict.convolutions |= dict.fromkeys(
                calls, "spectral" if choice.running == "spectral" else "direct"
            )

    def _try_twin(self, calls: Sequence[Call], choice: KernelChoice, placement: Placement) -> bool:
        ratios = []
        for call in calls:
            reference = checks.with_rounded_weights(call.kernel, placement)
            plain = reference.placed(placement)
            twin = fused.twin_of(plain)
            if not twin.covers(*call.args):
                choice.reason = "The Triton kernel does not cover this model."
                return True
            for args in workloads.enlarged(call, CHECKED_CLIPS, placement.dtype):
                ratios += checks.compare(reference, twin, args, placement.device)
        check = checks.judged(choice.operation, placement.precision, KERNEL_FLOOR_DB, ratios)
        choice.snr_db = check.snr_db
        if not check.passed:
            choice.reason = f"The Triton kernel gave {check.finding}."
        elif self._race(call, plain.forward, twin, choice, placement):
            choice.running = "triton"
        return check.passed

    def _try_spectral(self, calls: Sequence[Call], choice: KernelChoice, placement: Placement) -> bool:
        """One layer is timed. If it wins all are checked, since the rounding depends on the weights."""
        direct, spectral = (
            replace(placement, convolution="direct"),
            replace(placement, convolution="spectral"),
        )
        first = calls[0]
        if not self._race(
            first, first.kernel.placed(direct), first.kernel.placed(spectral), choice, placement
        ):
            return True
        found = [checks.probe_spectral(call, call.kernel.placed(spectral), spectral) for call in calls]
        worst = checks.worst_of(found)
        choice.snr_db = worst.snr_db
        if worst.passed:
            choice.running = "spectral"
        else:
            choice.reason = f"The spectral convolution gave {worst.finding}."
        return worst.passed

    def _race(self, call: Call, plain: Run, fast: Run, choice: KernelChoice, on: Placement) -> bool:
        args = checks.moved(workloads.enlarged(call, TIMED_CLIPS, on.dtype)[0], on.device)
        plain_ms, fast_ms = (
            timing.milliseconds(partial(run, *args), on.device, self.graphs) for run in (plain, fast)
        )
        choice.plain_ms, choice.fast_ms = round(plain_ms, 4), round(fast_ms, 4)
        kind = "spectral" if isinstance(call.kernel, WideConv) else "Triton"
        wins = fast_ms < plain_ms * MARGIN
        choice.reason = f"The {kind} version is {'faster' if wins else 'no faster'} here."
        return wins


def _survives(
    trial: Callable[[KernelChoice, Placement], bool], choice: KernelChoice, verdict: Verdict
) -> bool:
    """False if the fast version is at fault. An error may have a cure, so it is never cached."""
    device = verdict.placement.device
    try:
        with torch.inference_mode(), full_precision(device):
            return trial(choice, verdict.placement)
    except Exception as error:  # Triton's importer, compiler and launcher share no narrower type
        choice.reason, verdict.lasting = f"Its trial raised {describe(error)}.", False
        blameless = is_out_of_memory(error)
    if not blameless and why_dead(device):
        raise DeviceLostError(f"The device failed at start-up, in {choice.operation}. {choice.reason}")
    memory.release(device)
    return blameless
