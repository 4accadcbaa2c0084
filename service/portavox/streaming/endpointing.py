"""Endpointing: find where the turns of a live stream start, pause and stop, from the VAD's probabilities.

Positions are counted in samples from the start of the session.
"""

from collections import deque
from typing import Literal, NamedTuple

from pydantic import BaseModel, Field

from portavox.pipeline.vad import WINDOW_SAMPLES, StreamingVad
from portavox_models.results import SAMPLE_RATE, Waveform

SAMPLES_PER_MS = SAMPLE_RATE // 1000
MIN_SPEECH_SAMPLES = 2 * WINDOW_SAMPLES  # a shorter sound, such as a click, does not start a turn
# A turn keeps some audio after its speech, because the VAD misses the soft end of a word.
MIN_END_PADDING_SAMPLES = 2 * WINDOW_SAMPLES
MAX_END_PADDING_SAMPLES = 8 * WINDOW_SAMPLES
# The end padding is cut short to leave this much of the closing silence for transcribing the turn.
TRANSCRIPTION_LEAD_SAMPLES = 7 * WINDOW_SAMPLES
# Once a turn has started, the VAD's threshold is multiplied by this, so that softer speech continues it.
HYSTERESIS_FACTOR = 0.7


class _SemanticSilence(NamedTuple):
    """The silence that ends a turn under semantic endpointing."""

    finished_ms: int  # after a complete sentence
    unfinished_ms: int  # after an unfinished sentence; the values are those of OpenAI's API


_SILENCE_BY_EAGERNESS = {
    "high": _SemanticSilence(100, 2_000),
    "medium": _SemanticSilence(200, 4_000),
    "auto": _SemanticSilence(200, 4_000),
    "low": _SemanticSilence(400, 8_000),
}


class EndpointingOptions(BaseModel):
    """A client's settings for endpointing, named as in `turn_detection` of OpenAI's Realtime API."""

    type: Literal["server_vad", "semantic_vad"] = "server_vad"
    eagerness: Literal["auto", "low", "medium", "high"] = "auto"
    threshold: float = Field(default=0.5, ge=0, le=1)  # the probability of speech at which a turn starts
    prefix_padding_ms: int = Field(default=300, ge=0, le=10_000)
    silence_duration_ms: int = Field(default=500, ge=0, le=10_000)

    @property
    def is_semantic(self) -> bool:
        return self.type == "semantic_vad"

    @property
    def min_silence_ms(self) -> int:
        """Return the shortest silence that can end a turn."""
        if not self.is_semantic:
            return self.silence_duration_ms
        return min(self.silence_duration_ms, _SILENCE_BY_EAGERNESS[self.eagerness].finished_ms)

    @property
    def max_silence_ms(self) -> int:
        """Return the longest silence that semantic endpointing waits for before it ends a turn."""
        return max(self.silence_duration_ms, _SILENCE_BY_EAGERNESS[self.eagerness].unfinished_ms)

    @property
    def end_padding_samples(self) -> int:
        """Return how much audio after the end of its speech still belongs to a turn."""
        available = self.min_silence_ms * SAMPLES_PER_MS - TRANSCRIPTION_LEAD_SAMPLES
        return min(max(MIN_END_PADDING_SAMPLES, available), MAX_END_PADDING_SAMPLES)


class Endpointer:
    """Tracks whether a turn is being spoken. Call `feed`, then `next_boundary` until it returns None.

    Under semantic endpointing it stops at each pause (`awaits_decision`), until the caller has looked at
    the words and set `required_silence_ms`.
    """

    def __init__(self, options: EndpointingOptions, position: int, speaking: bool = False) -> None:
        self.options = options
        self.speaking = speaking
        self.required_silence_ms: int | None = None  # applies to the current pause only
        self._vad = StreamingVad()
        self._probabilities: deque[float] = deque()  # of speech, in the VAD windows not yet processed
        self._position = position  # the end of the last processed window
        self._last_agreement = position  # the end of the last window in which the VAD agreed with `speaking`

    @property
    def turn_audio_end(self) -> int:
        """Return the position up to which the audio is certain to belong to the open turn."""
        return min(self._position, self._last_agreement + self.options.end_padding_samples)

    @property
    def pause_start(self) -> int | None:
        """Return where the speech stopped, once the silence has outlasted the end padding, or else None.

        From then on the turn has all its audio, unless the speaker resumes.
        """
        if self.speaking and self._disagreement_samples >= self.options.end_padding_samples:
            return self._last_agreement
        return None

    @property
    def awaits_decision(self) -> bool:
        """Return whether no more audio can be processed until `required_silence_ms` is set."""
        if not self.options.is_semantic or self.required_silence_ms is not None:
            return False
        return self.pause_start is not None and self._silence_has_lasted(self.options.min_silence_ms)

    def feed(self, block: Waveform) -> None:
        self._probabilities += self._vad.feed(block)

    def next_boundary(self) -> int | None:
        """Process audio until `speaking` changes, and return where the turn starts or ends, with padding.

        Returns None when the audio runs out first, or when a decision is awaited.
        """
        options = self.options
        while not self.awaits_decision:
            if not self.speaking and self._disagreement_samples >= MIN_SPEECH_SAMPLES:
                start = self._last_agreement - options.prefix_padding_ms * SAMPLES_PER_MS
                self._set_speaking(True)
                return start
            silence_ms = self.required_silence_ms if options.is_semantic else options.silence_duration_ms
            if self.speaking and silence_ms is not None and self._silence_has_lasted(silence_ms):
                end = self.turn_audio_end
                self._set_speaking(False)
                return end
            if not self._probabilities:
                break
            self._process_window(self._probabilities.popleft())
        return None

    def reset(self) -> None:
        """Forget the open turn, which the caller has ended. Speech that continues starts a new turn."""
        self._set_speaking(False)

    @property
    def _disagreement_samples(self) -> int:
        """Return the length of the current silence if `speaking`, and else of the current speech."""
        return self._position - self._last_agreement

    def _process_window(self, speech_probability: float) -> None:
        self._position += WINDOW_SAMPLES
        threshold = self.options.threshold
        if self.speaking:
            threshold *= HYSTERESIS_FACTOR
        is_speech = speech_probability >= threshold
        if is_speech == self.speaking:
            self._last_agreement = self._position
            self.required_silence_ms = None

    def _silence_has_lasted(self, milliseconds: int) -> bool:
        silence = self._disagreement_samples
        # Half a window is added because, on average, speech stops in the middle of its last VAD window.
        return silence > 0 and silence + WINDOW_SAMPLES // 2 >= milliseconds * SAMPLES_PER_MS

    def _set_speaking(self, speaking: bool) -> None:
        self.speaking = speaking
        self._last_agreement = self._position
        self.required_silence_ms = None
