"""What a recording and its script come to."""

import io
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import groupby
from typing import Literal, NotRequired

from pydantic_core import to_json
from typing_extensions import TypedDict

from portavox.formats import replies
from portavox.formats.sentences import split_sentences
from portavox.formats.subtitles import DEFAULT_LINE_CHARACTERS, DEFAULT_LINE_COUNT
from portavox.pacing import paced
from portavox.transcript import Segment, Transcription, TranscriptWarning
from portavox_models.results import Unscripted, Word

AlignmentFormat = Literal["json", "srt", "vtt"]

MOST_UNHEARD = 5  # words in a row that a subtitle keeps: they may be a correction that the model cannot hear
UNALIGNED_TEXT = "unaligned_text"
WORDS_PER_JSON_CALL = 5000  # the serialiser holds the GIL until it returns


@dataclass(frozen=True, slots=True)
class AlignedWord:
    word: str  # as typed
    start: float
    end: float  # the same as `start` where it was not found
    confidence: float
    found: bool


class AlignmentReply(TypedDict):
    model: str
    duration: float
    words: list[AlignedWord]
    unscripted: list[Unscripted]
    warnings: NotRequired[list[replies.ReplyWarning]]


@dataclass(frozen=True, slots=True)
class Alignment:
    text: str
    words: Sequence[AlignedWord]  # one for each of `text.split()`
    unscripted: Sequence[Unscripted]
    duration: float
    warnings: tuple[TranscriptWarning, ...] = ()

    def srt(
        self, max_line_length: int = DEFAULT_LINE_CHARACTERS, max_line_count: int = DEFAULT_LINE_COUNT
    ) -> str:
        return self._spoken().srt(max_line_length, max_line_count)

    def vtt(
        self, max_line_length: int = DEFAULT_LINE_CHARACTERS, max_line_count: int = DEFAULT_LINE_COUNT
    ) -> str:
        return self._spoken().vtt(max_line_length, max_line_count)

    def reply(self, model: str) -> AlignmentReply:
        reply = AlignmentReply(
            model=model,
            duration=round(self.duration, 4),
            words=list(self.words),
            unscripted=list(self.unscripted),
        )
        if warnings := self.warnings_for("json"):
            reply["warnings"] = replies.extras((), replies.Detail(), warnings)["warnings"]
        return reply

    def json(self, model: str) -> bytes:
        """Serialise `reply`, a slice of the words at a time, so that other threads run in between."""
        before, after = to_json(replace(self, words=()).reply(model)).split(b'"words":[]', 1)
        output = io.BytesIO()
        output.write(before + b'"words":[')
        for start in paced(range(0, len(self.words), WORDS_PER_JSON_CALL)):
            words = to_json(self.words[start : start + WORDS_PER_JSON_CALL])[1:-1]
            output.write(b"," + words if start else words)
        output.write(b"]" + after)
        return output.getvalue()

    def warnings_for(self, form: AlignmentFormat) -> tuple[TranscriptWarning, ...]:
        """Return the warnings that apply to a format. JSON has every word, so it leaves out no text."""
        return tuple(each for each in self.warnings if form != "json" or each.code != UNALIGNED_TEXT)

    def with_unaligned_text_warning(self) -> "Alignment":
        """Add `unaligned_text` if subtitles would leave out any word that has a letter or a digit."""
        count = _count_readable(self.words) - _count_readable(self._subtitled())
        if not count:
            return self
        message = (
            f"The subtitles leave out {count} of the script's {len(self.words)} words, "
            "which were not found in the recording. The JSON format shows which."
        )
        return replace(self, warnings=(*self.warnings, TranscriptWarning(UNALIGNED_TEXT, message)))

    def _spoken(self) -> Transcription:
        """A word that was not found has no time to be shown in, so it joins the one that it touches."""
        words: list[Word] = []
        opening: list[str] = []
        for word in paced(self._subtitled()):
            if word.found:
                words.append(Word(" ".join([*opening, word.word]), word.start, word.end, word.confidence))
                opening = []
            elif words and not opening and word.start == words[-1].end:
                words[-1] = replace(words[-1], word=f"{words[-1].word} {word.word}")
            else:
                opening.append(word.word)
        return Transcription([Segment(sentence) for sentence in split_sentences(words)], self.duration)

    def _subtitled(self) -> Iterator[AlignedWord]:
        """All but the lines and the long stretches that nobody said."""
        words = iter(self.words)
        for line in paced(self.text.splitlines()):
            in_line = [next(words) for _ in paced(line.split())]
            for found, group in groupby(in_line, lambda word: word.found):
                run = list(group)
                if found or (len(run) <= MOST_UNHEARD and len(run) < len(in_line)):
                    yield from run


def _count_readable(words: Iterable[AlignedWord]) -> int:
    return sum(any(map(str.isalnum, word.word)) for word in paced(words))
