"""Moves a model to slower and simpler paths: no graphs, then no optimised kernels, then FP32."""

import logging
from collections.abc import Iterator
from typing import Any, Protocol

from portavox_models.accelerator import memory
from portavox_models.accelerator.report import Fallback
from portavox_models.errors import DeviceLostError, PortavoxError
from portavox_models.kernels.registry import Kernel
from portavox_models.runtime.runner import Runner

logger = logging.getLogger(__name__)

_OPTIMISED_BACKENDS = ("triton", "spectral", "native")


class Reloadable(Protocol):
    """A recognizer. `reload` replaces its runner with one that obeys its `StepDown`."""

    runner: Runner

    def reload(self) -> None: ...


class StepDown:
    """Takes a model down, and remembers how far, so that a later reload does not undo it."""

    def __init__(self, model: Reloadable):
        self.options: dict[str, Any] = {}  # for `startup.start`, in place of the user's
        self.fallbacks: list[Fallback] = []  # for the report of each new runner
        self._model = model

    def steps(self, reason: str) -> Iterator[Runner]:
        """Take each step that is left, and yield the runner after it. Stop iterating once that is right."""
        model = self._model
        if fallbacks := model.runner.graphs.turn_off(reason):
            self.fallbacks += fallbacks
            yield model.runner
        without_kernels = Fallback("optimised_kernels", "PyTorch's kernels", reason)
        if _has_optimised_kernels(model.runner) and self._reload(without_kernels, optimised_kernels=False):
            yield model.runner
        report = model.runner.report
        is_full_precision = report.precision == "fp32" and not report.tf32
        in_fp32 = Fallback("precision", "FP32", reason)
        if not is_full_precision and self._reload(
            in_fp32, precision="fp32", tf32=False, optimised_kernels=False
        ):
            yield model.runner

    def _reload(self, fallback: Fallback, **options: Any) -> bool:
        """Load the model again with these options, and return whether that succeeded."""
        logger.warning("%s", fallback)
        self.options |= options
        self.fallbacks.append(fallback)
        old = self._model.runner  # it stays whole meanwhile, because other threads read its vocabulary
        try:
            self._model.reload()
        except DeviceLostError:
            raise
        except PortavoxError as error:
            logger.error("%s", error)
            return False
        old.close()
        memory.return_to_system(old.placement.device)
        return True


def _has_optimised_kernels(runner: Runner) -> bool:
    return any(
        isinstance(module, Kernel) and module.backend in _OPTIMISED_BACKENDS
        for module in runner.model.modules()
    )
