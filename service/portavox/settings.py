"""Declares every setting once.

The field `max_upload_mb` is `--max-upload-mb` and `PORTAVOX_MAX_UPLOAD_MB`.
"""

import os
import re
from dataclasses import asdict, replace
from difflib import get_close_matches
from ipaddress import ip_network
from pathlib import Path
from typing import Annotated, Any, Literal, Self, TypeVar

from pydantic import (
    DirectoryPath,
    Field,
    FilePath,
    SecretStr,
    ValidationError,
    ValidationInfo,
    field_validator,
    model_validator,
)
from pydantic_settings import BaseSettings, NoDecode, SettingsConfigDict

from portavox.request import Fillers, Numbers, RedactionKind, TranscribeRequest
from portavox.sizing import CPU, Sizing
from portavox_models.errors import PortavoxError
from portavox_models.scoring.limits import ScoreLimits

PREFIX = "PORTAVOX_"
DEFAULT_PORT = 8000
ENSEMBLE = "ensemble"  # the model name that selects the ensemble of all loaded models
_SCORE_LIMITS = ScoreLimits()
_MORE_ON_GPU = " More on a GPU unless given."
_SECRET_FLAGS = ("--api-key", "--database-url", "--storage-url", "--webhook-secret")  # never in an error
_POSTGRES_URL = re.compile(r"postgres(ql)?://([^@/]*@)?([\w.%-]*|\[[\w:]+\])(:\d+)?([/?][^@]*)?")
_SECONDS_IN = {"s": 1, "m": 60, "h": 3600, "d": 86_400}
_MIN_WEBHOOK_SECRET_BYTES = 24  # as Standard Webhooks asks
_Settings = TypeVar("_Settings", bound=BaseSettings)


def _split_on_commas(value: str | list[str]) -> list[str]:
    """Flatten repeated and comma-separated values into one list."""
    groups = [value] if isinstance(value, str) else value
    items = [item.strip() for group in groups for item in group.split(",") if item.strip()]
    if groups and not items:  # or `--api-key "$UNSET"` would start a server that needs no key
        raise ValueError("it is empty")
    return items


def _exists(path: str) -> bool:
    return os.path.exists(path)  # noqa: PTH110 (Path.exists raises for an impossible name, and finds "")


class ModelSettings(BaseSettings):
    """Which model to load, and on which device. The fields are the arguments of `Recognizer.load`."""

    model_config = SettingsConfigDict(
        env_prefix=PREFIX, env_ignore_empty=True, frozen=True, allow_inf_nan=False
    )

    model: str | None = Field(
        None,
        description="A .nemo file, a folder, a Hugging Face id, or parakeet, jasper, whisper or starter.",
    )
    device: str = Field(
        "auto",
        description="auto, cpu, cuda, rocm, xpu or mps, with an optional :N. "
        "serve, transcribe, evaluate and score also take all, or several with commas.",
    )
    precision: Literal["auto", "fp32", "bf16", "fp16", "int8"] = Field(
        "auto",
        description="The number format; auto is INT8 for Parakeet on most CPUs, else BF16 where native.",
    )
    decoder: Literal["auto", "transducer", "ctc"] = Field(
        "auto", description="The head to use, for models that have both."
    )
    latency_ms: int | None = Field(
        None, ge=1, description="A streaming model's chunk length, among its own; by default its first."
    )
    convolution: Literal["auto", "direct", "spectral"] = Field(
        "auto", description="How wide convolutions are computed."
    )
    tf32: bool = Field(False, description="Let FP32 products use TF32.")
    graphs: bool = Field(True, description="Capture the decode step as a graph where the device can.")
    force_graphs: bool = Field(False, description="Use graphs even where their replay is known to go wrong.")
    force_precision: bool = Field(False, description="Keep a named precision that fails its start-up check.")
    speaker_model: str | None = Field(
        None, description="A file of CAM++ weights for speaker labels; downloaded at first use if unset."
    )

    @field_validator("speaker_model", mode="before")
    @classmethod
    def _accept_path(cls, value: object) -> object:
        return os.fspath(value) if isinstance(value, os.PathLike) else value


