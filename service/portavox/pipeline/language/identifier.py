"""Which language some words are in: py3langid's opinion of their text, and the lexicon's of their tokens."""

import asyncio
import os
import threading
from collections.abc import Callable, MutableMapping, Sequence
from typing import TYPE_CHECKING, TypeVar
from weakref import WeakKeyDictionary

from py3langid.langid import MODEL_FILE, LanguageIdentifier

from portavox.pipeline.language.lexicon import Languages, Lexicon
from portavox.pipeline.suspect_spans import confidence
from portavox_models.results import Word
from portavox_models.text.vocabulary import Vocabulary

if TYPE_CHECKING:
    from portavox_models import Recognizer

SURE = 0.8  # a sentence's mean confidence. What a model writes in the wrong language is seldom above it
CERTAIN = 0.9
FEWEST_WORDS = 3  # that can show a language
CLEAR = 0.9  # the identifier's probability

Key = TypeVar("Key")
Loaded = TypeVar("Loaded")

_lexicons: WeakKeyDictionary[Vocabulary, Lexicon] = WeakKeyDictionary()
_identifiers: dict[Languages, LanguageIdentifier] = {}
_loading = threading.Lock()
# A fork waits for it, or it would stay locked in the child.
os.register_at_fork(
    before=_loading.acquire, after_in_parent=_loading.release, after_in_child=_loading.release
)


def is_sure(sentence: Sequence[Word]) -> bool:
    return len(sentence) >= FEWEST_WORDS and confidence(sentence) >= SURE


async def lexicon_of(model: "Recognizer") -> Lexicon:
    return await _once(_lexicons, model.vocabulary, lambda: Lexicon(model.vocabulary, model.languages))


async def chances(model: "Recognizer", words: Sequence[Word]) -> dict[str, float]:
    """The probability of each language that the model may have written."""
    identifier = await _once(_identifiers, model.languages, lambda: _identifier(model.languages))
    return dict(identifier.rank(" ".join(word.word for word in words)))


async def load_languages(model: "Recognizer") -> None:
    """Ahead of need, or the first doubtful word would hold its request up for seconds."""
    await lexicon_of(model)
    if len(model.languages) > 1:
        await chances(model, ())


async def clear_language(model: "Recognizer", words: Sequence[Word], sent: Languages = ()) -> str | None:
    """Russian may be hard to tell from Bulgarian, and still plainly not the English that was `sent`."""
    found = await chances(model, words)
    if found[best := likeliest(found)] >= CLEAR:
        return best
    is_certain = sent and confidence(words) >= CERTAIN
    return best if is_certain and (await lexicon_of(model)).is_in_other_script(words, sent) else None


def likeliest(scores: dict[str, float]) -> str:
    return max(scores, key=scores.__getitem__)


async def _once(kept: MutableMapping[Key, Loaded], key: Key, load: Callable[[], Loaded]) -> Loaded:
    """At the first need, and off the event loop: each takes a second or more."""

    def keep() -> None:
        with _loading:
            if key not in kept:
                kept[key] = load()

    if key not in kept:
        await asyncio.to_thread(keep)
    return kept[key]


def _identifier(languages: Languages) -> LanguageIdentifier:
    """Made anew from the narrowed tables, so that those of all the other languages are let go."""
    full = LanguageIdentifier.from_model_file(MODEL_FILE)
    full.set_languages(languages or [code for code in full.labels if len(code) == 2])
    tables = full.nb_ptc, full.nb_pc, full.nb_classes, full.tk_nextmove, full.tk_output
    return LanguageIdentifier(*tables, norm_probs=True, tk_row=full.tk_row)
