"""A checkpoint's tensors, handed out by name so that none is missed or left over."""

from collections.abc import Callable, Mapping

from torch import Tensor

from portavox_models.errors import CheckpointError
from portavox_models.progress import load_progress

Stored = Tensor | Callable[[], Tensor]  # or the function that reads it


class Weights:
    """Nothing that is read is kept here, so a tensor lives only as long as its kernel."""

    def __init__(self, tensors: Mapping[str, Stored], prefix: str = "", taken: set[str] | None = None):
        self._tensors, self._prefix = tensors, prefix
        self._taken = set() if taken is None else taken

    def __truediv__(self, name: str | int) -> "Weights":
        """The weights below `name`, as in `weights / "layers" / 3`."""
        return Weights(self._tensors, f"{self._prefix}{name}.", self._taken)

    def __contains__(self, name: str) -> bool:
        return self._prefix + name in self._tensors

    def take(self, name: str, *shape: int) -> Tensor:
        """The tensor in FP32. It must have `shape`, where -1 stands for any size."""
        name = self._prefix + name
        if name not in self._tensors:
            raise CheckpointError(f"The checkpoint lacks the weight {name}.")
        tensor = stored if isinstance(stored := self._tensors[name], Tensor) else stored()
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
        if left := sorted(set(self._tensors) - self._taken):
            more = f" and {len(left) - 5} more" if len(left) > 5 else ""
            raise CheckpointError(
                f"The checkpoint has weights that its config does not explain: {', '.join(left[:5])}{more}."
            )
