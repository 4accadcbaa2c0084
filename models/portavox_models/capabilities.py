"""What a model can do, so that callers need not know its family. This module imports no PyTorch."""

from dataclasses import dataclass


@dataclass(frozen=True, slots=True)
class Capabilities:
    """The features that a model's decoder supports, beyond plain transcription."""

    languages: tuple[str, ...] = ()  # ISO 639-1 codes; empty if the checkpoint does not say
    language_bias: bool = False  # `Transcribe.bias` can move a transcript towards one of those languages
    keywords: bool = False  # `Transcribe.keywords` are boosted
    scoring: bool = False  # it runs `Score` tasks, which alignment also needs
    prompts: bool = False  # the decoder can be conditioned on free text
    translation: bool = False  # it can write speech in another language than was spoken
    streaming: bool = False  # it can carry its state from one block of audio to the next
