"""A `FakeModel` with Whisper's capabilities, and the means to give it a recording."""

import io

from portavox.audio import Recording
from portavox.pipeline.pipeline import Pipeline
from portavox.pipeline.routing.choice import resolve_for_ticket
from portavox.request import TranscribeRequest
from portavox_models.capabilities import Capabilities
from portavox_models.errors import InputError
from portavox_models.results import Transcript, Word, join_words
from portavox_models.starter import sample
from portavox_models.tasks import TranscribeResult
from support.fake_model import FakeModel, seconds_of
from support.recordings import with_libsndfile

SPEECH = sample.waveform()  # 3.1 s, with a voice from 0.2 to 2.85 s
MAX_PROMPT_WORDS = 5


def spread(text, start, end, confidence=1.0):
    """Return the words of a text, which share the time from `start` to `end` equally."""
    step = (end - start) / len(text.split())
    return [Word(w, start + i * step, start + (i + 1) * step, confidence) for i, w in enumerate(text.split())]


class FakeWhisper(FakeModel):
    """Its script gives words, or a text that it spreads over the clip. By default it writes its language.

    `heard` has the languages' probabilities for each clip that it encodes. The last is for all that follow.
    """

    languages = ("en", "fr", "is", "ja", "ko", "zh")

    def __init__(self, script=None, *heard, name="whisper", translation=False, **options):
        super().__init__(script, name=name, **options)
        self.encoded = 0
        self._heard = heard or [{"ja": 1.0}]
        self._translation = translation

    @property
    def capabilities(self):
        return Capabilities(
            self.languages,
            language_detection=True,
            prompts=True,
            translation=self._translation,
            generative=True,
            window_seconds=30.0,
        )

    def transcribe(self, task):
        assert seconds_of(task) <= 30
        heard = task.frames
        if heard is None:
            heard = self._heard[min(self.encoded, len(self._heard) - 1)]
            self.encoded += 1
        language = task.language or max(heard, key=heard.get)
        words = language if self.script is None else super().transcribe(task)
        if isinstance(words, str):
            words = spread(words, 0, seconds_of(task))
        transcript = Transcript(join_words(words), tuple(words), language)
        return TranscribeResult(transcript, heard if task.keep_frames else None, language_probabilities=heard)

    def build_prompt(self, prompt="", keywords=()):
        if len(keywords) > MAX_PROMPT_WORDS:
            raise InputError("Too many keywords.")
        return " ".join([*keywords, prompt]).strip()


async def transcribe(engine, waveform=SPEECH, **fields):
    """Transcribe a waveform as a server would, for a request with these fields."""
    with engine.admit() as ticket:
        request = TranscribeRequest(detect_language=True, **fields)
        resolved = await resolve_for_ticket(ticket, request, engine.models, engine.settings)
        return await Pipeline(Recording(io.BytesIO(with_libsndfile(waveform))), ticket, resolved).run()
