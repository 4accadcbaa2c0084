"""Fused kernels, each of which runs all the kernels of one module in a single call.

A `Fusible` module lists its kernels as `parts`, and a fused kernel attaches to that type of list:

    @fuses(ConformerParts)
    class MyConformer(FusedKernel[ConformerParts]): ...

It reads the weights of the optimised kernels, which stay in the module and can still be called one by one.
They are also its reference: the self-test requires the very same results from both.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, Generic, NamedTuple, TypeVar

from torch import nn

OPERATION = "fused_kernels"

Parts = TypeVar("Parts")


class SubsamplingParts(NamedTuple):
    """A Conformer's first convolution and its later stages, which may be a depthwise and a pointwise one."""

    stages: list[nn.Module]


class ConformerLayerParts(NamedTuple):
    """The kernels of a Conformer layer, in the order in which they run."""

    before_first: nn.Module
    first: list[nn.Module]  # a feed-forward module's two linear layers
    after_first: nn.Module
    qkv: nn.Module
    attend: nn.Module
    attention_out: nn.Module
    after_attention: nn.Module
    expand: nn.Module
    depthwise: nn.Module
    after_depthwise: list[nn.Module]  # a linear layer, which some models precede with a norm and a SiLU
    after_convolution: nn.Module
    last: list[nn.Module]
    after_last: nn.Module


class ConformerParts(NamedTuple):
    """The kernels of a Conformer's layers, which are all of one size."""

    layers: list[ConformerLayerParts]


class ChunkParts(NamedTuple):
    """The kernels of a streaming Conformer's layers for one step, in which `attend` is a `ChunkAttention`."""

    layers: list[ConformerLayerParts]


class SearchParts(NamedTuple):
    """The kernels of one step of a transducer's greedy search, and the activation before `joint`."""

    prediction: nn.Module
    activation: str
    joint: nn.Module
    best: nn.Module
    advance: nn.Module


class FusedKernel(Generic[Parts]):
    """Computes what a module's optimised kernels compute one after another."""

    def __init__(self, parts: Parts):
        raise NotImplementedError

    @classmethod
    def supports(cls, parts: Parts) -> bool:
        """Return whether this kernel can stand in for these."""
        raise NotImplementedError

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        raise NotImplementedError


class Fusible(nn.Module):
    """A module that calls `fused`, if it has one, in place of its kernels. Clear that to replace a kernel."""

    fused: FusedKernel[Any] | None = None

    def parts(self) -> tuple[Any, ...]:
        """Return the module's kernels."""
        raise NotImplementedError


Decorated = TypeVar("Decorated", bound=type[FusedKernel[Any]])

_fused_kernels: list[tuple[type, type[FusedKernel[Any]]]] = []


def fuses(parts_type: type) -> Callable[[Decorated], Decorated]:
    """Register the decorated class as a fused kernel for modules with this type of parts."""

    def register(kernel: Decorated) -> Decorated:
        _fused_kernels.append((parts_type, kernel))
        return kernel

    return register


def fuse(model: nn.Module) -> None:
    """Give each module of a converted model the first fused kernel that supports it, if any."""
    for module in _fusible(model):
        parts = module.parts()
        candidates = (kernel for parts_type, kernel in _fused_kernels if type(parts) is parts_type)
        module.fused = next((kernel(parts) for kernel in candidates if kernel.supports(parts)), None)


def is_fused(model: nn.Module) -> bool:
    """Return whether any module has a fused kernel."""
    return any(module.fused for module in _fusible(model))


def unfuse(model: nn.Module) -> None:
    """Have every module call its kernels one by one."""
    for module in _fusible(model):
        module.fused = None


@contextmanager
def unfused(model: nn.Module) -> Iterator[None]:
    """Call the kernels one by one for a while, so that their hooks run."""
    kept = {module: module.fused for module in _fusible(model)}
    unfuse(model)
    try:
        yield
    finally:
        for module, fused in kept.items():
            module.fused = fused


def _fusible(model: nn.Module) -> list[Fusible]:
    return [module for module in model.modules() if isinstance(module, Fusible)]