class PipelineSettings(ModelSettings):
    """The settings of everything that transcribes recordings: the commands, the server and `Transcriber`."""

    extra_model: Annotated[list[str], NoDecode] = Field(
        [], description="Another model to load, as for --model. Repeat it, or separate several with commas."
    )
    ensemble: FilePath | None = Field(
        None, description="A file from `portavox ensemble`, by which the ensemble chooses among the models."
    )
    repair: bool = Field(True, description="Drop hallucinated words, and retry speech that got none.")
    language_bias: bool = Field(
        True, description="Keep a multilingual model's words in their language, and restore missing letters."
    )
    routing: bool = Field(
        True, description="Send speech in a language that the default model lacks to an extra model."
    )
    max_batch_size: int = Field(CPU.max_batch_size, ge=1, description="Most clips in a batch." + _MORE_ON_GPU)
    max_batch_seconds: float = Field(
        CPU.max_batch_seconds, gt=0, description="Most padded audio in a batch, in seconds." + _MORE_ON_GPU
    )
    max_audio_seconds: float = Field(4 * 3600, gt=0, description="Longest recording, in seconds.")
    max_sample_rate: int = Field(768_000, ge=1, description="Highest sample rate, in Hz.")
    max_channels: int = Field(64, ge=1, description="Most channels in a recording.")
    max_separate_channels: int = Field(8, ge=1, description="Most channels to transcribe separately.")

    @field_validator("extra_model", mode="before")
    @classmethod
    def _split_models(cls, value: str | Path | list[str | Path] | None) -> list[str]:
        """Split the names on commas, except in a path that exists."""
        groups = map(str, [value] if isinstance(value, str | Path) else value or ())
        return [name for group in groups for name in ([group] if _exists(group) else _split_on_commas(group))]

    @model_validator(mode="after")
    def _ensemble_has_members(self) -> Self:
        if (self.ensemble or self.defaults_to_ensemble) and len(self.for_each_model()) < 2:
            raise ValueError("an ensemble needs two models or more: name them with --extra-model")
        return self

    @property
    def defaults_to_ensemble(self) -> bool:
        """Whether `--model ensemble` means the ensemble, rather than a local checkpoint of that name."""
        return self.model == ENSEMBLE and (bool(self.extra_model) or not _exists(ENSEMBLE))

    def for_each_model(self) -> list[Self]:
        """Return settings for each model, as if it were the only one.

        The first model scores and aligns for a request that names none.
        """
        names = self.extra_model if self.defaults_to_ensemble else [self.model, *self.extra_model]
        return [
            self.model_copy(update={"model": name, "extra_model": [], "ensemble": None}) for name in names
        ]

    def as_ensemble(self) -> Self:
        """Return these settings with the ensemble of all the models as the default model."""
        names = [each.model or "parakeet" for each in self.for_each_model()]
        return self.model_copy(update={"model": ENSEMBLE, "extra_model": names})

    def sized(self, sizing: Sizing) -> Self:
        """Return these settings with a device's defaults for the limits that the user did not set."""
        return self.model_copy(update={name: getattr(sizing, name) for name in self._unset_sizing_fields()})

    def as_keywords(self) -> dict[str, Any]:
        """Return the keyword arguments for a command's `Transcriber`.

        Limits that the user did not set are left out, so that they get the device's defaults. A command
        cannot name a model for each request, so a selector's file makes the ensemble its default.
        """
        used = self.as_ensemble() if self.ensemble or self.defaults_to_ensemble else self
        return used.model_dump(include=PipelineSettings.model_fields.keys() - self._unset_sizing_fields())

    def _unset_sizing_fields(self) -> set[str]:
        return (asdict(CPU).keys() & type(self).model_fields.keys()) - self.model_fields_set


class ScoreSettings(PipelineSettings):
    """The settings that `portavox score` and the server share."""

    max_score_seconds: float = Field(
        _SCORE_LIMITS.seconds, gt=0, description="Longest recording to score, in seconds."
    )
    max_score_characters: int = Field(
        _SCORE_LIMITS.characters, ge=1, description="Most characters in a text to score."
    )


