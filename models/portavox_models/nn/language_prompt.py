"""The language prompt of Nemotron 3.5: a one-hot vector at the end of each encoder frame.

Only the head reads it, so clips in different languages share the encoder's batch.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from portavox_models.accelerator.transfer import send


@dataclass(frozen=True)
class LanguagePrompt:
    """Says which element of the one-hot vector stands for each language."""

    size: int
    indices: Mapping[str, int]  # by language code
    auto: int  # the index with which the model finds the language itself

    def append_auto(self, frames: Tensor) -> Tensor:
        """Extend [batch, frames, dim] by the prompt for any language."""
        one_hot = torch.arange(self.size, device=frames.device) == self.auto
        return torch.cat([frames, one_hot.to(frames.dtype).expand(*frames.shape[:2], -1)], 2)

    def overwrite(self, frames: Tensor, languages: Sequence[str | None]) -> None:
        """Give the first rows of extended frames the prompts for these languages. None is any language."""
        indices = [self.auto if language is None else self.indices[language] for language in languages]
        one_hot = torch.arange(self.size) == torch.tensor(indices)[:, None, None]
        frames[: len(indices), :, -self.size :].copy_(send(one_hot, frames.device))
