"""The kernel registry, which replaces a model's reference modules with optimised kernels for a device.

A reference is an ordinary trainable module in FP32 that knows no back end. An optimised kernel computes the
same function for inference only, and attaches to its reference like this:

    @implements(LayerNorm, backend="my_backend")
    class MyLayerNorm(OptimisedKernel[LayerNorm]): ...

`to_backend` converts a whole model. The self-test then validates the result against the references.
"""

import copy
from collections.abc import Callable
from typing import Any, ClassVar, Generic, TypeVar

import torch
from torch import Tensor, nn

from portavox_models.accelerator.placement import Kind, Placement, full_precision

# The built-in back ends, the most preferred first. Any other back end is preferred to all of them.
BACKENDS = ("triton", "spectral", "native", "onednn", "torch")


class Kernel(nn.Module):
    """One operation and its weights: the base class of references and of optimised kernels.

    A kernel accepts floating-point tensors of any type, and computes in `dtype` whatever autocast says.
    A kernel that is made of others calls their `forward` directly, unless the self-test and the benchmark
    should see them as operations of their own.
    """

    kind: Kind  # the group in which the self-test validates it, and which falls back to FP32 together
    dtype = torch.float32
    always_fp32 = False  # set on a layer that magnifies rounding errors even on a healthy device
    fan_in: float = 0  # multiply-adds for each output element of a linear layer or a convolution
    backend: str | None = None  # None until the kernel has been converted for inference

    def __call__(self, x: Tensor, *args: Any, **kwargs: Any) -> Any:
        with full_precision(x.device):
            return super().__call__(x, *args, **kwargs)


Reference = TypeVar("Reference", bound=Kernel)
Module = TypeVar("Module", bound=nn.Module)


class OptimisedKernel(Kernel, Generic[Reference]):
    """An inference-only implementation of a reference, with the same public methods.

    The constructor copies or packs the weights that it needs. It must not keep the reference or its
    tensors, so that the FP32 weights are freed as soon as the layer has been converted.
    """

    reference_type: ClassVar[type[Kernel]]

    def __init__(self, reference: Reference, placement: Placement):
        super().__init__()
        self.kind, self.fan_in = reference.kind, reference.fan_in
        self.dtype = placement.dtype_of(reference.kind)

    @classmethod
    def supports(cls, reference: Reference, placement: Placement) -> bool:
        """Return whether this kernel should run this layer on this device and in this precision."""
        raise NotImplementedError


Implementation = type[OptimisedKernel[Any]]
Decorated = TypeVar("Decorated", bound=Implementation)

_implementations: list[Implementation] = []


def implements(reference_type: type[Kernel], *, backend: str) -> Callable[[Decorated], Decorated]:
    """Register the decorated class as an optimised kernel for exactly `reference_type`."""

    def register(implementation: Decorated) -> Decorated:
        implementation.reference_type = reference_type
        implementation.backend = backend
        _implementations.append(implementation)
        return implementation

    return register


def unregister(implementation: Implementation) -> None:
    """Remove an optimised kernel from the registry. Models that already use it keep it."""
    _implementations.remove(implementation)


def implementations() -> list[Implementation]:
    """Return every optimised kernel, in the order of registration."""
    return list(_implementations)


def find_implementation(reference: Kernel, placement: Placement) -> Implementation | None:
    """Return the optimised kernel of the most preferred back end that supports this layer, if any."""
    candidates = [each for each in _implementations if each.reference_type is type(reference)]
    for candidate in sorted(candidates, key=_preference):
        if candidate.supports(reference, placement):
            return candidate
    return None


@torch.no_grad()
def optimise(reference: Kernel, placement: Placement) -> Kernel:
    """Return the kernel that runs `reference` for inference on `placement`. The reference is not changed."""
    implementation = find_implementation(reference, placement)
    if implementation is None:
        return inference_copy(reference, placement)
    return implementation(reference, placement)


def inference_copy(reference: Reference, placement: Placement) -> Reference:
    """Return a frozen copy of `reference`, with its weights cast and moved and its inner kernels optimised.

    It runs the reference's own PyTorch code, which is the default where no optimised kernel applies.
    """
    if reference.kind in placement.in_fp32:
        placement = placement.as_fp32()
    kernel = _frozen_copy(reference, placement)
    kernel.dtype, kernel.backend = placement.dtype, "torch"
    return kernel


def to_backend(module: nn.Module, placement: Placement) -> None:
    """Convert a model for inference in place, by replacing each reference with its optimised kernel.

    Layers are replaced one at a time, so the model is never in memory twice. Kernels that were converted
    earlier are left alone. Tensors outside kernels move to the device and keep their type. A module with a
    `placement` attribute is given the new one.
    """
    # Listing the children themselves would keep every reference alive until the loop ends.
    for name in [name for name, _ in module.named_children()]:
        child = module.get_submodule(name)
        if not isinstance(child, Kernel):
            to_backend(child, placement)
        elif child.backend is None:
            setattr(module, name, _optimise_layer(child, placement))
    for name, tensor in [*module.named_parameters(recurse=False), *module.named_buffers(recurse=False)]:
        delattr(module, name)
        module.register_buffer(name, tensor.detach().to(placement.device, copy=True))
    if hasattr(module, "placement"):
        vars(module)["placement"] = placement


def trainable(weight: Tensor | None) -> nn.Parameter | None:
    """Wrap an optional weight as a parameter that shares its memory."""
    return None if weight is None else nn.Parameter(weight)


def copy_weight(weight: Tensor, device: torch.device, dtype: torch.dtype) -> Tensor:
    """Copy a weight for inference. The weight of a 2-D convolution gets the channels-last layout."""
    layout = torch.channels_last if weight.dim() == 4 else torch.preserve_format
    return weight.detach().to(device, dtype, copy=True, memory_format=layout)


def copy_optional(weight: Tensor | None, device: torch.device, dtype: torch.dtype) -> Tensor | None:
    """Copy a weight that a layer may lack, such as its bias."""
    return None if weight is None else copy_weight(weight, device, dtype)


def _preference(implementation: Implementation) -> int:
    if implementation.backend in BACKENDS:
        return BACKENDS.index(implementation.backend)
    return -1


def _optimise_layer(reference: Kernel, placement: Placement) -> Kernel:
    return optimise(reference, placement.as_fp32() if reference.always_fp32 else placement)


def _frozen_copy(module: Module, placement: Placement) -> Module:
    """Copy a module. Its parameters become plain attributes, which are also quicker to look up."""
    frozen = copy.copy(module)
    frozen._parameters, frozen._buffers, frozen._modules = {}, {}, {}
    for name, weight in module._parameters.items():
        setattr(frozen, name, copy_optional(weight, placement.device, placement.dtype))
    for name, buffer in module.named_buffers(recurse=False):
        frozen.register_buffer(name, buffer.to(placement.device))
    for name, child in module.named_children():
        if isinstance(child, Kernel):
            frozen.add_module(name, _optimise_layer(child, placement))
        else:
            frozen.add_module(name, _frozen_copy(child, placement))
    return frozen
