"""Checks a task's language, prompt and translation against a model, and puts them in its decoder's terms."""

from collections.abc import Sequence

from portavox_models.capabilities import Capabilities
from portavox_models.decoding.decoder import DecodingOptions
from portavox_models.errors import InputError
from portavox_models.nn.model import Model
from portavox_models.results import SAMPLE_RATE
from portavox_models.tasks import Score, Transcribe
from portavox_models.text.prompts import context_tokens

_NO_OPTIONS = DecodingOptions()


def transcription_options(model: Model, capabilities: Capabilities, task: Transcribe) -> DecodingOptions:
    """Return the decoder's options for a task. Raises InputError if it asks for what the model cannot do."""
    if task.translate and not capabilities.translation:
        raise InputError("This model cannot translate. Use a model that can, such as openai/whisper-small.")
    if task.prompt and not capabilities.prompts:
        raise InputError("This model takes no prompt.")
    if task.detect_only and not capabilities.language_detection:
        raise InputError("This model cannot detect languages.")
    if not capabilities.generative:
        return scoring_options(model, capabilities, task)
    if task.keywords or task.bias is not None:
        raise InputError("This model boosts no keywords and takes no language bias. It reads a prompt.")
    context = context_tokens(model.vocabulary, task.prompt, model.head.max_prompt_tokens)
    return scoring_options(model, capabilities, task)._replace(
        context=context, translate=task.translate, detect_only=task.detect_only
    )


def scoring_options(model: Model, capabilities: Capabilities, task: Score | Transcribe) -> DecodingOptions:
    """Return the options that hold a task's language and length. Raises InputError for another language."""
    if not (capabilities.generative or capabilities.language_prompt):
        return _NO_OPTIONS
    if task.language is not None and task.language not in capabilities.languages:
        raise unknown_language(task.language, capabilities.languages)
    audio_frames = model.encoder.audio_frames(len(task.waveform) / SAMPLE_RATE)
    return DecodingOptions(task.language, audio_frames=audio_frames)


def unknown_language(language: str, known: Sequence[str]) -> InputError:
    """Return the error for a language that a model lacks."""
    return InputError(f"This model does not know the language {language!r}. It knows {', '.join(known)}.")
