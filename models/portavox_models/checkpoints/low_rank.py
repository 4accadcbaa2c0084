"""Reads, writes and merges the low-rank updates (LoRA; Hu et al., 2021) that `portavox adapt` trains.

An update is one safetensors file. For each adapted linear layer it has NAME.down, [rank, inputs], and
NAME.up, [outputs, rank], whose product is added to the weight. Its metadata identifies the base model.
"""

import hashlib
import shlex
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Self, cast

import torch
from safetensors import SafetensorError, safe_open
from safetensors.torch import load_file, save
from torch import Tensor, nn

from portavox_models.cache import write_atomically
from portavox_models.errors import CheckpointError
from portavox_models.kernels.linear import Linear
from portavox_models.nn.conformer import ConformerEncoder
from portavox_models.nn.model import Model
from portavox_models.nn.weights import Weights

FILE_NAME = "update.safetensors"
BASE_LINK = "base"  # if the folder has an entry of this name, it is the base model
FORMAT = "1"

# The linear layers of a Conformer layer: each one's name in the file, and its path among the modules.
_LINEAR_LAYERS = {
    "feed_forward1.linear1": "first.0",
    "feed_forward1.linear2": "first.1",
    "self_attn.linear_qkv": "attention.qkv",
    "self_attn.linear_out": "attention.out",
    "feed_forward2.linear1": "last.0",
    "feed_forward2.linear2": "last.1",
}


def adaptable_layers(model: Model, first_layer: int = 0) -> dict[str, str]:
    """Map the name of each linear layer that an update may change to its path among the model's modules."""
    count = len(model.encoder.layers) if isinstance(model.encoder, ConformerEncoder) else 0
    return {
        f"encoder.layers.{index}.{name}": f"encoder.layers.{index}.{path}"
        for index in range(first_layer, count)
        for name, path in _LINEAR_LAYERS.items()
    }


def weights_digest(model: Model) -> str:
    """Hash the vocabulary and one row of many weights. A model has the same digest in every file layout."""
    digest = hashlib.sha256(repr(tuple(model.vocabulary.pieces)).encode())
    for path in (*adaptable_layers(model).values(), "head.output"):
        digest.update(model.get_parameter(f"{path}.weight")[0].detach().numpy().tobytes())
    return digest.hexdigest()


@dataclass(frozen=True)
class UpdateFile:
    """An update's file, and its metadata."""

    path: Path
    base: str  # the base model's published name, or else its path
    base_digest: str  # its `weights_digest`
    decoder: str  # the head that the update was trained with: transducer or ctc

    @classmethod
    def open(cls, folder: Path) -> Self:
        """Read the metadata of the update in a folder."""
        path = folder / FILE_NAME
        try:
            with safe_open(path, "pt") as file:
                metadata = file.metadata() or {}
            if metadata["format"] != FORMAT:
                raise CheckpointError(
                    f"Cannot load {folder.name}: its update has format {metadata['format']!r:.20}, and this "
                    f"version of Portavox reads format {FORMAT}."
                )
            return cls(path, metadata["base"], metadata["base_digest"], metadata["decoder"])
        except (SafetensorError, KeyError) as error:
            raise CheckpointError(
                f"Cannot load {folder.name}: {FILE_NAME} is damaged, or not from `portavox adapt` ({error})."
            ) from error

    def write(self, factors: Mapping[str, Tensor]) -> None:
        """Write the file, which appears whole or not at all."""
        identity = {"base": self.base, "base_digest": self.base_digest, "decoder": self.decoder}
        with write_atomically(self.path) as file:
            file.write(save(dict(factors), {"format": FORMAT, **identity}))

    @property
    def base_location(self) -> str | Path:
        """Return where to look for the base model."""
        link = self.path.with_name(BASE_LINK)
        location = link if link.exists() else self.base
        if Path(location, FILE_NAME).exists():  # which could be this very folder
            raise CheckpointError("The model in its place is an adapted one.")
        return location

    @property
    def link_advice(self) -> str:
        link = shlex.quote(str(self.path.with_name(BASE_LINK)))
        return f"If that model is elsewhere, link it: ln -sfn PATH {link}"

    def decoder_for(self, requested: str) -> str:
        """Return the head to build. The other head of a hybrid model was never checked with this update."""
        if requested not in ("auto", self.decoder):
            raise CheckpointError(
                f"Cannot load {self.path.parent.name}: it was adapted for the {self.decoder} head. "
                "Leave the decoder at auto."
            )
        return "ctc" if self.decoder == "ctc" else "auto"  # so a wrong base gets as far as its digest

    @torch.no_grad()
    def merge_into(self, model: Model) -> None:
        """Add the update to the weights of a model that has not been converted for inference yet."""
        try:
            layers = adaptable_layers(model)
            if not layers or weights_digest(model) != self.base_digest:
                raise CheckpointError(
                    f"It was adapted from {self.base}, but the model at {self.base_location} now has other "
                    f"weights. Adapt it again, or find the original. {self.link_advice}"
                )
            weights = Weights(load_file(self.path))
            for name, path in layers.items():
                if f"{name}.down" in weights:
                    _merge(cast(Linear, model.get_submodule(path)), weights / name)
            weights.check_all_taken()
        except (CheckpointError, SafetensorError, OSError) as error:
            raise CheckpointError(f"Cannot load {self.path.parent.name}: {error}") from error


def _merge(layer: Linear, factors: Weights) -> None:
    outputs, inputs = layer.weight.shape
    down = factors.take("down", -1, inputs)
    layer.weight = nn.Parameter(torch.addmm(layer.weight, factors.take("up", outputs, len(down)), down))
