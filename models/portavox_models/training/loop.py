"""The training loop: optimiser steps, validation, early stopping, and a state file to resume from."""

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Generic, NamedTuple, TypeVar

import torch
from torch import Tensor, nn
from torch.optim.lr_scheduler import LRScheduler

from portavox_models.cache import write_atomically
from portavox_models.errors import DeviceError

MAX_GRADIENT_NORM = 1.0

Batch = TypeVar("Batch")


class Round(NamedTuple):
    """The result of the steps between two validations."""

    number: int  # from 1
    loss: float  # the mean over its steps
    score: float  # from the validation; lower is better
    is_best: bool


class Trainer(Generic[Batch]):
    """Minimises `loss` over the parameters of a schedule's optimiser.

    Args:
        validate: scores the parameters as they are. Lower is better.
        patience: how many rounds in a row may fail to beat the best score.
        average_decay: validation uses a moving average of the parameters with this decay for each step.
            It gives what annealing would, without knowing when training will stop. 0 turns it off.
        state_file: written after each round. If it exists, training goes on from it.
    """

    def __init__(
        self,
        schedule: LRScheduler,
        loss: Callable[[Batch], Tensor],
        validate: Callable[[], float],
        *,
        patience: float = math.inf,
        average_decay: float = 0.0,
        state_file: Path | None = None,
    ):
        self._schedule, self._optimizer = schedule, schedule.optimizer
        self._loss, self._validate = loss, validate
        self._patience, self._average_decay, self._state_file = patience, average_decay, state_file
        self._parameters = [each for group in self._optimizer.param_groups for each in group["params"]]
        self._average, self._best = _copies(self._parameters), _copies(self._parameters)
        self.scores: list[float] = []  # of each round so far
        if state_file and state_file.exists():
            self._resume(state_file)

    def train(
        self,
        batches_of: Callable[[int], Sequence[Batch]],
        max_rounds: int,
        on_step: Callable[[], None] = lambda: None,
    ) -> Iterator[Round]:
        """Train round by round, numbered from 0 for `batches_of`. The best round's parameters are kept."""
        while len(self.scores) < max_rounds and self._rounds_since_best() < self._patience:
            losses = []
            for batch in batches_of(len(self.scores)):
                losses.append(self.step(batch))
                on_step()
            with self._averaged(), torch.no_grad():
                self.scores.append(self._validate())
            is_best = self._rounds_since_best() == 0
            if is_best:
                self._best = _copies(self._average)
            if self._state_file:
                self._save(self._state_file)
            yield Round(len(self.scores), sum(losses) / len(losses), self.scores[-1], is_best)
        _assign(self._parameters, self._best)

    def step(self, batch: Batch) -> float:
        """Take one optimiser step, and return the loss before it."""
        self._optimizer.zero_grad()
        loss = self._loss(batch)
        torch.autograd.backward(loss)
        norm = nn.utils.clip_grad_norm_(self._parameters, MAX_GRADIENT_NORM)
        if not math.isfinite(norm):
            raise DeviceError(f"Training gave a loss of {loss.item():g} and a gradient of {norm.item():g}.")
        self._optimizer.step()
        self._schedule.step()
        steps = self._schedule.last_epoch
        decay = min(self._average_decay, steps / (steps + 4))  # forget the initial values quickly
        with torch.no_grad():
            torch._foreach_lerp_(self._average, self._parameters, 1 - decay)
        return loss.item()

    def _rounds_since_best(self) -> int:
        return len(self.scores) - 1 - self.scores.index(min(self.scores)) if self.scores else 0

    @contextmanager
    def _averaged(self) -> Iterator[None]:
        current = _copies(self._parameters)
        _assign(self._parameters, self._average)
        try:
            yield
        finally:
            _assign(self._parameters, current)

    def _save(self, path: Path) -> None:
        state = {
            "parameters": _copies(self._parameters),
            "average": self._average,
            "best": self._best,
            "scores": self.scores,
            "optimizer": self._optimizer.state_dict(),
            "schedule": self._schedule.state_dict(),
        }
        with write_atomically(path) as file:
            torch.save(state, file)

    def _resume(self, path: Path) -> None:
        state = torch.load(path, map_location="cpu", weights_only=True)
        _assign(self._parameters, state["parameters"])
        _assign(self._average, state["average"])
        _assign(self._best, state["best"])
        self.scores = state["scores"]
        self._optimizer.load_state_dict(state["optimizer"])
        self._schedule.load_state_dict(state["schedule"])


def _copies(tensors: Sequence[Tensor]) -> list[Tensor]:
    return [tensor.detach().clone() for tensor in tensors]


@torch.no_grad()
def _assign(targets: Sequence[Tensor], sources: Sequence[Tensor]) -> None:
    for target, source in zip(targets, sources, strict=True):
        target.copy_(source)
