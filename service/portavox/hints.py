"""Checking what a caller says about a recording against what the model can do."""

import re
from collections.abc import Callable, Sequence

from portavox.formats.replies import UNDETERMINED
from portavox_models.errors import InputError

_LANGUAGE_TAG = re.compile(r"([a-z]{2,3})(?:[-_][a-z0-9]{1,8}){0,4}")


class HintError(InputError):
    def __init__(self, param: str, code: str, message: str) -> None:
        super().__init__(message)
        self.param, self.code = param, code


def choose_language(asked: Sequence[str], known: Sequence[str], param: str = "language") -> str:
    """The language to report. The models neither take nor detect one, so: the only one left possible."""
    codes = set()
    for tag in {tag.strip().lower() for tag in asked} - {"", "auto"}:
        if not (match := _LANGUAGE_TAG.fullmatch(tag)):
            raise HintError(
                param, "invalid_value", f"{tag[:40]!r} is not an ISO 639-1 language code, like 'en'."
            )
        if known and match[1] not in known:
            message = f"The model does not know the language {match[1]!r}; it knows {', '.join(known)}."
            raise HintError(param, "unsupported_language", message)
        codes.add(match[1])
    possible = codes or set(known)
    return possible.pop() if len(possible) == 1 else UNDETERMINED


def check_keywords(keywords: Sequence[str], most: int, longest: int) -> None:
    if len(keywords) > most:
        message = f"There are {len(keywords)} keywords; the limit is {most}."
        raise HintError("keywords", "too_many_keywords", message)
    if (length := max(map(len, keywords), default=0)) > longest:
        message = f"A keyword has {length} characters; the limit is {longest}."
        raise HintError("keywords", "keyword_too_long", message)


def spell_keywords(keywords: Sequence[str], normalize: Callable[[str], str]) -> tuple[str, ...]:
    """Each keyword once, as the model would spell it."""
    spelled = []
    for keyword in keywords:
        try:
            spelled.append(normalize(keyword))
        except InputError as error:
            raise HintError("keywords", "unspellable_keyword", f"Keyword {keyword!r}: {error}") from error
    return tuple(dict.fromkeys(filter(None, spelled)))
