"""What a model can do, so that callers need not know its family. This module imports no PyTorch."""

from dataclasses import dataclass


@dataclass(frozen=True, slots=True)
class Capabilities:
    """The features that a model's decoder supports, beyond plain transcription."""

    languages: tuple[str, ...] = ()  # ISO 639-1 codes; empty if the checkpoint does not say
    language_bias: bool = False  # `Transcribe.bias` can move a transcript towards one of those languages
    keywords: bool = False  # `Transcribe.keywords` are boosted
    scoring: bool = False  # it runs `Score` tasks, which alignment also needs
    language_detection: bool = False  # it obeys `Transcribe.language`, and detects the language if given none
    language_prompt: bool = False  # it obeys `Transcribe.language`, but gives no probabilities of languages
    prompts: bool = False  # the decoder is conditioned on `Transcribe.prompt`, which also carries keywords
    translation: bool = False  # `Transcribe.translate` gives English
    # It writes text freely rather than frame by frame, so it can hallucinate, loop or skip speech.
    generative: bool = False
    # The encoder pads every clip to this length, so a short clip costs as much, and a longer one is refused.
    window_seconds: float | None = None
    streaming: bool = False  # it runs `StreamStep` tasks, which encode each chunk of a stream once
    latency_ms: int | None = None  # with `streaming`, the length of a chunk
