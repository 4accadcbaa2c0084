"""Compiles each Triton kernel for real GPUs, as a Conformer layer and a joint of Parakeet's size call it.

Triton is told that the card is there. It specialises and compiles as it would, but launches nothing.
"""

import copy
from functools import cache
from types import SimpleNamespace

import pytest
import torch
import triton
from triton.backends.compiler import GPUTarget

from portavox_models.accelerator.placement import Placement
from portavox_models.kernels.registry import to_backend
from portavox_models.kernels.transducer import Advance, BestLabel, LstmCell
from portavox_models.kernels.triton.kernels import triton_kernels
from portavox_models.nn.conformer import ConformerConfig, ConformerLayer
from portavox_models.nn.features import MelConfig
from portavox_models.nn.weights import Weights
from support.trials import triton_kernel

# The target, the KiB of shared memory that a block may have, the assembly's name, and a matrix instruction.
CARDS = {
    "sm_80": (GPUTarget("cuda", 80, 32), 163, "ptx", "mma.sync"),
    "sm_90": (GPUTarget("cuda", 90, 32), 227, "ptx", "wgmma"),
    "gfx942": (GPUTarget("hip", "gfx942", 64), 64, "amdgcn", "v_mfma"),
}
# The feed-forward size reaches no Triton kernel.
PARAKEET = ConformerConfig(MelConfig(128), 1, 1024, 8, 16, "dw_striding", 8, 256, conv_kernel=9)


class Zeros(Weights):
    def __truediv__(self, name):
        return self

    def take(self, name, *shape):
        return torch.zeros(shape)


@cache
def calls(precision, batch, frames, limited_context=False):
    """Return each reference that has a Triton kernel, with the arguments that it gets in this precision."""
    placement, found = Placement(precision=precision, fixed_shapes=True), []
    layer = ConformerLayer(PARAKEET, Zeros({}))
    references = dict(copy.deepcopy(layer).named_modules())
    to_backend(layer, placement)
    for name, reference in references.items():
        if any(type(reference) is kernel.reference_type for kernel in triton_kernels()):
            layer.get_submodule(name).register_forward_pre_hook(
                lambda _, args, reference=reference: found.append((reference, args))
            )
    valid = torch.ones(batch, frames, dtype=torch.bool)
    packing = SimpleNamespace(
        valid=valid, clip_rows=(frames,) * batch, batches=lambda x: [x.unflatten(0, (batch, frames))]
    )
    mask = valid[:, None, None].repeat(1, 1, frames if limited_context else 1, 1)
    layer(torch.zeros(batch * frames, 1024, dtype=placement.dtype), packing, [mask])
    logits = torch.zeros(batch, frames, 8198, dtype=placement.dtype)
    cell = torch.zeros(batch, 640)
    found.append((LstmCell(), (cell.repeat(1, 4).to(placement.dtype), cell)))
    window = torch.zeros(batch, min(frames, 8), dtype=torch.long)
    cursor = torch.zeros(4, batch, dtype=torch.long)
    found.append((Advance(8193, 8192, range(5), (), 10), (window, window.float(), window, *cursor)))
    tables = None, torch.zeros(batch, 8193)
    return found + [(BestLabel(8193), (logits, bonus, bias)) for bonus in tables for bias in tables]


@pytest.fixture(params=CARDS)
def card(request, monkeypatch, tmp_path):
    target, kib, assembly, matrix = CARDS[request.param]
    driver = SimpleNamespace(
        get_current_device=lambda: request.param,
        get_current_stream=lambda device: 0,
        get_current_target=lambda: target,
    )
    run, compiled = triton.JITFunction.run, set()

    def without_launch(function, *args, warmup, **options):
        compiled.add(run(function, *args, warmup=True, **options))

    def compile_all(precision, *shape, **options):
        compiled.clear()
        for reference, args in calls(precision, *shape, **options):
            kernel = triton_kernel(reference, Placement(precision=precision))
            assert kernel.can_launch(*args)
            kernel.launch(*args)
        return set(compiled)

    monkeypatch.setenv("TRITON_CACHE_DIR", str(tmp_path))
    monkeypatch.setattr(triton.runtime.driver, "_active", driver)
    monkeypatch.setattr(triton.JITFunction, "run", without_launch)
    return SimpleNamespace(compile=compile_all, shared=kib << 10, assembly=assembly, matrix=matrix)


@pytest.mark.parametrize(("precision", "limited_context"), [("bf16", False), ("fp16", True), ("fp32", False)])
def test_every_kernel_compiles_and_fits(card, precision, limited_context):
    kernels = card.compile(precision, 2, 13, limited_context=limited_context)
    assert len({kernel.name for kernel in kernels}) == len(triton_kernels())
    for kernel in kernels:
        assert kernel.metadata.shared <= card.shared, kernel.name
        assert kernel.metadata.num_warps * kernel.metadata.warp_size <= 1024
        if kernel.name == "_attend" and precision != "fp32":
            assert card.matrix in kernel.asm[card.assembly]


def test_no_shape_of_batch_compiles_anything_new(card):
    first = card.compile("bf16", 2, 13)
    for batch, frames in (1, 1), (3, 16), (1, 131):
        assert card.compile("bf16", batch, frames) == first
