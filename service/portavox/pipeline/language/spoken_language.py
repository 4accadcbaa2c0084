"""The spoken language stage settles each chunk's language, for a model that detects languages itself.

Such a model chooses among all of its languages, and goes by one chunk alone. This stage keeps it to the
languages that were sent, and lets an unclear chunk, such as a "Yes.", follow the last clear one. It also
checks a chunk that is taken for Icelandic.
"""

from collections.abc import Mapping
from dataclasses import dataclass, replace

from portavox.engine import Ticket
from portavox.pipeline.language.false_icelandic import Attempt, retry_if_icelandic
from portavox.pipeline.language.identifier import likeliest
from portavox.pipeline.language.lexicon import Languages
from portavox.pipeline.resolved_request import ResolvedRequest
from portavox.pipeline.stage import ChunkText, ChunkWork, Stage, StageConfig, task_for
from portavox.pipeline.words import shift_into
from portavox.transcript import Span
from portavox_models.tasks import Transcribe


@dataclass(frozen=True)
class SpokenLanguageConfig(StageConfig):
    """The thresholds of the spoken language stage."""

    min_clear_probability: float = 0.9  # for a chunk's language to guide the chunks after it
    previous_language_odds: float = 20  # that a chunk has that language, rather than any one other
    min_other_probability: float = 0.98  # for speech to be reported as not in the language that was sent


class SpokenLanguage(Stage[SpokenLanguageConfig]):
    """Sets `Word.language` to the language that was heard, and `ChunkWork.language_probabilities`."""

    def __init__(
        self, config: SpokenLanguageConfig, ticket: Ticket, resolved: ResolvedRequest, is_live: bool
    ) -> None:
        super().__init__(config, ticket, resolved, is_live)
        self._last_clear: dict[int | None, str] = {}  # by channel

    def prepare_task(self, task: Transcribe, resolved: ResolvedRequest) -> Transcribe:
        """Keep the encoder's frames, so that decoding in another language need not encode the chunk again."""
        is_open = resolved.model.capabilities.language_detection and task.language is None
        return replace(task, keep_frames=True) if is_open else task

    async def process_chunk(self, work: ChunkWork, text: ChunkText) -> ChunkText:
        assert work.first_pass
        result = work.first_pass.result()
        if not result.language_probabilities:
            return text
        task = task_for(work.chunk.waveform, work.resolved, [self])
        span, task, result = await retry_if_icelandic(
            work, Attempt(Span(0, work.chunk.span.seconds), task, result)
        )
        work.language_probabilities = probabilities = result.language_probabilities
        language = self._choose(probabilities, work)
        if language != result.transcript.language:
            task = replace(task, language=language, frames=result.frames, keep_frames=False)
            result = await work.submit(task)
        words = shift_into(result.transcript.words, span)
        best = likeliest(probabilities)
        heard = best if probabilities[best] >= self.config.min_other_probability else language
        return text._replace(words=[replace(word, language=heard) for word in words])

    def _choose(self, probabilities: Mapping[str, float], work: ChunkWork) -> str:
        odds = among(probabilities, work.resolved.languages)
        best = likeliest(odds)
        previous = self._last_clear.get(work.channel)
        if odds[best] >= self.config.min_clear_probability:
            self._last_clear[work.channel] = best
        elif previous in odds:
            odds[previous] *= self.config.previous_language_odds
        return likeliest(odds)


def among(probabilities: Mapping[str, float], languages: Languages) -> dict[str, float]:
    """Return the probabilities of languages, given that one of `languages` is spoken, if there are any."""
    allowed = {code: probabilities.get(code, 0) for code in languages or probabilities}
    total = sum(allowed.values()) or 1
    return {code: probability / total for code, probability in allowed.items()}
