"""Applies a request's text rules in order: fillers, numbers and replacements. They never touch a marker."""

import copy
from collections.abc import Callable, Sequence
from functools import lru_cache
from itertools import groupby
from typing import NamedTuple

from portavox.pipeline.formatting.fillers import count_open_fillers, drop_fillers
from portavox.pipeline.formatting.numbers import count_open_numbers, write_numbers
from portavox.pipeline.formatting.redaction import Marker
from portavox.pipeline.formatting.replacements import Replacements
from portavox.request import TranscribeRequest
from portavox_models.results import Word

MAX_CACHED_REPLACEMENT_LISTS = 16

compile_replacements = lru_cache(MAX_CACHED_REPLACEMENT_LISTS)(Replacements)


class Rule(NamedTuple):
    apply: Callable[[Sequence[Word], str], list[Word]]
    count_open: Callable[[Sequence[Word], str], int]  # the last words, which must wait for later ones


class TextRules:
    """Rewrites words as they come. Each rule holds back those that a later word could change."""

    def __init__(self, request: TranscribeRequest) -> None:
        self._rules = []
        if request.fillers == "drop":
            self._rules.append(Rule(drop_fillers, count_open_fillers))
        if request.numbers == "digits":
            self._rules.append(Rule(write_numbers, count_open_numbers))
        if request.replace:
            replacements = compile_replacements(tuple(request.replace))
            self._rules.append(Rule(replacements.apply, replacements.count_open))
        self._held: list[list[Word]] = [[] for _ in self._rules]

    def add(self, words: Sequence[Word], language: str, is_last: bool) -> list[Word]:
        """Take more words, and return those that are final. With `is_last`, none is held back."""
        ready: list[Word] = []
        rest: list[Word] = []
        for is_marker, run in groupby(words, lambda word: isinstance(word, Marker)):
            if is_marker:
                ready += [*self._rewrite(rest, language, is_last=True), *run]
                rest = []
            else:
                rest = list(run)
        return ready + self._rewrite(rest, language, is_last)

    def preview(self, words: Sequence[Word], language: str) -> list[Word]:
        """Return what `add` would if these were the last words, and change nothing."""
        trial = copy.copy(self)
        trial._held = [list(held) for held in self._held]
        return trial.add(words, language, is_last=True)

    def _rewrite(self, words: list[Word], language: str, is_last: bool) -> list[Word]:
        for rule, held in zip(self._rules, self._held, strict=True):
            held += words
            count = len(held) if is_last else len(held) - rule.count_open(held, language)
            words = rule.apply(held[:count], language)
            del held[:count]
        return words
