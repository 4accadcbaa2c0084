"""Identify the language of a text with py3langid, and load the per-model tables that all requests share."""

import asyncio
import os
import threading
from collections.abc import Callable, Mapping, MutableMapping, Sequence
from typing import TYPE_CHECKING, TypeVar
from weakref import WeakKeyDictionary

from py3langid.langid import MODEL_FILE, LanguageIdentifier

from portavox.pipeline.language.lexicon import Languages, Lexicon
from portavox.pipeline.words import mean_confidence
from portavox_models.results import Word, join_words
from portavox_models.text.vocabulary import Vocabulary

if TYPE_CHECKING:
    from portavox_models import Recognizer

# A sentence that a model writes in the wrong language seldom has a higher mean confidence.
MIN_SENTENCE_CONFIDENCE = 0.8
MIN_SENTENCE_WORDS = 3  # fewer cannot show a language
MIN_CLEAR_PROBABILITY = 0.9  # for the identifier's best language to be trusted
MIN_OTHER_SCRIPT_CONFIDENCE = 0.9  # for another script alone to show another language

Key = TypeVar("Key")
Loaded = TypeVar("Loaded")

_lexicons: WeakKeyDictionary[Vocabulary, Lexicon] = WeakKeyDictionary()
_identifiers: dict[Languages, LanguageIdentifier] = {}
_loading = threading.Lock()
# A fork waits for the lock, which would otherwise stay locked in the child.
os.register_at_fork(
    before=_loading.acquire, after_in_parent=_loading.release, after_in_child=_loading.release
)


def is_confident(sentence: Sequence[Word]) -> bool:
    """Return whether a sentence is long and confident enough for its language to be believed."""
    return len(sentence) >= MIN_SENTENCE_WORDS and mean_confidence(sentence) >= MIN_SENTENCE_CONFIDENCE


async def lexicon_of(model: "Recognizer") -> Lexicon:
    return await _load_once(_lexicons, model.vocabulary, lambda: Lexicon(model.vocabulary, model.languages))


async def language_probabilities(model: "Recognizer", words: Sequence[Word]) -> dict[str, float]:
    """Return the probability that the words are in each of the model's languages."""
    identifier = await _load_once(_identifiers, model.languages, lambda: _identifier_for(model.languages))
    return dict(identifier.rank(join_words(words)))


async def load_languages(model: "Recognizer") -> None:
    """Load a model's tables now. Otherwise the first request that needs them would wait for seconds."""
    if model.capabilities.generative:  # it names its own languages, and always writes real words
        return
    await lexicon_of(model)
    if len(model.languages) > 1:
        await language_probabilities(model, ())


async def clear_language(model: "Recognizer", words: Sequence[Word], sent: Languages = ()) -> str | None:
    """Return the language of the words if it is clear, or if their script rules out those that were `sent`.

    Russian may be hard to tell from Bulgarian, and yet it is plainly not English.
    """
    probabilities = await language_probabilities(model, words)
    best = likeliest(probabilities)
    if probabilities[best] >= MIN_CLEAR_PROBABILITY:
        return best
    if not sent or mean_confidence(words) < MIN_OTHER_SCRIPT_CONFIDENCE:
        return None
    lexicon = await lexicon_of(model)
    return best if lexicon.is_in_other_script(words, sent) else None


def likeliest(scores: Mapping[str, float]) -> str:
    return max(scores, key=scores.__getitem__)


async def _load_once(loaded: MutableMapping[Key, Loaded], key: Key, load: Callable[[], Loaded]) -> Loaded:
    """Return `loaded[key]`. If it is missing, load it on a thread, since that takes a second or more."""

    def load_if_missing() -> None:
        with _loading:
            if key not in loaded:
                loaded[key] = load()

    if key not in loaded:
        await asyncio.to_thread(load_if_missing)
    return loaded[key]


def _identifier_for(languages: Languages) -> LanguageIdentifier:
    """Build an identifier from the tables of these languages alone, so that the others' memory is freed."""
    full = LanguageIdentifier.from_model_file(MODEL_FILE)
    known = [code for code in languages if code in full.labels]  # it refuses a language that it lacks
    full.set_languages(known or [code for code in full.labels if len(code) == 2])
    tables = full.nb_ptc, full.nb_pc, full.nb_classes, full.tk_nextmove, full.tk_output
    return LanguageIdentifier(*tables, norm_probs=True, tk_row=full.tk_row)
