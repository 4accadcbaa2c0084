"""Limits on the size of a scoring task, whose work grows with frames times tokens."""

from collections.abc import Sequence
from dataclasses import dataclass

from portavox_models.errors import InputError


@dataclass(frozen=True, slots=True)
class ScoreLimits:
    """The most audio and text that one scoring task may hold."""

    seconds: float = 120
    candidates: int = 64
    characters: int = 4_000  # in one candidate
    total_characters: int = 16_000

    def check(self, texts: Sequence[str], seconds: float = 0) -> None:
        """Raise InputError if the texts, or that many seconds of audio, exceed a limit."""
        if not texts:
            raise InputError("Scoring needs at least one text.")
        for amount, limit, what in [
            (seconds, self.seconds, "seconds of audio"),
            (len(texts), self.candidates, "candidates"),
            (max(map(len, texts)), self.characters, "characters in one text"),
            (sum(map(len, texts)), self.total_characters, "characters in all texts together"),
        ]:
            if amount > limit:
                raise InputError(f"Scoring takes at most {limit:.10g} {what}, not {amount:.10g}.")
