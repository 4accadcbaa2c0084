"""The kinds of work that a recognizer does, each with its own result. Tasks of all kinds can share a batch.

This module imports no PyTorch. Times are seconds from the start of the task's waveform.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Generic, TypeVar

from portavox_models.keywords.keyword_list import KeywordList
from portavox_models.results import (
    Bias,
    Candidate,
    Cutoff,
    Embeddings,
    Frames,
    Style,
    Transcript,
    Waveform,
    Word,
)

if TYPE_CHECKING:
    from portavox_models.decoding.hypothesis import Hypothesis, PredictorState

ResultType = TypeVar("ResultType")


@dataclass(frozen=True, slots=True)
class Task(Generic[ResultType]):
    """Work on one clip of 16 kHz mono audio, which gives a `ResultType`."""

    waveform: Waveform


@dataclass(frozen=True, slots=True)
class TranscribeResult:
    """A transcript, with the extras that its task asked for."""

    transcript: Transcript
    # The encoder's output. Only a CPU returns it: for an accelerator it is cheaper to encode again.
    frames: Frames | None = field(default=None, compare=False, repr=False)
    # The model's uncertainty, from 0 to 1, at each decoding step that gave a token.
    entropies: tuple[float, ...] = field(default=(), compare=False, repr=False)
    # With `Capabilities.language_detection`, each language's probability, likeliest first, even if the task
    # named one. It is empty for digital silence, which is never decoded.
    language_probabilities: Mapping[str, float] = field(default_factory=dict, compare=False, repr=False)
    # The model's own estimate that the clip holds no speech, or None if it makes none.
    no_speech_probability: float | None = field(default=None, compare=False)
    cutoff: Cutoff | None = None  # why decoding was stopped early, in which case later speech is missing


@dataclass(frozen=True, slots=True)
class Transcribe(Task[TranscribeResult]):
    """Turn a clip into words."""

    keywords: KeywordList | None = None  # from `Recognizer.compile_keywords`
    bias: Bias | None = None  # the language bias, in nats for each token
    frames: Frames | None = None  # from an earlier result for this clip, so that it is not encoded again
    keep_frames: bool = False  # whether the result should hold `frames`
    with_entropies: bool = False  # whether the result should hold `entropies`
    # The spoken language, for a model with `language_detection` or a `language_prompt`. None detects it.
    language: str | None = None
    prompt: str = (
        ""  # with `Capabilities.prompts`: text that precedes the clip; see `Recognizer.build_prompt`
    )
    translate: bool = False  # with `Capabilities.translation`: write English, whatever is spoken
    detect_only: bool = False  # with `Capabilities.language_detection`: find the language, and no words


@dataclass(frozen=True, slots=True)
class ScoreResult:
    """One candidate for each text, in the order of the texts."""

    candidates: tuple[Candidate, ...]


@dataclass(frozen=True, slots=True)
class Score(Task[ScoreResult]):
    """Find how likely each text is for a clip, and when its words were said."""

    texts: tuple[str, ...]
    style: Style = "exact"
    # With style "ignore", the texts take their style from this transcript. If None, the clip is transcribed.
    transcript: tuple[Word, ...] | None = None
    frames: Frames | None = None  # from an earlier result for this clip, so that it is not encoded again
    language: str | None = None  # as in `Transcribe`


@dataclass(frozen=True, slots=True)
class EmbedResult:
    """One array for each segment: the embedding of the whole segment, then that of each of its parts."""

    embeddings: tuple[Embeddings, ...] = field(compare=False, repr=False)


@dataclass(frozen=True, slots=True)
class Embed(Task[EmbedResult]):
    """Compute speaker embeddings for segments of a clip."""

    # Each segment is its start, the times that divide it into parts, and its end.
    segments: tuple[tuple[float, ...], ...]


class StreamKey:
    """Identifies a stream's cache on the device, which is freed once nothing refers to the key."""


@dataclass(frozen=True, slots=True)
class StreamStepResult:
    """The tokens of one chunk, timed from its first frame, and the state for the next step."""

    hypothesis: "Hypothesis"
    predictor: "PredictorState | None" = field(compare=False, repr=False)
    frames: Frames | None = field(default=None, compare=False, repr=False)  # the encoder's output


@dataclass(frozen=True, slots=True)
class StreamStep(Task[StreamStepResult]):
    """Encode and decode the next chunk of a stream, with `Capabilities.streaming`. `Stream` makes these.

    A stream has one step at a time. Running that step again gives the same result, even after a failure.
    """

    stream: StreamKey
    first_frame: int  # of the chunk, counted from the start of the stream
    samples: int  # that the stream has so far. If the waveform reaches past them, the stream ends there
    predictor: "PredictorState | None" = None  # from the previous step
    language: str | None = None  # as in `Transcribe`
    keep_frames: bool = False  # whether the result should hold `frames`
