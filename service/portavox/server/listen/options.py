"""Reads Deepgram's query string. Each option is mapped onto one of ours, or is refused."""

import re
from typing import TYPE_CHECKING, Annotated, Any, Literal, Self, TypeVar, get_args, get_origin

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, ValidationError
from starlette.datastructures import QueryParams

from portavox.audio import AudioError, AudioLimits
from portavox.audio.live.pcm import PcmDecoder, PcmEncoding
from portavox.engine import ModelRegistry, Ticket
from portavox.errors import RequestError
from portavox.pipeline.resolved_request import ResolvedRequest
from portavox.pipeline.routing.choice import resolve_for_ticket
from portavox.request import Fillers, Numbers, RedactionKind, TranscribeRequest
from portavox.server.model_names import particular_model
from portavox.server.service import Service
from portavox.server.uploads.foreign_options import foreign_option
from portavox.server.uploads.unused_fields import check_unused_fields
from portavox.streaming.endpointing import EndpointingOptions
from portavox.transcript import TranscriptWarning

if TYPE_CHECKING:
    from portavox.audio.live.container import ContainerDecoder

# Deepgram's clients ask for as little as 10 ms. Our VAD finds gaps that short inside phrases and even words.
MIN_ENDPOINTING_MS = 300

_CONTAINER_ENCODINGS = "opus", "ogg-opus", "flac"
_DEEPGRAM_MODELS = re.compile(
    r"(nova|enhanced|base)(-[\w-]+)?|general|meeting|phonecall|finance|conversationalai|voicemail|video"
)
_ALL_NUMBERS: tuple[RedactionKind, ...] = "card", "phone", "iban", "number"
_REDACTIONS: dict[str, tuple[RedactionKind, ...]] = {
    "false": (),
    "true": _ALL_NUMBERS,
    "numbers": _ALL_NUMBERS,
    "pci": ("card",),
    "credit_card": ("card",),
    "credit_card_expiration": ("card",),
    "cvv": ("card",),
    "phone_number": ("phone",),
    "email_address": ("email",),
    **{kind: (kind,) for kind in get_args(RedactionKind)},
}
# These are about Deepgram's billing and scheduling, and cannot change a transcript.
_WITHOUT_EFFECT = {"mip_opt_out", "no_delay", "tag", "version"}
_INTENSIFIER = re.compile(r"(.*):(-?\d+(?:\.\d+)?)")


def _milliseconds_or_switch(value: str) -> str | bool:
    return {"true": True, "false": False}.get(value.lower(), value)


Milliseconds = Annotated[int, Field(ge=0, le=10_000)]
_Model = TypeVar("_Model", bound=BaseModel)


class _Configure(BaseModel):
    """Our `Configure` message, for the lists that are too long or too private for a URL."""

    model_config = ConfigDict(extra="forbid")

    type: Literal["Configure"]
    keyterm: list[str] = []
    own_replace: list[str] = Field(default=[], alias="replace[]")


