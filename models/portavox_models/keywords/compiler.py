"""Keywords as people type them, and the forms in which a model may write each one."""

import re
import time
import unicodedata
from bisect import bisect_right
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from functools import cached_property, lru_cache
from itertools import accumulate, chain, pairwise, zip_longest

from portavox_models.errors import InputError
from portavox_models.keywords.keyword_list import MAX_PROMPT_CHARACTERS, Form, KeywordList, PhoneticForm
from portavox_models.keywords.near_misses import takes_near_misses
from portavox_models.keywords.trie import TrieBuilder
from portavox_models.nn.model import Model
from portavox_models.text import verbalising as spoken
from portavox_models.text.frequencies import frequency, surprise, unusual_words
from portavox_models.text.normalising import WORD, folded, normalize
from portavox_models.text.phonetics import sound_of
from portavox_models.text.unknown_tokens import UNKNOWN

CACHED_LISTS = 16  # the largest that a server takes by default is about 3 MB
MOST_READINGS = 6  # of a keyword's numbers and symbols, in each language
MOST_READ = 200_000  # characters in all the readings of a list, on which its time and memory depend
READ_PER_DIGIT = 8  # characters, roughly
# In seconds. The model's thread needs the GIL after each operator, and would wait 5 ms for it each time.
HEAD_START, STINT, REST = 0.05, 0.005, 0.015
# The share of all words from which one keeps the model's case. A model with capitals can tell a name itself.
ORDINARY_WITH_CAPITALS, ORDINARY_WITHOUT = 1e-4, 3e-4

_DOT = re.compile(r"\.(?=[^\W\d_]{2})")  # of ".NET" and "Node.js", but not of "U.S."
_SHARP = re.compile(r"(?<=[^\W\d_])#")
_SYMBOLS = re.compile(r"[&+#@]+")