class FormattingSettings(PipelineSettings):
    """The settings of `portavox transcribe` that a server also has, as defaults for its requests."""

    numbers: Numbers = Field("model", description="digits writes numbers, dates and money as figures.")
    fillers: Fillers = Field("keep", description="drop removes hesitations, such as um.")
    replace: Annotated[list[str], NoDecode] = Field(
        [], description="FROM=TO replaces whole words, in any case. Repeat it, or give one on each line."
    )
    redact: Annotated[list[RedactionKind], NoDecode] = Field(
        [],
        description="What to keep out of the text: card, phone, email, iban or number. "
        "Repeat it, or separate with commas. A request can add to it, but not turn it off.",
    )

    _split_kinds = field_validator("redact", mode="before")(_split_on_commas)

    @field_validator("replace", mode="before")
    @classmethod
    def _split_replacements(cls, value: str | list[str]) -> list[str]:
        """Split the rules on line ends, since a rule may hold commas and spaces."""
        groups = [value] if isinstance(value, str) else value
        return [rule for group in groups for rule in group.splitlines() if rule]

    def applied_to(self, request: TranscribeRequest) -> TranscribeRequest:
        """Return the request with these settings for the fields that it left out, and with both `redact`s."""
        return replace(
            request,
            numbers=request.numbers or self.numbers,
            fillers=request.fillers or self.fillers,
            replace=self.replace if request.replace is None else request.replace,
            redact=tuple(dict.fromkeys([*self.redact, *request.redact])),
        )