class ListenOptions(BaseModel):
    """A session's options, under Deepgram's names. None leaves the choice to the server's flags."""

    model_config = ConfigDict(frozen=True)

    model: str = ""
    language: str = ""
    language_hint: list[str] = []
    encoding: str = ""
    sample_rate: int | None = None
    channels: int = Field(default=1, ge=1)
    multichannel: bool = False
    interim_results: bool = False
    endpointing: Annotated[Milliseconds | Literal[True, False], BeforeValidator(_milliseconds_or_switch)] = (
        True
    )
    utterance_end_ms: Milliseconds | None = None
    vad_events: bool = False
    keyterm: list[str] = []
    keywords: list[str] = []
    diarize: bool = False
    diarize_model: str = ""  # naming any turns diarization on
    punctuate: bool = True
    smart_format: bool | None = None
    numerals: bool | None = None
    filler_words: bool | None = None
    redact: list[str] = []
    replace: list[str] = []
    own_replace: list[str] = Field(default=[], alias="replace[]")  # from=to, in which a colon is no separator

    _warnings: tuple[TranscriptWarning, ...] = ()

    @classmethod
    def parse(cls, query: QueryParams) -> Self:
        """Return the options. Raise for one that cannot be honoured."""
        fields = {field.alias or name: field for name, field in cls.model_fields.items()}
        given: dict[str, Any] = {}
        unused = []
        for name, value in query.multi_items():
            if name not in fields:
                name = name.removesuffix("[]")  # as uploads write a list
            if name not in fields:
                if name not in _WITHOUT_EFFECT:
                    unused.append((name, value))
            elif value and get_origin(fields[name].annotation) is list:
                given.setdefault(name, []).append(value)
            elif value:
                given[name] = value
        options = _validated(cls, given)
        form = dict.fromkeys(fields, "")
        check_unused_fields(form, unused, query=())
        # Clients send options such as profanity_filter=false, which are no mistake and so get no warning.
        unknown = [(name, value) for name, value in unused if not foreign_option(name)]
        options._warnings = check_unused_fields(form, unknown, query=())
        return options

    def configured(self, message: dict[str, Any]) -> Self:
        """Return these options with the keywords and replacements of a `Configure` message added."""
        added = _validated(_Configure, message)
        lists = {"keyterm": self.keyterm + added.keyterm, "own_replace": self.own_replace + added.own_replace}
        return self.model_copy(update=lists)

    @property
    def warnings(self) -> tuple[TranscriptWarning, ...]:
        """Return a warning for each unknown option."""
        return self._warnings

    @property
    def diarizes(self) -> bool:
        return self.diarize or bool(self.diarize_model)

    @property
    def is_punctuated(self) -> bool:
        return self.punctuate or bool(self.smart_format)

    @property
    def turn_detection(self) -> EndpointingOptions:
        """Return how turns end. They do so even with `endpointing=false`, which only hides `speech_final`."""
        if isinstance(self.endpointing, bool):
            return EndpointingOptions()
        return EndpointingOptions(silence_duration_ms=max(self.endpointing, MIN_ENDPOINTING_MS))

    async def resolve(self, ticket: Ticket, service: Service) -> ResolvedRequest:
        """Check the options against the server's models and limits, and give the ticket its model."""
        models, settings = service.engine.models, service.settings
        request = self._request(models)
        request.check_keyword_limits(settings.max_keywords, settings.max_keyword_length)
        return await resolve_for_ticket(ticket, request, models, settings)

    def _request(self, models: ModelRegistry) -> TranscribeRequest:
        means_default = _DEEPGRAM_MODELS.fullmatch(self.model) and not models.find(self.model)
        return TranscribeRequest(
            None if means_default else particular_model(models, self.model),
            languages=self.language_hint if self.language in ("", "multi") else [self.language],
            keywords=[*self.keyterm, *map(_without_intensifier, self.keywords)],
            speakers="auto" if self.diarizes else None,
            numbers=self._numbers,
            fillers=self._fillers,
            replace=[*map(_replacement, self.replace), *self.own_replace] or None,
            redact=[kind for value in self.redact for name in value.split(",") for kind in _redactions(name)],
        )

    def decoder(self, limits: AudioLimits) -> "PcmDecoder | ContainerDecoder":
        """Return the decoder for the audio. A container states its own sample rate and channels."""
        if self.encoding in ("", *_CONTAINER_ENCODINGS):
            from portavox.audio.live.container import ContainerDecoder  # late, because PyAV slows start-up

            return ContainerDecoder(limits)
        encoding = next((each for each in get_args(PcmEncoding) if each == self.encoding), None)
        if encoding is None:
            known = ", ".join([*get_args(PcmEncoding), *_CONTAINER_ENCODINGS])
            message = f"`encoding` takes {known}. It cannot decode {self.encoding!r:.40}."
            raise RequestError(message, "unsupported_option", "encoding")
        if self.sample_rate is None:
            message = f"With encoding={encoding}, send `sample_rate` too."
            raise RequestError(message, "missing_required_parameter", "sample_rate")
        try:
            limits.check_format(self.sample_rate, self.channels)
            limits.check_separate(self.channels if self.multichannel else 1)
        except AudioError as error:
            param = "channels" if error.code == "too_many_channels" else "sample_rate"
            raise RequestError(str(error), error.code, param) from error
        return PcmDecoder(encoding, self.sample_rate, self.channels)

    @property
    def _numbers(self) -> Numbers | None:
        if self.smart_format is None and self.numerals is None:
            return None
        return "digits" if self.smart_format or self.numerals else "model"

    @property
    def _fillers(self) -> Fillers | None:
        if self.filler_words is None:
            return None
        return "keep" if self.filler_words else "drop"


def _validated(model: type[_Model], given: dict[str, Any]) -> _Model:
    try:
        return model.model_validate(given)
    except ValidationError as error:
        problem = error.errors()[0]
        name = str(problem["loc"][0])[:64]
        raise RequestError(f"Invalid '{name}': {problem['msg']}.", param=name) from error


def _redactions(name: str) -> tuple[RedactionKind, ...]:
    kinds = _REDACTIONS.get(name.strip().lower())
    if kinds is None:
        message = f"`redact` takes {', '.join(_REDACTIONS)}. It cannot find {name!r:.40}."
        raise RequestError(message, "unsupported_option", "redact")
    return kinds


def _without_intensifier(keyword: str) -> str:
    """Return the word of Deepgram's older "word:2". All keywords get the same boost here."""
    match = _INTENSIFIER.fullmatch(keyword)
    if match and float(match[2]) < 0:
        message = "A keyword has a negative intensifier, but words can only be favoured."
        raise RequestError(message, "unsupported_option", "keywords")
    return match[1] if match else keyword


def _replacement(rule: str) -> str:
    """Return Deepgram's "from:to" as our "from=to". With no colon, the words are removed."""
    old, _, new = rule.partition(":")
    if "=" in old:
        message = "`replace` is written FROM:TO, with no '=' in FROM. For FROM=TO, use `replace[]`."
        raise RequestError(message, param="replace")
    return f"{old}={new}"
