"""Packs a batch into one matrix of frames, clip after clip, so that a CPU computes no padding."""

from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import torch
from torch import Tensor
from torch.nn import functional as F

from portavox_models.accelerator.placement import Placement

Count = TypeVar("Count", int, Tensor)  # one clip's length, or a tensor of each clip's length


def at_least_zero(count: Count) -> Count:
    if isinstance(count, Tensor):
        return count.clamp(min=0)
    return max(count, 0)


def ceil_div(count: Count, divisor: int) -> Count:
    return (count + (divisor - 1)) // divisor


def valid_frames(lengths: Tensor, size: int) -> Tensor:
    """Return a mask of [batch, size] that is True within each clip and False in its padding."""
    return torch.arange(size, device=lengths.device) < lengths[:, None]


def split_batch(audio: Tensor, samples: Tensor, placement: Placement) -> list[tuple[Tensor, Tensor]]:
    """Split a batch into unpadded single clips, or keep it whole where shapes must be fixed."""
    if placement.fixed_shapes:
        return [(audio, samples)]
    return [(clip[None, : int(count)], count) for clip, count in zip(audio, samples[:, None], strict=True)]


class Packing:
    """Says which rows belong to each clip. With fixed shapes each has `padded` rows, and else no padding."""

    def __init__(self, lengths: Tensor, padded: int, placement: Placement):
        self.lengths, self.padded, self._placement = lengths, padded, placement
        fixed = placement.fixed_shapes
        self.clip_rows = (padded,) * len(lengths) if fixed else tuple(lengths.tolist())
        self.valid = valid_frames(lengths, padded) if fixed else None

    def resized(self, resize: Callable[[Any], Any]) -> "Packing":
        """Return the packing after a strided layer, which maps each length through `resize`."""
        return Packing(resize(self.lengths), resize(self.padded), self._placement)

    def masked(self, x: Tensor) -> Tensor:
        """Set the padding rows of `x`, [rows, n], to zero."""
        return x if self.valid is None else torch.where(self.valid.view(-1, 1), x, 0)

    def batches(self, x: Tensor) -> list[Tensor]:
        """View [rows, n] as batches of [batch, frames, n], divided as by `split_batch`."""
        if self.valid is None:
            return [clip[None] for clip in x.split(self.clip_rows)]
        return [x.unflatten(0, (-1, self.padded))]

    def unpack(self, x: Tensor) -> Tensor:
        """Turn [rows, n] into a padded batch of [batch, padded, n]."""
        return torch.cat([F.pad(part, (0, 0, 0, self.padded - part.shape[1])) for part in self.batches(x)])


def pack(batches: Sequence[Tensor]) -> Tensor:
    """Join batches into [rows, n]. This is the inverse of `Packing.batches`."""
    rows = [batch.flatten(0, 1) for batch in batches]
    return rows[0] if len(rows) == 1 else torch.cat(rows)
