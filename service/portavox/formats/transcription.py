"""What a whole recording comes to."""

from collections.abc import Sequence
from dataclasses import dataclass

from portavox.audio.warnings import AudioWarning
from portavox.formats import subtitles
from portavox.formats.segments import Segment
from portavox_models.results import Word

UNDETERMINED = "und"  # ISO 639's code for a language that is not known


@dataclass(frozen=True, slots=True)
class Transcription:
    segments: Sequence[Segment]  # in order of their starts
    duration: float
    warnings: tuple[AudioWarning, ...] = ()
    language: str = UNDETERMINED

    @property
    def text(self) -> str:
        previous = [None, *self.segments]
        return "".join(map(Segment.text_after, self.segments, previous))

    @property
    def words(self) -> list[Word]:
        return [word for segment in self.segments for word in segment.words]

    def srt(self) -> str:
        return subtitles.srt(subtitles.cues(self.segments, self.duration))

    def vtt(self) -> str:
        return subtitles.vtt(subtitles.cues(self.segments, self.duration))
