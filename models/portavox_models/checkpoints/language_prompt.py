"""Reads the language prompt of Nemotron 3.5, which both layouts describe alike."""

import re
from collections.abc import Mapping, Sequence

from torch import nn

from portavox_models.checkpoints.options import unsupported
from portavox_models.kernels.linear import Linear
from portavox_models.nn.heads import TransducerHead
from portavox_models.nn.language_prompt import LanguagePrompt
from portavox_models.nn.weights import Weights

AUTO = "auto"
_LOCALE = re.compile(r"([a-z]{2,3})(-[A-Z]{2})?")
_USUAL_CODES = {"nb": "no"}  # the codes under which requests name these languages


def language_prompt(dictionary: Mapping[str, int], size: int, tokens: Sequence[str]) -> LanguagePrompt:
    """Return the prompt that a dictionary of locales such as `de` and `de-DE` describes.

    The dictionary reserves prompts for languages that the model never learnt. It has learnt those for
    which its vocabulary has a tag such as `<de-DE>`, if it has any tags.
    """
    if AUTO not in dictionary or not all(0 <= index < size for index in dictionary.values()):
        raise unsupported("prompt_dictionary", dictionary, f"it needs {AUTO!r}, and indices below {size}")
    locales = {name: match[1] for name in dictionary if (match := _LOCALE.fullmatch(name))}
    vocabulary = set(tokens)
    tagged = [name for name in locales if f"<{name}>" in vocabulary]
    indices: dict[str, int] = {}
    for name in tagged or locales:
        code = locales[name]
        indices.setdefault(_USUAL_CODES.get(code, code), dictionary.get(code, dictionary[name]))
    return LanguagePrompt(size, dict(sorted(indices.items())), dictionary[AUTO])


def read_prompt_in_head(head: TransducerHead, weights: Weights, dim: int, prompt: LanguagePrompt) -> None:
    """Put the two layers that read the prompt before the head's projection. `dim` excludes the prompt."""
    first, second = weights / "prompt_kernel.0", weights / "prompt_kernel.2"
    weight = first.take("weight", -1, dim + prompt.size)
    head.project = nn.Sequential(
        # The prompt is far larger than a frame's other values, so in INT8 it would leave them few bits.
        Linear(weight, first.take("bias", len(weight)), "relu", sensitive=True),
        Linear(second.take("weight", dim, len(weight)), second.take("bias", dim), sensitive=True),
        head.project,
    )
