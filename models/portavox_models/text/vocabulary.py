"""The tokenizer: converts token ids to text and back."""

import re
import unicodedata
from collections.abc import Callable, Iterable, Sequence, Set
from itertools import accumulate, pairwise

from portavox_models.errors import InputError
from portavox_models.text.unknown_tokens import UNKNOWN, restore

_TAG = re.compile(r"<.+>|\[.+\]")
_BYTE = re.compile(r"<0x([0-9A-F]{2})>")


class Vocabulary:
    """A model's tokens, not counting the blanks that follow them among its outputs.

    `pieces` holds each token's text: a leading space starts a word, and a control token is empty.
    `alphabet` holds the characters that `encode` can spell. With `is_characters`, the space is a token
    of its own. With `is_bytes`, it is a `ByteVocabulary`.
    """

    is_bytes = False
    segments_words = False  # whether text in a script without spaces, such as Chinese, is split into words

    def __init__(
        self,
        tokens: Sequence[str],
        tokenize: Callable[[str], list[int]] | None = None,
        *,
        tight_punctuation: bool = True,
        single_spaces: bool = False,
    ):
        """Take `tokens` as SentencePiece writes them. Without `tokenize`, they are single characters.

        `tight_punctuation` removes one space before a mark that ends a word, as NeMo does.
        `single_spaces` collapses every run of spaces.
        """
        self.tokens = tokens
        self._single_spaces = single_spaces
        self._tokenize = tokenize
        self.is_characters = tokenize is None
        self._spellings = [_spelling(token, subwords=tokenize is not None) for token in tokens]
        self.pieces: Sequence[str] = tuple(map(readable, self._spellings))
        plain = {piece: id for id, piece in enumerate(self.pieces) if not _TAG.fullmatch(tokens[id])}
        self._characters = {piece: id for piece, id in plain.items() if len(piece) == 1}
        self.alphabet: Set[str] = frozenset(self._characters) | frozenset(" " if tokenize else "")
        inner = "".join(piece for piece in plain if not piece.startswith(" "))
        marks = "".join(mark for mark in set(inner) if unicodedata.category(mark).startswith("P"))
        self._space_before_mark = _space_before_marks(marks) if marks and tight_punctuation else None

    def __len__(self) -> int:
        return len(self.pieces)

    def with_language_tags(self) -> "Vocabulary":
        """Return this vocabulary for a model of many scripts that writes tags such as `<de-DE>`.

        A tag has no text, so the spaces on both sides of it must become one.
        """
        vocabulary = Vocabulary(self.tokens, self._tokenize, single_spaces=True)
        vocabulary.segments_words = True
        return vocabulary

    def spell(self, ids: Iterable[int]) -> list[str]:
        """Return the text that each token adds, given its neighbours.

        Byte-fallback tokens come as surrogates, so pass any joined spellings through `readable`.
        """
        spellings = [self._spellings[id] for id in ids]
        joined = "".join(spellings)
        text = restore(joined, self.alphabet)
        spaces = list(self._space_before_mark.finditer(text)) if self._space_before_mark else []
        if text == joined and not spaces:
            return spellings
        characters = list(text)
        for space in spaces:
            characters[space.start()] = ""
        bounds = accumulate(map(len, spellings), initial=0)
        return ["".join(characters[start:stop]) for start, stop in pairwise(bounds)]

    def decode(self, ids: Iterable[int]) -> str:
        return self.join(self.spell(ids))

    def join(self, spellings: Iterable[str]) -> str:
        """Join the results of `spell` into a finished text."""
        text = readable("".join(spellings))
        return " ".join(text.split()) if self._single_spaces else text.strip()

    def encode(self, text: str) -> list[int]:
        """Tokenise `text` as in the model's training. Raises InputError for characters outside `alphabet`."""
        if unspellable := sorted(set(text) - self.alphabet):
            raise InputError(f"The model cannot spell {', '.join(map(repr, unspellable))}.")
        return self._tokenize(text) if self._tokenize else [self._characters[letter] for letter in text]


def readable(spelling: str) -> str:
    """Decode the surrogates that stand for byte-fallback tokens into whole characters."""
    if spelling.isprintable():  # then it holds no surrogates, which are not printable
        return spelling
    return spelling.encode(errors="surrogateescape").decode(errors="replace")


def _spelling(token: str, subwords: bool) -> str:
    """Return a token's text. A byte-fallback token may be part of a character, so it gives a surrogate."""
    if byte := _BYTE.fullmatch(token):
        return bytes.fromhex(byte[1]).decode(errors="surrogateescape")
    if _TAG.fullmatch(token):
        return UNKNOWN if subwords and token == "<unk>" else ""
    return token.replace("▁", " ")


def _space_before_marks(marks: str) -> re.Pattern[str]:
    """Match the space before a mark that ends a word, but not before 'tis, -5, ¿ or a free dash."""
    never = "".join(mark for mark in marks if unicodedata.category(mark) in ("Ps", "Pd")) + "¿¡«&/"
    mark = f"[{re.escape(marks)}]"
    return re.compile(rf"\s(?={mark})(?=[,;:?!]|(?![{re.escape(never)}]){mark}+(?!\S))")
