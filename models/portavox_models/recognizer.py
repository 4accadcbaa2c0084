"""`Recognizer` is the public class of this package: it loads a model, transcribes and scores."""

import logging
import warnings
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import Any, get_args

from numpy.typing import ArrayLike

from portavox_models import checkpoints
from portavox_models.accelerator import detection, memory, transfer
from portavox_models.accelerator.placement import Convolution
from portavox_models.arguments import as_strings, as_waveform, as_waveforms
from portavox_models.errors import CheckpointError, InputError
from portavox_models.keywords.compiler import written_and_spoken
from portavox_models.keywords.keyword_list import KeywordList
from portavox_models.results import SAMPLE_RATE, Candidate, Cutoff, SpeechTask, Style, Transcript, Word
from portavox_models.runtime.canary.canary import Canary
from portavox_models.runtime.decoding_options import unknown_language
from portavox_models.runtime.offline import run_tasks
from portavox_models.runtime.runner import Runner
from portavox_models.runtime.selftest import startup
from portavox_models.scoring import scorer
from portavox_models.scoring.limits import ScoreLimits
from portavox_models.starter import sample
from portavox_models.stream import Stream
from portavox_models.tasks import Score, Transcribe
from portavox_models.text import prompts

logger = logging.getLogger(__name__)

MAX_KEYWORD_LANGUAGES = 4  # each language spells out every number in the keywords, and loads a word list

_CUTOFFS: dict[Cutoff, str] = {
    "repetition": "was cut short where the model began to repeat itself",
    "token_limit": "was cut short at the model's limit of tokens",
}