class KeywordCompiler:
    """For one model, and any thread."""

    def __init__(self, model: Model):
        self._model = model
        alphabet = model.vocabulary.alphabet
        has_capitals = any(map(str.isupper, alphabet)) and any(map(str.islower, alphabet))
        self._ordinary = ORDINARY_WITH_CAPITALS if has_capitals else ORDINARY_WITHOUT
        self.gives_way = False  # set while the model computes
        self._cached = lru_cache(CACHED_LISTS)(self._compile)

    def __call__(
        self, keywords: Sequence[str], prompt: str = "", languages: Sequence[str] = ()
    ) -> KeywordList:
        """The unusual words of `prompt` join `keywords`. `languages` read numbers, and say what is rare."""
        return self._cached(tuple(keywords), prompt[-MAX_PROMPT_CHARACTERS:], tuple(languages))

    @cached_property
    def _trie_builder(self) -> TrieBuilder:
        return TrieBuilder(self._model)

    def _compile(self, keywords: tuple[str, ...], prompt: str, languages: tuple[str, ...]) -> KeywordList:
        given = dict.fromkeys(filter(None, map(_tidy, keywords)))
        prompt = unicodedata.normalize("NFC", prompt)
        hinted = dict.fromkeys(unusual_words(prompt, languages, self._model.languages) if prompt else ())
        forms: dict[str, tuple[Form, ...]] = defaultdict(tuple)
        sounds: dict[str, list[PhoneticForm]] = defaultdict(list)
        words: dict[str, None] = {}
        skipped, count = [], 0
        sides = {keyword: _sides(keyword) for keyword in given | hinted}
        readings = self._readings((_aloud(written) for written, _ in sides.values()), languages)
        for keyword in self._paced(sides):
            written, said = sides[keyword]
            aloud = _aloud(written)
            texts = [*filter(None, [said]), *dict.fromkeys([written, aloud]), *readings.get(aloud, ())]
            if not (spelled := [*self._spelled(texts)]):
                skipped += [keyword] * (keyword in given)
                continue
            count += 1
            words |= dict.fromkeys(word for text in spelled for word in WORD.findall(folded(text)))
            # Some models write a symbol that they lack as UNKNOWN.
            for text in dict.fromkeys([*texts, *spelled, _SYMBOLS.sub(UNKNOWN, written)]):
                key, gaps = _shape(text)
                if key.strip(UNKNOWN) and not (
                    _DOT.match(written) and key == _shape(written)[0]
                ):  # not "net"
                    is_ordinary = not said and frequency(key, languages) >= self._ordinary
                    keeps_case = is_ordinary or (keyword not in given and keyword.islower())
                    form = Form(written, gaps, surprise(text, languages), keeps_case)
                    if form in forms[key]:
                        continue
                    forms[key] += (form,)
                    sound = sound_of(WORD.findall(folded(text))) if takes_near_misses(key, form) else None
                    if sound and sound.letters:  # a keyword of symbols has none
                        sounds[sound.classes].append(PhoneticForm(key, form, sound))
        longest = max(map(len, forms), default=0)
        trie = self._trie_builder.build(words)
        return KeywordList(dict(forms), longest, dict(sounds), count, languages, trie, tuple(skipped))

    def _readings(self, texts: Iterable[str], languages: Sequence[str]) -> dict[str, list[str]]:
        """Each text with numbers has an equal share of MOST_READ, and leaves the rest to longer ones."""
        in_turn = sorted(dict.fromkeys(filter(spoken.depends_on_language, texts)), key=_read_length)
        readings, left = {}, MOST_READ
        for done, text in enumerate(self._paced(in_turn)):
            share = max(0, left) // (len(in_turn) - done)
            afforded = languages[: share // _read_length(text)]
            by_language = (spoken.readings(text, language, MOST_READINGS) for language in afforded)
            usual_first = filter(None, chain.from_iterable(zip_longest(*by_language)))
            # Not an everyday word, or "#1" would take every "one" and "first".
            found = [reading for reading in usual_first if frequency(reading, languages) < self._ordinary]
            readings[text] = found[: max(1, bisect_right([*accumulate(map(len, found))], share))]
            left -= max(sum(map(len, readings[text])), len(afforded) * _read_length(text))
        return readings

    def _paced(self, texts: Iterable[str]) -> Iterator[str]:
        rest_at = time.monotonic() + HEAD_START
        for text in texts:
            if self.gives_way and time.monotonic() > rest_at:
                time.sleep(REST)
                rest_at = time.monotonic() + STINT
            yield text

    def _spelled(self, texts: Sequence[str]) -> Iterator[str]:
        for text in texts:
            with suppress(InputError):
                if WORD.search(spelled := normalize(self._model.vocabulary, text)):
                    yield spelled


def _tidy(keyword: str) -> str:
    """It may end up in a subtitle, so it is one line of what can be seen."""
    line = " ".join(unicodedata.normalize("NFC", keyword).split())
    return "".join(filter(str.isprintable, line)).strip()


def _sides(keyword: str) -> tuple[str, str]:
    """How it is written, and how it is spoken if it says so."""
    written, _, said = map(str.strip, keyword.rpartition("="))
    return (written, said) if written and said else (written or said, "")


def _aloud(written: str) -> str:
    return _SHARP.sub(" sharp ", _DOT.sub(" dot ", written))


def _read_length(text: str) -> int:
    return len(text) + READ_PER_DIGIT * sum(map(str.isdigit, text))


def _shape(text: str) -> tuple[str, dict[int, str]]:
    """Its folded letters, and its gaps. There is one within "PowerPoint", and in "MP3"."""
    letters, gaps, end = "", {}, 0
    for word in WORD.finditer(text):
        if letters:
            gaps[len(letters)] = text[end : word.start()]
        for index, (one, other) in enumerate(pairwise(word[0]), 1):
            if (one.islower() and other.isupper()) or one.isdigit() != other.isdigit():
                gaps[len(letters + folded(word[0][:index]))] = ""
        letters, end = letters + folded(word[0]), word.end()
    return letters, gaps
