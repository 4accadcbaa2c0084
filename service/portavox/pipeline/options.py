"""What a caller asks of a recording or a session, checked against what the model can do."""

import re
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from functools import partial
from typing import IO, TYPE_CHECKING, Any, Literal, NamedTuple, Self, get_args

from portavox.audio import AudioLimits, Recording
from portavox.engine import Choice, Ensemble, Ticket
from portavox.engine.ensemble import Choose
from portavox.errors import RequestError
from portavox.pipeline.alignment.passages import Archive
from portavox.settings import Settings
from portavox.transcript import UNDETERMINED, Span, TranscriptWarning
from portavox_models.errors import InputError
from portavox_models.keywords.keyword_list import KeywordList
from portavox_models.results import Waveform, Word

if TYPE_CHECKING:
    from portavox_models import Recognizer

Channels = Literal["mix", "separate"]
Speakers = Literal["auto"] | int

MOST_SPEAKERS = 26

_COMPILERS = ThreadPoolExecutor(2, "keywords")
_LANGUAGE_TAG = re.compile(r"([a-z]{2,3})(?:[-_][a-z0-9]{1,8}){0,4}")


class KnownSpeaker(NamedTuple):
    name: str
    waveform: Waveform
    voice: tuple[Span, ...]


@dataclass(frozen=True, slots=True)
class Options:
    """Made once at the entry point, and carried by each of its jobs."""

    keywords: KeywordList | None = None
    language: str = UNDETERMINED  # to report, where only one is possible
    channels: Channels = "mix"
    track: int | None = None
    languages: tuple[str, ...] = ()  # those that were sent, and that the model knows
    speakers: Speakers | None = None
    known_speakers: tuple[KnownSpeaker, ...] = ()
    archive: Archive | None = None  # keeps each piece, to score texts on
    model: "Recognizer | None" = None  # that they were checked for; by default, the ticket's
    # For an ensemble: the options of each model that may know the language, and the name of the one to keep.
    members: tuple["Options", ...] = ()
    choose: Choose | None = None
    is_member: bool = False

    @classmethod
    def checked(
        cls,
        model: Choice,
        languages: Sequence[str] = (),
        keywords: Sequence[str] = (),
        channels: Channels = "mix",
        track: int | None = None,
        language_param: str = "language",
        prompt: str = "",
    ) -> Self:
        if channels not in get_args(Channels):
            raise RequestError(f"`channels` is 'mix' or 'separate', not {channels!r}.", param="channels")
        if track is not None and not (isinstance(track, int) and track >= 0):
            raise RequestError(f"`track` is a number from 0, not {track!r}.", param="track")
        sent = choose_languages(languages, model.languages, language_param)
        language = possible[0] if len(possible := sent or model.languages) == 1 else UNDETERMINED
        if not isinstance(model, Ensemble):
            compiled = _compiled(model, keywords, prompt, sent or [language])
            return cls(compiled, language, channels, track, sent, model=model)
        own = (cls.checked(member, sent, keywords, prompt=prompt) for member in model.members_for(sent))
        members = tuple(replace(options, is_member=True) for options in own)
        return cls(None, language, channels, track, sent, members=members, choose=model.selector.choose)

    @classmethod
    async def for_ticket(
        cls,
        ticket: Ticket,
        languages: Sequence[str],
        keywords: Sequence[str],
        prompt: str = "",
        model: "Choice | None" = None,
        **others: Any,
    ) -> Self:
        """As `checked`, for a server: keywords compile on threads that no recording waits for."""
        check = partial(cls.checked, model or ticket.choice, languages, keywords, prompt=prompt, **others)
        return await ticket.client.run_in_order(_COMPILERS, check) if keywords or prompt else check()

    @property
    def warnings(self) -> tuple[TranscriptWarning, ...]:
        if self.keywords and self.keywords.skipped:
            return (TranscriptWarning("unspellable_keyword", self.keywords.complaint),)
        return tuple(dict.fromkeys(warning for member in self.members for warning in member.warnings))

    def writer_of(self, words: Sequence[Word]) -> "Options":
        """Those of the member that wrote the last of these, if an ensemble did."""
        name = words[-1].model if words else None
        return next((own for own in self.members if own.model and own.model.name == name), self)

    def with_speakers(self, speakers: object, known: tuple[KnownSpeaker, ...] = ()) -> Self:
        if speakers is None:
            return self
        return replace(self, speakers=check_speakers(speakers), known_speakers=known)

    def recording(self, file: IO[bytes], limits: AudioLimits) -> Recording:
        return Recording(file, limits, separate=self.channels == "separate", track=self.track)


def choose_languages(asked: Sequence[str], known: Sequence[str], param: str = "language") -> tuple[str, ...]:
    """The codes of those that the model knows. One is enough."""
    codes = set()
    for tag in {str(tag).strip().lower() for tag in asked} - {"", "auto"}:
        if not (match := _LANGUAGE_TAG.fullmatch(tag)):
            raise RequestError(f"{tag[:40]!r} is not an ISO 639-1 language code, like 'en'.", param=param)
        codes.add(match[1])
    if codes and known and codes.isdisjoint(known):
        message = f"The model does not know the language {min(codes)!r}; it knows {', '.join(known)}."
        raise RequestError(message, "unsupported_language", param)
    return tuple(sorted(codes.intersection(known or codes)))


def check_speakers(speakers: object) -> Speakers:
    """A form or a flag gives its number as text."""
    if speakers == "auto":
        return "auto"
    if str(speakers) not in map(str, range(1, MOST_SPEAKERS + 1)):
        message = f"`speakers` is 'auto' or a number from 1 to {MOST_SPEAKERS}, not {speakers!r:.40}."
        raise RequestError(message, param="speakers")
    return int(str(speakers))


def check_keywords(keywords: Sequence[str], settings: Settings) -> None:
    """A server's limits."""
    if len(keywords) > settings.max_keywords:
        message = f"There are {len(keywords)} keywords; the limit is {settings.max_keywords}."
        raise RequestError(message, "too_many_keywords", "keywords")
    if (length := max(map(len, keywords), default=0)) > settings.max_keyword_length:
        message = f"A keyword has {length} characters; the limit is {settings.max_keyword_length}."
        raise RequestError(message, "keyword_too_long", "keywords")


def _compiled(
    model: "Recognizer", keywords: Sequence[str], prompt: str, languages: Sequence[str]
) -> KeywordList | None:
    if not isinstance(prompt, str):
        raise RequestError("`prompt` is a string.", param="prompt")
    try:
        return model.compile_keywords(keywords, prompt, languages)
    except InputError as error:
        raise RequestError(str(error), param="keywords") from error
