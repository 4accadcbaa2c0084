"""Computes wide convolutions in the frequency domain, as three matrix products that any device can run.

Overlap-save: time is cut into tiles of N frames, of which N - K + 1 give valid output. Each tile is
transformed by a DFT written as a matrix, channels are mixed bin by bin, and the result is transformed
back. That takes 1.5 N / (N - K + 1) multiplications in place of K, and 1.5 N / K times the weights.
"""

import functools
import math
from collections.abc import Sequence

import torch
from torch import Tensor

from portavox_models.accelerator.placement import Placement
from portavox_models.kernels.activations import Activation, activate
from portavox_models.kernels.convolution import WideConv
from portavox_models.kernels.cpu import native, onednn
from portavox_models.kernels.registry import OptimisedKernel, copy_optional, implements

# For layers of at least these sizes, `auto` means spectral on a CPU, and a timed trial on an accelerator.
MIN_WIDTH_TAPS, MIN_CHANNELS = 11, 128
BINS_AT_A_TIME = 6  # a layer's whole spectrum in FP32 would take hundreds of megabytes


def tile_size(width: int) -> int:
    """Return the frames in a tile: about 2.4 multiplications an output. Longer tiles cost memory."""
    return 8 * math.ceil(width * 2.5 / 8)


def is_large(layer: WideConv) -> bool:
    """Return whether the layer is large enough that a spectral convolution may be faster."""
    return layer.width >= MIN_WIDTH_TAPS and min(layer.inputs, layer.outputs) >= MIN_CHANNELS


def is_wanted(layer: WideConv, placement: Placement) -> bool:
    """Return whether the layer should run as a spectral convolution."""
    if not layer.is_centred:
        return False
    if placement.convolution == "auto":
        return placement.device.type == "cpu" and is_large(layer)
    return placement.convolution == "spectral"


def runs_natively(layer: WideConv, placement: Placement) -> bool:
    """Return whether the native kernels can compute the layer's spectral convolution."""
    return placement.native_matmul is not None and placement.dtype_of(layer.kind) in native.FORMATS


def size_label(layer: WideConv) -> str:
    """Describe the sizes on which the layer's speed depends, such as `256x256x11` or `768x896x29/2`."""
    label = f"{layer.inputs}x{layer.outputs}x{layer.width}"
    return f"{label}/{layer.dilation}" if layer.dilation > 1 else label


def weight_count(layer: WideConv) -> int:
    """Return how many weights the layer has as a spectral convolution."""
    return layer.inputs * layer.outputs * tile_size(layer.width) * 3 // 2


