"""A timed trial on a CPU for which no rule says whether the native kernels are faster than PyTorch's."""

import timeit
from collections.abc import Sequence
from functools import partial

import torch

from portavox_models.accelerator.placement import Placement
from portavox_models.accelerator.report import KernelChoice
from portavox_models.kernels.cpu import native
from portavox_models.kernels.registry import optimise
from portavox_models.progress import load_progress
from portavox_models.runtime.selftest.checks import Call
from portavox_models.runtime.selftest.trials import MAX_TIME_RATIO

ROUNDS = 5  # the best one counts, which leaves out the first, in which libraries compile and allocate


@torch.inference_mode()
def run(calls: Sequence[Call], plain: Placement, with_native: Placement) -> KernelChoice:
    """Time the calls under both placements, and return which of them should run.

    The placements may differ in precision too: INT8 with the native kernels against FP32 or BF16 without.
    """
    assert with_native.native is not None
    plain_ms = native_ms = 0.0
    for call in calls:
        plain_ms += _milliseconds(call, plain)
        native_ms += _milliseconds(call, with_native)
        load_progress.note_step()
    is_faster = native_ms < plain_ms * MAX_TIME_RATIO
    return KernelChoice(
        native.OPERATION,
        with_native.native.name if is_faster else "plain",
        f"A timed trial found them {'faster' if is_faster else 'no faster'} here.",
        plain_ms=round(plain_ms, 4),
        fast_ms=round(native_ms, 4),
    )


def _milliseconds(call: Call, placement: Placement) -> float:
    repeat_call = partial(optimise(call.kernel, placement), *call.args, **call.kwargs)
    with placement.autocast():
        return 1000 * min(timeit.repeat(repeat_call, repeat=ROUNDS, number=1))
