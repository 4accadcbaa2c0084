"""A batch as one matrix of frames, clip after clip."""

from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import torch
from torch import Tensor
from torch.nn import functional as F

from portavox_models.accelerator.placement import Placement

Count = TypeVar("Count", int, Tensor)  # the length of one clip, or of each on the device


def at_least_zero(count: Count) -> Count:
    return count * (count > 0)


def valid_frames(lengths: Tensor, size: int) -> Tensor:
    """[batch, size]: True within each clip."""
    return torch.arange(size, device=lengths.device) < lengths[:, None]


def split_batch(audio: Tensor, samples: Tensor, placement: Placement) -> list[tuple[Tensor, Tensor]]:
    """The whole batch where shapes must be fixed. Elsewhere each clip alone, which pays for no padding."""
    if placement.fixed_shapes:
        return [(audio, samples)]
    return [(clip[None, : int(count)], count) for clip, count in zip(audio, samples[:, None], strict=True)]


class Packing:
    """Where clips lie among the rows. With fixed shapes each spans `padded` rows, and else only its own."""

    def __init__(self, lengths: Tensor, padded: int, placement: Placement):
        self.lengths, self.padded, self._placement = lengths, padded, placement
        fixed = placement.fixed_shapes
        self.spans = (padded,) * len(lengths) if fixed else tuple(lengths.tolist())
        self.valid = valid_frames(lengths, padded) if fixed else None

    def resized(self, resize: Callable[[Any], Any]) -> "Packing":
        return Packing(resize(self.lengths), resize(self.padded), self._placement)

    def masked(self, x: Tensor) -> Tensor:
        """[rows, n], with zeros in the padding."""
        return x if self.valid is None else torch.where(self.valid.view(-1, 1), x, 0)

    def batches(self, x: Tensor) -> list[Tensor]:
        """[rows, n] -> views of [batch, frames, n], divided as by `split_batch`."""
        if self.valid is None:
            return [clip[None] for clip in x.split(self.spans)]
        return [x.unflatten(0, (-1, self.padded))]

    def unpack(self, x: Tensor) -> Tensor:
        """[rows, n] -> [batch, padded, n]."""
        return torch.cat([F.pad(part, (0, 0, 0, self.padded - part.shape[1])) for part in self.batches(x)])


def pack(batches: Sequence[Tensor]) -> Tensor:
    """The inverse of `Packing.batches`."""
    rows = [batch.flatten(0, 1) for batch in batches]
    return rows[0] if len(rows) == 1 else torch.cat(rows)
