"""Splits a Conformer into frozen bottom layers, and top layers that learn low-rank updates."""

import copy
from collections.abc import Sequence
from typing import cast

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from portavox_models.accelerator.placement import Placement
from portavox_models.checkpoints.low_rank import adaptable_layers
from portavox_models.kernels.activations import activate
from portavox_models.kernels.linear import Linear
from portavox_models.kernels.registry import Kernel
from portavox_models.nn.conformer import ConformerEncoder
from portavox_models.nn.model import Model
from portavox_models.nn.packing import Packing
from portavox_models.steps import at_once

RANK = 16
# An update is scaled by this times the size of its layer's weights, so that one learning rate suits all.
UPDATE_GAIN = 8.0
PADDING_STEP_FRAMES = 32  # an accelerator's libraries plan or compile for each new shape


def bottom_layers(encoder: ConformerEncoder, count: int) -> ConformerEncoder:
    """Return an encoder that shares the first `count` layers of this one, and stops after them."""
    bottom = copy.copy(encoder)
    bottom._modules = {**encoder._modules, "layers": encoder.layers[:count], "out": nn.Identity()}
    return bottom


class LowRankLinear(nn.Module):
    """A frozen linear layer with a trainable update of low rank, which starts at zero and stays in FP32."""

    def __init__(self, frozen: Linear, generator: torch.Generator):
        super().__init__()
        outputs, inputs = frozen.weight.shape
        self.frozen, self.scale = frozen, UPDATE_GAIN * float(frozen.weight.std())
        self.down = nn.Parameter(torch.randn(RANK, inputs, generator=generator) * inputs**-0.5)
        self.up = nn.Parameter(torch.zeros(outputs, RANK))

    def forward(self, x: Tensor) -> Tensor:
        frozen = self.frozen
        x = x.to(frozen.dtype)
        reduced = F.linear(x, self.down.to(x.dtype)) * self.scale
        out = torch.addmm(F.linear(x, frozen.weight, frozen.bias), reduced, self.up.to(x.dtype).T)
        return activate(out, frozen.activation)


class TopLayers:
    """A model's layers from `first_layer` on, and its head, on a device. It takes the model apart."""

    def __init__(self, model: Model, first_layer: int, placement: Placement):
        self._placement = placement
        self._updates: dict[str, LowRankLinear] = {}
        generator = torch.Generator().manual_seed(0)
        model.requires_grad_(False)
        for name, path in adaptable_layers(model, first_layer).items():
            self._updates[name] = LowRankLinear(cast(Linear, model.get_submodule(path)), generator)
            model.set_submodule(path, self._updates[name])
        self._encoder, self.head = cast(ConformerEncoder, model.encoder), model.head
        del self._encoder.layers[:first_layer], self._encoder.subsampling, self._encoder.embed
        for module in model.modules():
            if isinstance(module, Kernel):
                module.to(placement.device, placement.dtype).dtype = placement.dtype
        model.to(placement.device)

    def parameters(self) -> list[nn.Parameter]:
        return [factor for update in self._updates.values() for factor in (update.down, update.up)]

    def factors(self) -> dict[str, Tensor]:
        """Return the updates as checkpoints/low_rank.py stores them."""
        factors = {}
        for name, update in self._updates.items():
            factors[f"{name}.down"] = update.down.detach().cpu()
            factors[f"{name}.up"] = update.up.detach().cpu() * update.scale
        return factors

    def encode(self, inputs: Sequence[Tensor]) -> Tensor:
        """Run the layers on each clip's [frames, dim] from the bottom layers, and return a padded batch."""
        placement, lengths = self._placement, [len(clip) for clip in inputs]
        padded = max(lengths)
        if placement.fixed_shapes:
            padded += -padded % PADDING_STEP_FRAMES
            inputs = [F.pad(clip, (0, 0, 0, padded - len(clip))) for clip in inputs]
        packing = Packing(torch.tensor(lengths).to(placement.device), padded, placement)
        rows = torch.cat(list(inputs)).to(placement.device, placement.dtype)
        return at_once(self._encoder.run_layers(rows, packing))