class Settings(ScoreSettings, FormattingSettings):
    """The server's settings."""

    host: str = Field("127.0.0.1", min_length=1, description="The address to listen on.")
    port: int = Field(DEFAULT_PORT, ge=0, le=65_535, description="The port to listen on; 0 takes a free one.")
    wyoming_port: int | None = Field(
        None, ge=0, le=65_535, description="A port for Home Assistant's Wyoming protocol, which has no keys."
    )
    wyoming_allow: Annotated[list[str], NoDecode] = Field(
        [],
        description="An address or network that may use Wyoming. Repeat it, or separate with commas. "
        "Needed if there are keys and --host is not loopback.",
    )
    api_key: Annotated[list[SecretStr], NoDecode] = Field(
        [], description="A key that clients must send. Repeat it, or separate several with commas."
    )
    api_key_file: FilePath | None = Field(None, description="A file of keys, one a line.")
    tenants: FilePath | None = Field(None, description="A TOML file of tenants, with their keys and limits.")
    tls_cert: FilePath | None = Field(None, description="A PEM certificate chain, to serve HTTPS.")
    tls_key: FilePath | None = Field(None, description="The certificate's PEM private key.")
    cors_origin: Annotated[list[str], NoDecode] = Field(
        [], description="An origin whose pages may call the API, or *. Repeat it, or separate with commas."
    )
    forwarded_allow_ips: Annotated[list[str], NoDecode] = Field(
        [],
        description="An address or network of proxies whose X-Forwarded-For is believed, or *. "
        "Repeat it, or separate with commas. Loopback always is.",
    )

    workers_per_device: int = Field(
        1, ge=1, description="Processes for each device, each with a copy of the models and its own limits."
    )
    unload_after: float | None = Field(
        None,
        ge=0,
        description="Seconds after which an idle extra model leaves memory, until it is asked for.",
    )

    # The defaults for requests that do not send these fields.
    max_cps: float | None = Field(None, ge=1, description="Subtitles' reading speed, in characters a second.")
    min_duration: float | None = Field(None, ge=0, le=7, description="Fewest seconds that a subtitle shows.")
    min_gap: float | None = Field(None, ge=0, le=1, description="Fewest seconds between two subtitles.")
    speaker_labels: Literal["names", "dashes", "none"] = Field(
        "names", description="How subtitles show who speaks."
    )
    keep_lines: bool = Field(False, description="Begin a subtitle at each line of an alignment's script.")

    max_upload_mb: float = Field(1024, gt=0, description="Largest uploaded file, in MiB.")
    max_form_fields: int = Field(2000, ge=1, description="Most form fields beside the file.")
    max_form_kb: int = Field(1024, ge=1, description="Most text in all form fields together, in KiB.")
    max_keywords: int = Field(1000, ge=0, description="Most keywords in a request.")
    max_keyword_length: int = Field(100, ge=1, description="Longest keyword, in characters.")
    max_candidates: int = Field(
        _SCORE_LIMITS.candidates, ge=1, description="Most texts to score in a request."
    )
    max_score_total_characters: int = Field(
        _SCORE_LIMITS.total_characters,
        ge=1,
        description="Most characters in all of a request's texts to score.",
    )

    max_sessions: int = Field(64, ge=0, description="Most live sessions at once.")
    max_buffer_seconds: float = Field(900, gt=0, description="Most uncommitted audio in a live session.")
    idle_timeout: float = Field(300, gt=0, description="Seconds a live session may send nothing.")

    max_requests: int = Field(
        CPU.max_requests, ge=1, description="Most uploads being received or answered at once." + _MORE_ON_GPU
    )
    max_decodes: int = Field(
        CPU.max_decodes, ge=1, description="Most recordings being decoded at once." + _MORE_ON_GPU
    )
    max_queue_seconds: float = Field(
        CPU.max_queue_seconds,
        gt=0,
        description="Most audio waiting for the device, in seconds." + _MORE_ON_GPU,
    )
    queue_timeout: float = Field(60, gt=0, description="Seconds a request may wait for its first batch.")
    stall_timeout: float = Field(30, gt=0, description="Seconds a client may stall in sending or reading.")
    device_timeout: float = Field(300, gt=0, description="Seconds after which a batch counts as hung.")
    exit_after_hung: float = Field(
        60, gt=0, description="Seconds for which the device may stay hung before the server exits."
    )
    shutdown_delay: float = Field(
        0, ge=0, description="Seconds to go on accepting work after SIGTERM has turned /readyz off."
    )
    spool_dir: DirectoryPath | None = Field(
        None, description="Where large uploads are kept; the system's temporary folder if unset."
    )

    data_dir: Path | None = Field(
        None, description="Where the database and jobs' audio are kept; ~/.local/share/portavox if unset."
    )
    database_url: SecretStr | None = Field(
        None, description="A postgresql:// URL, for replicas that share jobs; SQLite in --data-dir if unset."
    )
    storage_url: str | None = Field(
        None, description="s3://BUCKET/PREFIX, for the audio of jobs that replicas share; else --data-dir."
    )
    job_retention: float = Field(
        7 * _SECONDS_IN["d"],
        gt=0,
        description="How long a job is kept after it ends: seconds, or a time such as 90m, 12h or 7d.",
    )
    max_queued_jobs: int = Field(100_000, ge=0, description="Most unfinished jobs of one tenant.")
    min_free_disk_mb: float = Field(
        512, ge=0, description="Space that jobs' audio must leave free on the disk of --data-dir, in MiB."
    )
    webhook_secret: SecretStr | None = Field(
        None, description="The key that signs jobs' webhooks: whsec_ and at least 24 bytes in base64."
    )
    fetch_allow: Annotated[list[str], NoDecode] = Field(
        [],
        description="A host, network or bucket that jobs' URLs may reach though it is private. "
        "Repeat it, or separate with commas.",
    )

    log_level: Literal["debug", "info", "warning", "error"] = Field("info", description="The least to log.")
    log_format: Literal["auto", "json", "text"] = Field(
        "auto", description="auto is text on a terminal and JSON lines elsewhere."
    )

    _split_lists = field_validator(
        "api_key", "cors_origin", "forwarded_allow_ips", "wyoming_allow", "fetch_allow", mode="before"
    )(_split_on_commas)

    @field_validator("forwarded_allow_ips")
    @classmethod
    def _are_networks(cls, entries: list[str]) -> list[str]:
        """Refuse an entry that is no address or network, which uvicorn would take for a socket's name."""
        return [entry if entry == "*" else str(ip_network(entry)) for entry in entries]

    @field_validator("wyoming_allow")
    @classmethod
    def _check_wyoming_networks(cls, entries: list[str]) -> list[str]:
        return [str(ip_network(entry)) for entry in entries]

    @field_validator("port", "wyoming_port", mode="before")
    @classmethod
    def _ignore_service_link(cls, value: object, info: ValidationInfo) -> object:
        """Ignore PORTAVOX_PORT=tcp://..., which Kubernetes sets in every pod beside a Service named
        portavox.
        """
        return cls.model_fields[str(info.field_name)].default if str(value).startswith("tcp://") else value

    @field_validator("database_url")
    @classmethod
    def _is_postgres(cls, url: SecretStr | None) -> SecretStr | None:
        if url and not _POSTGRES_URL.fullmatch(url.get_secret_value()):
            raise ValueError(
                "it must be like postgresql://USER:PASSWORD@HOST/DATABASE, with the password percent-encoded"
            )
        return url

    @field_validator("storage_url")
    @classmethod
    def _is_bucket(cls, url: str | None) -> str | None:
        if url and not re.fullmatch(r"s3://[\w.-]+(/[\w=-][\w.=-]*)*/?", url):
            raise ValueError("it must be like s3://BUCKET/PREFIX, with the credentials in AWS_ variables")
        return url

    @field_validator("job_retention", mode="before")
    @classmethod
    def _parse_duration(cls, value: object) -> object:
        match = re.fullmatch(r"([\d.]+) ?([smhd])", str(value))
        return float(match[1]) * _SECONDS_IN[match[2]] if match else value

    @field_validator("webhook_secret")
    @classmethod
    def _is_webhook_key(cls, secret: SecretStr | None) -> SecretStr | None:
        if secret:
            key = re.fullmatch(r"(?:whsec_)?([A-Za-z0-9+/]+)=*", secret.get_secret_value())
            if not key or len(key[1]) % 4 == 1 or len(key[1]) * 3 // 4 < _MIN_WEBHOOK_SECRET_BYTES:
                raise ValueError("it must be like the output of: echo whsec_$(openssl rand -base64 32)")
        return secret

    @field_validator("fetch_allow")
    @classmethod
    def _are_hosts_networks_or_buckets(cls, entries: list[str]) -> list[str]:
        """Refuse an entry that would match nothing, such as a URL or a host with a port."""
        for entry in entries:
            if not re.fullmatch(r"(s3://)?[\w.-]+", entry, re.ASCII):
                try:
                    ip_network(entry)
                except ValueError:
                    raise ValueError("each is like nas.example.com, 10.0.0.0/8 or s3://BUCKET") from None
        return entries

    @model_validator(mode="after")
    def _tls_is_a_pair(self) -> Self:
        if (self.tls_cert is None) != (self.tls_key is None):
            raise ValueError("--tls-cert and --tls-key must be given together")
        return self

    @property
    def data_folder(self) -> Path:
        """Return --data-dir or its default. It may not exist yet."""
        folder = self.data_dir or Path(os.environ.get("XDG_DATA_HOME") or "~/.local/share") / "portavox"
        return Path(os.path.expanduser(folder))  # noqa: PTH111 (Path's method raises for a user with no home)


