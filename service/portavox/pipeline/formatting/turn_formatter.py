"""Formats one live turn as its words become stable, and previews the rest of it for interim results."""

import copy
from collections.abc import Sequence

from portavox.errors import RequestError
from portavox.pipeline.formatting.checks import language_of_rules
from portavox.pipeline.formatting.redaction import Redactor
from portavox.pipeline.formatting.rules import TextRules
from portavox.pipeline.formatting.text_language import MAX_READ_WORDS, TextLanguage
from portavox.pipeline.resolved_request import ResolvedRequest
from portavox.transcript import UNDETERMINED
from portavox_models.results import Word


class TurnFormatter:
    """Passes a turn's words through redaction and the text rules.

    Unless a language was sent, the first words wait until they show theirs.
    """

    def __init__(
        self, resolved: ResolvedRequest, tracker: TextLanguage, redactor: Redactor | None, channel: int | None
    ) -> None:
        """The `tracker` and the `redactor` belong to the session, and know its earlier turns."""
        self._resolved = resolved
        self._tracker = tracker
        self._redactor = redactor
        self._channel = channel
        self._rules = TextRules(resolved.request)
        self._language = UNDETERMINED  # of the stable words
        self._recent: list[Word] = []
        # Without redaction, the language of the earlier turns is good enough to begin with.
        self._awaits_language = resolved.language == UNDETERMINED and (
            redactor is not None or not tracker.last_clear
        )
        self._waiting: list[Word] = []

    async def add(self, words: Sequence[Word]) -> Sequence[Word]:
        """Take newly stable words, and return those whose formatting is decided."""
        if not words:
            return ()
        self._waiting += words
        self._recent = [*self._recent[-MAX_READ_WORDS:], *words]
        self._language = await self._tracker.identify(self._recent, self._resolved)
        if self._tracker.is_clear or len(self._waiting) >= MAX_READ_WORDS:
            self._awaits_language = False
        return () if self._awaits_language else self._release(is_last=False)

    def finish(self) -> Sequence[Word]:
        """Return all the words that are held, at the end of the turn."""
        return [*self._release(is_last=False), *self._release(is_last=True)]

    def discard_held(self) -> None:
        """Drop what the redactor holds. If the turn has failed, that must not come out in the next one."""
        if self._redactor:
            self._redactor.add_words((), self._language, ends_turn=True, channel=self._channel)

    async def preview(self, unstable: Sequence[Word]) -> Sequence[Word]:
        """Return the held and the unstable words as they would now be written, and change nothing."""
        if not (self._recent or unstable):
            return ()
        tracker = copy.copy(self._tracker)
        identified = await tracker.identify([*self._recent, *unstable], self._resolved)
        try:
            language = language_of_rules(identified, self._resolved)
        except RequestError:
            return ()  # it cannot be redacted. Only stable words can fail the turn for that
        words = [*self._waiting, *unstable]
        if self._redactor:
            if self._awaits_language and not tracker.is_clear:
                return ()
            words = self._redactor.preview(words, language, self._channel)
        return self._rules.preview(words, language)

    def _release(self, is_last: bool) -> list[Word]:
        language = language_of_rules(self._language, self._resolved)
        words = self._waiting
        self._waiting = []
        if self._redactor and (words or is_last):
            words = self._redactor.add_words(words, language, ends_turn=is_last, channel=self._channel)
        return self._rules.add(words, language, is_last) if words or is_last else []
