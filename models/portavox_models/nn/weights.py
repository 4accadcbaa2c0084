"""Hands out a checkpoint's tensors by name, and checks that none is missing or left over."""

from collections.abc import Callable, Mapping

from torch import Tensor

from portavox_models.errors import CheckpointError
from portavox_models.progress import load_progress

MAX_NAMED_WEIGHTS = 5  # in the error about unused weights

Stored = Tensor | Callable[[], Tensor]  # a tensor, or a function that reads it from the file


class Weights:
    """A checkpoint's tensors below one prefix.

    It keeps no tensor that it has read, so each one lives only as long as the module that took it.
    """

    def __init__(self, tensors: Mapping[str, Stored], prefix: str = "", taken: set[str] | None = None):
        self._tensors = tensors
        self._prefix = prefix
        self._taken = set() if taken is None else taken

    def __truediv__(self, name: str | int) -> "Weights":
        """Return the weights below `name`, as in `weights / "layers" / 3`."""
        return Weights(self._tensors, f"{self._prefix}{name}.", self._taken)

    def __contains__(self, name: str) -> bool:
        return self._prefix + name in self._tensors

    def take(self, name: str, *shape: int) -> Tensor:
        """Return a tensor in FP32. It must have `shape`, where -1 stands for any size."""
        name = self._prefix + name
        if name not in self._tensors:
            raise CheckpointError(f"The checkpoint lacks the weight {name}.")
        stored = self._tensors[name]
        tensor = stored if isinstance(stored, Tensor) else stored()
        if tensor.dim() != len(shape) or any(
            size not in (-1, found) for size, found in zip(shape, tensor.shape, strict=True)
        ):
            raise CheckpointError(
                f"The weight {name} has shape {list(tensor.shape)}, but the config implies {list(shape)}."
            )
        self._taken.add(name)
        load_progress.note_step()
        return tensor.float()

    def skip(self, name: str = "") -> None:
        """Declare that a weight, or all below this prefix, plays no part in inference."""
        name = (self._prefix + name).rstrip(".")
        self._taken.update(key for key in self._tensors if key == name or key.startswith(name + "."))

    def check_all_taken(self) -> None:
        """Raise CheckpointError if a weight was neither taken nor skipped."""
        if unused := sorted(set(self._tensors) - self._taken):
            names = ", ".join(unused[:MAX_NAMED_WEIGHTS])
            if len(unused) > MAX_NAMED_WEIGHTS:
                names += f" and {len(unused) - MAX_NAMED_WEIGHTS} more"
            raise CheckpointError(f"The checkpoint has weights that its config does not explain: {names}.")


def fold_batch_norm(weight: Tensor, bias: Tensor | None, norm: Weights, eps: float) -> tuple[Tensor, Tensor]:
    """Return the weight and bias of one layer that equals a layer followed by the BatchNorm in `norm`."""
    gain, shift, mean, variance = (
        norm.take(name, len(weight)) for name in ("weight", "bias", "running_mean", "running_var")
    )
    norm.skip("num_batches_tracked")
    scale = gain / (variance + eps).sqrt()
    offset = -mean if bias is None else bias - mean
    return weight * scale[:, None, None], offset * scale + shift