def _dft_matrix(tile: int, steps: int, phase_step: int) -> Tensor:
    """Return a real DFT matrix of [1.5 * tile, steps]: three cosines for each bin, 120° apart in phase.

    Frequencies at k + 1/2 make all tile / 2 bins complex. A complex product needs only three real ones,
    of the factors' projections on three axes. Axes a third of a turn apart amplify rounding errors least:
    by 1.2 dB, against 3 dB for Gauss's axes.
    """
    bins = torch.arange(tile // 2, dtype=torch.float64)[:, None, None] + 0.5
    phases = torch.arange(3, dtype=torch.float64)[:, None] * phase_step / 3
    return (2 * math.pi * (bins * torch.arange(steps) / tile + phases)).cos().flatten(0, 1).float()


def _rounded(basis: Tensor, dtype: torch.dtype) -> tuple[Tensor, Tensor]:
    """Round each row to `dtype`, scaled by the gain that gives the least error. Return the rows and gains."""
    gains = torch.linspace(0.7, 1.4, 256)[:, None, None]
    errors = ((basis * gains).to(dtype) / gains - basis).square().sum(2)
    best = gains[errors.argmin(0), 0]
    return (basis * best).to(dtype), best


def tile_spans(clip_rows: Sequence[int], width: int, dilation: int) -> list[tuple[int, int, int]]:
    """Cut packed clips into the overlapping tiles of frames that are each transformed as one.

    For each tile, return its clip's first row, the clip's length, and the frame of its first output.
    A tile never spans two clips, because the DFT spreads rounding errors over a whole tile.
    A dilated convolution is a plain one over every `dilation`-th frame.
    """
    valid = tile_size(width) - width + 1
    return [
        (sum(clip_rows[:clip]), span, start + phase)
        for clip, span in enumerate(clip_rows)
        for start in range(0, span, valid * dilation)
        for phase in range(dilation)
    ]


def _tiling(
    clip_rows: tuple[int, ...], width: int, dilation: int, device: torch.device
) -> tuple[Tensor, ...]:
    """Return the indices that gather the tiles of packed clips, and put their outputs back in order.

    They are the input row for each [frame within a tile, tile], which of those are padding, and where each
    output row lies among the tiles.
    """
    tile = tile_size(width)
    valid = tile - width + 1
    first, span, start = torch.tensor(tile_spans(clip_rows, width, dilation)).T
    frame = start + torch.arange(tile)[:, None] * dilation
    written = torch.where(frame < span, first + frame, sum(clip_rows))[:valid].flatten()
    frame = frame - width // 2 * dilation
    inside = (frame >= 0) & (frame < span)
    indices = (
        torch.where(inside, first + frame, 0).flatten(),
        (~inside).flatten().nonzero()[:, 0],
        written.argsort()[: sum(clip_rows)],
    )
    return tuple(index.to(device) for index in indices)


_recent_tiling = functools.lru_cache(maxsize=16)(_tiling)
# On an accelerator tilings are never evicted: there are few shapes, and captured graphs keep reading them.
_permanent_tiling = functools.cache(_tiling)


@implements(WideConv, backend="spectral")
class SpectralConv(OptimisedKernel[WideConv]):
    """Runs a centred convolution by overlap-save, with oneDNN's matrix products or PyTorch's."""

    @classmethod
    def supports(cls, reference: WideConv, placement: Placement) -> bool:
        return is_wanted(reference, placement) and not runs_natively(reference, placement)

    def __init__(self, reference: WideConv, placement: Placement):
        super().__init__(reference, placement)
        device, direct = placement.device, reference.conv2d
        outputs, inputs, self.width = reference.outputs, reference.inputs, reference.width
        self.dilation, self.activation = reference.dilation, direct.activation
        self.bias = copy_optional(direct.bias, device, self.dtype)
        self.packed = onednn.can_pack(device, self.dtype)
        tile = tile_size(self.width)
        # Dividing by 8 keeps the spectrum within FP16's range.
        analysis, gain = _rounded(_dft_matrix(tile, tile, 1) / 8, self.dtype)
        synthesis, back_gain = _rounded(
            _dft_matrix(tile, tile - self.width + 1, 2) * 8 * 8 / (3 * tile), self.dtype
        )
        self.analysis, self.synthesis = analysis.to(device), synthesis.T.contiguous().to(device)
        taps = direct.weight.reshape(-1, self.width).T.contiguous()
        self.fan_in = inputs * len(synthesis) / synthesis.shape[1]
        parts = (
            (basis @ taps).view(-1, outputs, inputs).to(self.dtype)
            for basis in (_dft_matrix(tile, self.width, -1) / (gain * back_gain)).split(BINS_AT_A_TIME)
        )
        if self.packed:
            self.packed_bins = [onednn.pack(matrix) for part in parts for matrix in part]
        else:
            self.bins = torch.cat([part.to(device) for part in parts]).mT

    def forward(self, x: Tensor, clip_rows: Sequence[int] | None = None) -> Tensor:
        """Convolve, with the arguments of `Conv1d.forward`."""
        if clip_rows is None:
            return torch.unflatten(self.forward(x.flatten(0, 1), [x.shape[1]] * len(x)), 0, x.shape[:2])
        tiling = _recent_tiling if x.device.type == "cpu" else _permanent_tiling
        read, padding, written = tiling(tuple(clip_rows), self.width, self.dilation, x.device)
        tiles = x.to(self.dtype).index_select(0, read).index_fill_(0, padding, 0)
        spectrum = self._transform(self.analysis, tiles)
        mixed = self._mix(spectrum.view(len(spectrum), -1, x.shape[1]))
        bias = None if self.bias is None else self.bias.repeat(mixed.shape[1])
        out = self._transform(self.synthesis, mixed, bias, self.activation)
        return out.view(-1, mixed.shape[2]).index_select(0, written)

    def _transform(
        self, matrix: Tensor, x: Tensor, bias: Tensor | None = None, activation: Activation | None = None
    ) -> Tensor:
        x = x.view(matrix.shape[1], -1)
        if self.packed:
            return onednn.linear(matrix, x.T, bias, activation)
        return activate(matrix @ x if bias is None else torch.addmm(bias, matrix, x), activation)

    def _mix(self, spectrum: Tensor) -> Tensor:
        """Mix the channels of each frequency bin: [bins, tiles, in] -> [bins, tiles, out]."""
        if self.packed:
            pairs = zip(spectrum.unbind(), self.packed_bins, strict=True)
            return torch.stack([onednn.linear(rows, weight, None) for rows, weight in pairs])
        return torch.bmm(spectrum, self.bins)
