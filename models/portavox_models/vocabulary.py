"""Token ids to text and back."""

import re
import unicodedata
from collections.abc import Callable, Iterable, Sequence

from portavox_models.errors import InputError

UNKNOWN = " ⁇ "  # how SentencePiece, and so NeMo, shows a character that the vocabulary lacks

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

        The defaults give NeMo's text: one space goes before punctuation, and all others stay.
        """
        self._single_spaces = single_spaces
        self._tokenize, self.is_characters = tokenize, tokenize is None
        self._bytes = [_spelling(token, subwords=tokenize is not None) for token in tokens]
        self.pieces: Sequence[str] = tuple(piece.decode(errors="replace") for piece in self._bytes)
        plain = {piece: id for id, piece in enumerate(self.pieces) if not _TAG.fullmatch(tokens[id])}
        self._characters = {piece: id for piece, id in plain.items() if len(piece) == 1}
        self.alphabet = frozenset(self._characters) | frozenset(" " if tokenize else "")
        inner = "".join(piece for piece in plain if not piece.startswith(" "))
        marks = "".join(mark for mark in set(inner) if unicodedata.category(mark).startswith("P"))
        self._gap = re.compile(rf"\s(?=[{re.escape(marks)}])") if marks and tight_punctuation else None

    def __len__(self) -> int:
        return len(self.pieces)

    def decode(self, ids: Iterable[int]) -> str:
        text = b"".join(self._bytes[id] for id in ids).decode(errors="replace")
        text = self._gap.sub("", text) if self._gap else text
        return " ".join(text.split()) if self._single_spaces else text.strip()

    def encode(self, text: str) -> list[int]:
        """The ids that the model was trained to give for `text`, which must keep to the alphabet."""
        if strange := sorted(set(text) - self.alphabet):
            raise InputError(f"The model cannot spell {', '.join(map(repr, strange))}.")
        return self._tokenize(text) if self._tokenize else [self._characters[letter] for letter in text]


def _spelling(token: str, subwords: bool) -> bytes:
    """UTF-8, because a byte-fallback token is only a part of a character."""
    if byte := _BYTE.fullmatch(token):
        return bytes.fromhex(byte[1])
    if _TAG.fullmatch(token):
        return UNKNOWN.encode() if subwords and token == "<unk>" else b""
    return token.replace("▁", " ").encode()
