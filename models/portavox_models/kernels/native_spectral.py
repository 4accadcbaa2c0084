"""The spectral convolution in one call of the C code: transforms in FP32, products in FP32, BF16 or INT8."""

import functools
import math
import threading
from collections.abc import Sequence

import torch
from torch import Tensor

from portavox_models.accelerator import huge_pages
from portavox_models.accelerator.native import Struct
from portavox_models.accelerator.placement import Placement
from portavox_models.kernels import spectral
from portavox_models.kernels.convolution import WideConv
from portavox_models.kernels.cpu import native
from portavox_models.kernels.cpu.native.panels import FloatPanels, Int8Panels, Panels
from portavox_models.kernels.registry import OptimisedKernel, implements

SCRATCH_BYTES = 48 << 20  # holds the spectra of about a minute of audio in Jasper's widest layer

_per_thread = threading.local()


@implements(WideConv, backend="spectral")
class NativeSpectralConv(OptimisedKernel[WideConv]):
    """Runs a centred convolution by overlap-save. A clip's result has the same bits in any batch.

    In INT8 each frequency bin has scales of its own, for every tile of input and every output channel.
    """

    @classmethod
    def supports(cls, reference: WideConv, placement: Placement) -> bool:
        return spectral.is_wanted(reference, placement) and spectral.runs_natively(reference, placement)

    def __init__(self, reference: WideConv, placement: Placement):
        super().__init__(reference, placement)
        assert placement.native is not None
        self.library, direct = placement.native, reference.conv2d
        self.inputs, self.outputs = reference.inputs, reference.outputs
        self.width, self.dilation = reference.width, reference.dilation
        self.is_quantized = placement.int8 and self.kind not in placement.in_fp32
        tile = spectral.tile_size(self.width)
        valid = tile - self.width + 1
        self.fan_in = self.inputs * 1.5 * tile / valid
        self.struct = Struct(
            bins=tile // 2,
            width=self.width,
            dilation=self.dilation,
            activation=native.ACTIVATIONS[direct.activation],
            analysis=_folded_basis(tile, tile),
            synthesis=_folded_basis(tile, valid).mT.contiguous(),
            bias=torch.zeros(self.outputs) if direct.bias is None else direct.bias.detach().clone(),
            mixing=self._pack_spectrum(direct.weight, tile).struct,
        )

    def _pack_spectrum(self, weight: Tensor, tile: int) -> Panels:
        """Transform the weights into one matrix for each axis of each bin, and pack those."""
        axes = torch.arange(3)[:, None].double() * 2 * math.pi / 3
        basis = (_angles(tile, self.width)[:, None] - axes).cos().flatten(0, 1).float() * 8 / (3 * tile)
        taps = weight.reshape(-1, self.width).T.contiguous()
        dtype = torch.float32 if self.is_quantized else self.dtype
        spectrum = torch.empty(len(basis), self.outputs, self.inputs, dtype=dtype)
        for first in range(0, len(basis), spectral.BINS_AT_A_TIME):
            part = slice(first, first + spectral.BINS_AT_A_TIME)
            spectrum[part].flatten(1).copy_(basis[part] @ taps)
        if self.is_quantized:
            return Int8Panels(self.library, spectrum, None, None, smoothing=torch.ones(self.inputs))
        return FloatPanels(self.library, spectrum)

    def forward(self, x: Tensor, clip_rows: Sequence[int] | None = None) -> Tensor:
        """Convolve, with the arguments of `Conv1d.forward`. The result is in FP32."""
        if clip_rows is None:
            return torch.unflatten(self.forward(x.flatten(0, 1), [x.shape[1]] * len(x)), 0, x.shape[:2])
        if x.shape != (sum(clip_rows), self.inputs):
            raise RuntimeError(
                f"A layer of {self.inputs} inputs was given {x.shape} as clips of {clip_rows}."
            )
        out = torch.empty(len(x), self.outputs, dtype=torch.float32)
        spans = _spans(tuple(clip_rows), self.width, self.dilation)
        operands = native.contiguous_fp32(x), spans, len(spans), out
        self.library("spectral_convolution", self.struct, *operands, _scratch(), SCRATCH_BYTES)
        return out


def _angles(tile: int, frames: int) -> Tensor:
    """Return the phase of [bins, frames], with time counted from the middle of the frames."""
    bins = torch.arange(tile // 2, dtype=torch.float64)[:, None] + 0.5
    return 2 * math.pi / tile * bins * (torch.arange(frames) - (frames - 1) / 2)


def _folded_basis(tile: int, frames: int) -> Tensor:
    """Return the cosines and the sines for the first half of the frames, as [2, bins, frames / 2].

    The sines include sin 120°, which projects them on the second and third axes.
    """
    angles = _angles(tile, frames)[:, : frames // 2]
    return torch.stack([angles.cos(), angles.sin() * math.sin(2 * math.pi / 3)]).float()


@functools.lru_cache(maxsize=16)
def _spans(clip_rows: tuple[int, ...], width: int, dilation: int) -> Tensor:
    """Return the tiles as an array of the C code's `struct span`."""
    return torch.tensor(spectral.tile_spans(clip_rows, width, dilation), dtype=torch.long)


def _scratch() -> Tensor:
    """Return this thread's scratch memory. It is kept, so that no call waits for fresh pages."""
    if not hasattr(_per_thread, "scratch"):
        _per_thread.scratch = huge_pages.empty((SCRATCH_BYTES,), torch.uint8)
    scratch: Tensor = _per_thread.scratch
    return scratch
