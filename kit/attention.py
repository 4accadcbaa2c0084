"""Checks attention on inputs recorded from the real Parakeet, since random weights hide rounding errors."""

from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import torch
from safetensors.torch import load_file, save_file
from torch import Tensor
from torch.nn.modules.module import register_module_forward_pre_hook

from kit.context import Context, Finding, attempt, finding_from
from portavox_models import checkpoints
from portavox_models.accelerator import runtime, triton
from portavox_models.accelerator.placement import Placement
from portavox_models.kernels.attention import RelativeAttention
from portavox_models.kernels.registry import optimise
from portavox_models.kernels.triton.kernels import TritonRelativeAttention
from portavox_models.runtime.selftest import validation
from portavox_models.runtime.selftest.checks import KERNEL_FLOOR_DB, snr_db
from portavox_models.starter import sample

INPUTS_FILE = "attention.safetensors"
MIN_FP32_SNR_DB = 80.0  # above TF32's 60 dB or so, which must not pass for FP32
TENSOR_NAMES = ("key_bias", "distance_bias", "qkv", "distances")


@torch.inference_mode()
def record(model: str | Path, folder: Path) -> None:
    """Save each attention layer's inputs for the sample clip, in BF16, which a GPU would get too."""
    layers: list[tuple[Tensor, ...]] = []

    def keep(module: object, args: tuple[Any, ...]) -> None:
        if isinstance(module, RelativeAttention):
            qkv = args[0].permute(
                1, 3, 0, 2, 4
            )  # the order that it has in memory; `_compare` permutes it back
            parts = module.key_bias, module.distance_bias, qkv, args[1]
            layers.append(tuple(part.bfloat16().contiguous() for part in parts))

    encoder, audio = checkpoints.find(model).build().encoder, torch.from_numpy(sample.waveform())
    with register_module_forward_pre_hook(keep):
        encoder(audio[None], [len(audio)])
    tensors = {
        f"{n}.{name}": part
        for n, layer in enumerate(layers)
        for name, part in zip(TENSOR_NAMES, layer, strict=True)
    }
    save_file(tensors, folder / INPUTS_FILE)


def check(context: Context) -> Iterator[Finding]:
    """Check PyTorch's and Triton's attention, in FP32 and in 16 bits."""
    device = runtime.open_device(context.device, tf32=False).device
    tensors = load_file(context.data / INPUTS_FILE)
    layers = [
        [tensors[f"{n}.{name}"].float() for name in TENSOR_NAMES]
        for n in range(len(tensors) // len(TENSOR_NAMES))
    ]
    for precision in ("fp32", context.half):
        placement = validation.requested_placement(device, precision, "auto")
        yield attempt(_compare, f"plain {precision}", layers, placement, optimise)
        if reason := triton.why_not(device):
            yield Finding(f"triton {precision}", "skipped", reason)
        else:
            yield attempt(_compare, f"triton {precision}", layers, placement, _triton_launcher)


def _triton_launcher(reference: RelativeAttention, placement: Placement) -> Callable[..., Tensor]:
    return TritonRelativeAttention(reference, placement).launch


@torch.inference_mode()
def _compare(
    name: str, layers: list[list[Tensor]], placement: Placement, make_kernel: Callable[[Any, Placement], Any]
) -> Finding:
    """Compare a kernel with the FP32 reference on the CPU, by the signal-to-noise ratio of each layer."""
    ratios = []
    for key_bias, distance_bias, stored, distances in layers:
        reference = RelativeAttention(key_bias, distance_bias)
        qkv = stored.permute(2, 0, 3, 1, 4)
        moved = [each.to(placement.device, placement.dtype) for each in (qkv, distances)]
        # Nothing is padded, but a batch passes a mask, and that may select another of PyTorch's kernels.
        mask = torch.ones(1, 1, 1, qkv.shape[3], dtype=torch.bool, device=placement.device)
        found = make_kernel(reference, placement)(*moved, mask)
        ratios.append(snr_db(found, reference(qkv, distances, None)))
    floor = MIN_FP32_SNR_DB if placement.precision == "fp32" else KERNEL_FLOOR_DB
    low = [str(layer) for layer, ratio in enumerate(ratios) if not ratio >= floor]  # or NaN
    problems = [f"Below {floor:g} dB in layers {', '.join(low)}."] if low else []
    return finding_from(name, problems, {"snr_db": ratios}, layers=len(ratios), worst_snr_db=min(ratios))
