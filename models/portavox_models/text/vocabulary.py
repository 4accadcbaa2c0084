"""Token ids to text and back."""

import re
import unicodedata
from collections.abc import Callable, Iterable, Sequence
from itertools import accumulate, pairwise

from portavox_models.errors import InputError
from portavox_models.text.unknown_tokens import UNKNOWN, restore

_TAG = re.compile(r"<.+>|\[.+\]")
_BYTE = re.compile(r"<0x([0-9A-F]{2})>")


class Vocabulary:
    """The tokens of a model, without the blanks that follow them.

    `pieces` holds each token's text: a leading space starts a word, and a control token is empty.
    `alphabet` holds the characters that `encode` can spell. With `is_characters`, the space is a token
    of its own.
    """

    def __init__(
        self,
        tokens: Sequence[str],
        tokenize: Callable[[str], list[int]] | None = None,
        *,
        tight_punctuation: bool = True,
        single_spaces: bool = False,
    ):
        """`tokens` are written as SentencePiece writes them. Without `tokenize` they are characters.

        By default one space goes before a mark that ends a word, as in NeMo, and all others stay.
        """
        self._single_spaces = single_spaces
        self._tokenize, self.is_characters = tokenize, tokenize is None
        self._spellings = [_spelling(token, subwords=tokenize is not None) for token in tokens]
        self.pieces: Sequence[str] = tuple(map(readable, self._spellings))
        plain = {piece: id for id, piece in enumerate(self.pieces) if not _TAG.fullmatch(tokens[id])}
        self._characters = {piece: id for piece, id in plain.items() if len(piece) == 1}
        self.alphabet = frozenset(self._characters) | frozenset(" " if tokenize else "")
        inner = "".join(piece for piece in plain if not piece.startswith(" "))
        marks = "".join(mark for mark in set(inner) if unicodedata.category(mark).startswith("P"))
        self._gap = _gaps(marks) if marks and tight_punctuation else None

    def __len__(self) -> int:
        return len(self.pieces)

    def spell(self, ids: Iterable[int]) -> list[str]:
        """What each token adds to the text, given its neighbours. Join some, and make them `readable`."""
        spellings = [self._spellings[id] for id in ids]
        text = restore(joined := "".join(spellings), self.alphabet)
        gaps = list(self._gap.finditer(text)) if self._gap else []
        if text == joined and not gaps:
            return spellings
        characters = list(text)
        for gap in gaps:
            characters[gap.start()] = ""
        return ["".join(characters[a:b]) for a, b in pairwise(accumulate(map(len, spellings), initial=0))]

    def decode(self, ids: Iterable[int]) -> str:
        return self.join(self.spell(ids))

    def join(self, spellings: Iterable[str]) -> str:
        text = readable("".join(spellings))
        return " ".join(text.split()) if self._single_spaces else text.strip()

    def encode(self, text: str) -> list[int]:
        """The ids that the model was trained to give for `text`, which must keep to the alphabet."""
        if strange := sorted(set(text) - self.alphabet):
            raise InputError(f"The model cannot spell {', '.join(map(repr, strange))}.")
        return self._tokenize(text) if self._tokenize else [self._characters[letter] for letter in text]


def readable(spelling: str) -> str:
    """Put together the characters that came as bytes."""
    if spelling.isprintable():  # which a lone surrogate is not
        return spelling
    return spelling.encode(errors="surrogateescape").decode(errors="replace")


def _spelling(token: str, subwords: bool) -> str:
    """A byte-fallback token is only a part of a character, which a lone surrogate stands for."""
    if byte := _BYTE.fullmatch(token):
        return bytes.fromhex(byte[1]).decode(errors="surrogateescape")
    if _TAG.fullmatch(token):
        return UNKNOWN if subwords and token == "<unk>" else ""
    return token.replace("▁", " ")


def _gaps(marks: str) -> re.Pattern[str]:
    """The space before a mark that ends a word. Not before 'tis, -5 or ¿, nor before a dash between words."""
    never = "".join(mark for mark in marks if unicodedata.category(mark) in ("Ps", "Pd")) + "¿¡«&/"
    mark = f"[{re.escape(marks)}]"
    return re.compile(rf"\s(?={mark})(?=[,;:?!]|(?![{re.escape(never)}]){mark}+(?!\S))")