class Recognizer:
    """One model on one device. Load it and run it on one thread. A server gives its batches to `runner`."""

    _start_again: Callable[..., Runner]  # builds a new runner from the files that `load` found

    def __init__(self, name: str, runner: Runner, speaker_model: str | Path | None = None):
        self.name = name
        self.capabilities = runner.capabilities
        self.languages = runner.capabilities.languages
        self.loss_type = runner.model.head.loss_type
        self.vocabulary = runner.model.vocabulary
        self._max_prompt_tokens = runner.model.head.max_prompt_tokens
        self.canary = Canary(self)
        self._use(runner, speaker_model)

    @classmethod
    def load(
        cls,
        model: str | Path | None = None,
        *,
        device: str = "auto",
        precision: str = "auto",
        decoder: str = "auto",
        convolution: Convolution = "auto",
        tf32: bool = False,
        graphs: bool = True,
        force_graphs: bool = False,
        force_precision: bool = False,
        speaker_model: str | Path | None = None,
        latency_ms: int | None = None,
    ) -> "Recognizer":
        """Load a `.nemo` file, a folder, a Hugging Face id, `parakeet`, `jasper`, `whisper` or `starter`."""
        detection.choose(device)  # refuse a wrong device before anything is downloaded
        checkpoint = checkpoints.find(model)
        fingerprint = checkpoint.fingerprint + (f" at {latency_ms} ms" if latency_ms else "")

        options: dict[str, Any] = {
            "device": device,
            "precision": precision,
            "convolution": convolution,
            "tf32": tf32,
            "graphs": graphs,
            "force_graphs": force_graphs,
            "force_precision": force_precision,
        }

        def start(**overrides: Any) -> Runner:
            build = partial(checkpoint.build, decoder, latency_ms)
            with transfer.LOAD_LOCK:
                started = startup.start(build, fingerprint, sample.waveform(), **options | overrides)
            return Runner(*started)

        recognizer = cls(checkpoint.name, start(), speaker_model)
        if latency_ms is not None and not recognizer.capabilities.streaming:
            logger.warning(
                "%s is not a streaming model, so the latency does not apply to it.", checkpoint.name
            )
        digest = checkpoint.content_digest  # taken after loading, which may have repaired a cached file

        def start_again(**overrides: Any) -> Runner:
            if checkpoint.content_digest != digest:
                raise CheckpointError(f"The files of {checkpoint.name} have changed. Restart to use them.")
            return start(**overrides)

        recognizer._start_again = start_again
        return recognizer

    def warm_up(self, max_batch_size: int, max_batch_seconds: float) -> None:
        """Get ready to serve batches within these limits, and run the canary's first round."""
        # A CPU is warmed up by any one clip, so there the canary's is enough.
        if self.runner.placement.fixed_shapes or self.runner.known_answer is None:
            self.runner.warm_up(max_batch_size, max_batch_seconds)
        self.canary.start(max_batch_size, max_batch_seconds)

    def unload(self) -> None:
        """Free the weights' memory. Until `reload`, the model can be described but not used."""
        self.runner.close()
        memory.return_to_system(self.runner.placement.device)

    def reload(self) -> None:
        """Load the weights again, with no download. It may run on its own thread beside other models."""
        step_down = self.canary.step_down
        runner = self._start_again(**step_down.options)
        runner.report.fallbacks.extend(step_down.fallbacks)
        runner.max_batch_seconds = self.runner.max_batch_seconds
        self._use(runner, self.speaker_embedder.file)

    def transcribe(
        self,
        waveforms: Sequence[ArrayLike],
        keywords: Sequence[str] = (),
        *,
        language: str | None = None,
        prompt: str = "",
        task: SpeechTask = "transcribe",
    ) -> list[Transcript]:
        """Return one transcript for each 16 kHz mono waveform, in order.

        A model that takes prompts reads `keywords` and `prompt` as one. Any other boosts the keywords and
        the prompt's unusual words. Only Whisper and Nemotron 3.5 are told the `language`.
        """
        if task not in get_args(SpeechTask):
            raise InputError(f"`task` is 'transcribe' or 'translate', not {task!r}.")
        if language is not None and self.languages and language not in self.languages:
            raise unknown_language(language, self.languages)
        clips = as_waveforms(waveforms)
        compiled, text = None, ""
        if self.capabilities.prompts:
            text = self.build_prompt(prompt, keywords)
        else:
            compiled = self.compile_keywords(keywords, prompt, [language] if language else [])
        if compiled and compiled.skipped:
            warnings.warn(compiled.skipped_warning, stacklevel=2)
        translate = task == "translate"
        tasks = [
            Transcribe(clip, compiled, language=language, prompt=text, translate=translate) for clip in clips
        ]
        results = run_tasks(self.runner, tasks)
        for index, result in enumerate(results):
            if result.cutoff:
                warnings.warn(f"The text of waveform {index} {_CUTOFFS[result.cutoff]}.", stacklevel=2)
        return [result.transcript for result in results]

    def transcribe_stream(
        self, blocks: Iterable[ArrayLike], *, language: str | None = None
    ) -> Iterator[Word]:
        """Yield each word of a stream as soon as it is final. The blocks are 16 kHz mono, of any lengths."""
        stream = self.open_stream(language)
        for block in blocks:
            stream.feed(as_waveform(block))
            while step := stream.next_step():
                yield from stream.accept(step, *self.runner.run([step]))
        last_step = stream.last_step()
        yield from stream.last_words(self.runner.run([last_step])[0] if last_step else None)

    def open_stream(self, language: str | None = None) -> Stream:
        """Return a new stream, whose steps the caller runs. This is safe on any thread."""
        if not self.runner.streams:
            raise InputError("This model was not trained for streaming. Use one that was, such as Nemotron.")
        if language is not None and self.languages and language not in self.languages:
            raise unknown_language(language, self.languages)
        return Stream(self.runner.streams.layout, self.vocabulary, self.loss_type, language)

    def score(
        self,
        waveform: ArrayLike,
        texts: Sequence[str],
        style: Style = "exact",
        *,
        language: str | None = None,
    ) -> tuple[Candidate, ...]:
        """Return how likely each text is for this waveform, and when its words were said."""
        if style not in get_args(Style):
            raise InputError(f"`style` is 'exact' or 'ignore', not {style!r}.")
        task = Score(as_waveform(waveform), as_strings("texts", texts), style, language=language)
        ScoreLimits().check(task.texts, len(task.waveform) / SAMPLE_RATE)
        [result] = self.runner.run([task])
        return result.candidates

    def normalize(self, text: str, style: Style = "exact") -> str:
        """Return `text` as the model would spell it. This is safe on any thread."""
        return scorer.normalize_candidate(self.runner.model, text, style)

    def compile_keywords(
        self, keywords: Sequence[str], prompt: str = "", languages: Sequence[str] = ()
    ) -> KeywordList | None:
        """Compile keywords and a prompt's unusual words for `Transcribe`. Return None if given neither.

        This is safe on any thread, but too slow for an event loop or the device's thread.
        """
        keywords = as_strings("keywords", keywords)
        if not keywords and not prompt:
            return None
        if not self.capabilities.keywords:
            raise InputError("This model cannot boost keywords.")
        with_english = list(dict.fromkeys(["en", *languages]))  # jargon is often English, in any language
        return self.runner.compile_keywords(keywords, prompt, with_english[:MAX_KEYWORD_LANGUAGES])

    def build_prompt(self, prompt: str = "", keywords: Sequence[str] = ()) -> str:
        """Return the text for `Transcribe.prompt` that holds the keywords and then the prompt.

        Only the end of a long prompt is kept. Too many keywords raise InputError. This is safe on any thread.
        """
        keywords = as_strings("keywords", keywords)
        if not prompt and not keywords:
            return ""
        if not self._max_prompt_tokens:
            raise InputError("This model takes no prompt.")
        written = [written_and_spoken(keyword)[0] for keyword in keywords]
        return prompts.build_prompt(self.vocabulary, prompt, written, self._max_prompt_tokens)

    def _use(self, runner: Runner, speaker_model: str | Path | None) -> None:
        runner.speaker_embedder.file = speaker_model
        self.runner = runner
        self.report = runner.report
        self.speaker_embedder = runner.speaker_embedder