def validated(settings_type: type[_Settings], flags: dict[str, Any]) -> _Settings:
    """Build settings from flags and variables. An error names the flag and its variable, but never a key."""
    try:
        return settings_type(**flags)
    except ValidationError as error:
        problem = error.errors()[0]
        reason = problem["msg"].removeprefix("Value error, ")
        if not problem["loc"]:
            raise PortavoxError(reason) from error
        flag = flag_of(str(problem["loc"][0]))
        value = "" if flag in _SECRET_FLAGS else f" is {problem['input']!r}"
        raise PortavoxError(f"{flag} ({variable_of(flag)}){value}: {reason}") from error


def flag_of(field: str) -> str:
    return "--" + field.replace("_", "-")


def variable_of(flag: str) -> str:
    return PREFIX + flag.lstrip("-").replace("-", "_").upper()


def misspelt_variables() -> dict[str, str]:
    """Map each variable that nearly names a setting to the right name.

    Other unknown PORTAVOX_ variables are left alone, since they may be meant for another tool.
    """
    given = [name.removeprefix(PREFIX).lower() for name in os.environ if name.startswith(PREFIX)]
    return {
        variable_of(name): variable_of(match)
        for name in given
        for match in get_close_matches(name, Settings.model_fields, n=1, cutoff=0.85)
        if match != name
    }
