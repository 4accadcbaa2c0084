"""Validates sections of a config. Every option is understood, declared harmless, or refused by name."""

import reprlib
from typing import Annotated, Any, ClassVar, Self

from pydantic import BaseModel, ConfigDict, Field, ValidationError, model_validator

from portavox_models.errors import CheckpointError

# The bounds are far above any real model's. They stop a hostile config from exhausting the memory.
Size = Annotated[int, Field(ge=1, le=1 << 20)]
Count = Annotated[int, Field(ge=1, le=1024)]
Samples = Annotated[int, Field(ge=16, le=8192)]
Frames = Annotated[int, Field(ge=0, le=1024)]


class Options(BaseModel):
    """A section of a config, in which unknown options are refused.

    A field whose type is one literal value is an option of which only that value is supported.
    """

    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False, defer_build=True)
    harmless: ClassVar[str] = ""  # names of options that do not affect inference, separated by spaces

    @classmethod
    def read(cls, section: object, where: str) -> Self:
        """Validate a section, or raise CheckpointError. `where` is the section's name in error messages."""
        try:
            return cls.model_validate(section)
        except ValidationError as errors:
            error = errors.errors()[0]
        # pydantic's error locations also name the types of a union, which are not options.
        steps = [step for step in map(str, error["loc"]) if "[" not in step]
        name = ".".join([where, *steps]).strip(".")
        if error["type"] == "missing":
            raise CheckpointError(f"The config lacks {name}.")
        reason = "Portavox does not know it" if error["type"] == "extra_forbidden" else error["msg"]
        raise unsupported(name, error["input"], reason.replace("Input should", "it should"))

    @model_validator(mode="before")
    @classmethod
    def _drop_harmless(cls, section: Any) -> Any:
        if not isinstance(section, dict):
            return section
        return {name: value for name, value in section.items() if name not in cls.harmless.split()}


class SomeOptions(Options):
    """A section that is mostly about training, so unknown options are ignored."""

    model_config = ConfigDict(extra="ignore")


def unsupported(name: str, value: object, reason: str) -> CheckpointError:
    """Return the error for an option whose value Portavox cannot run."""
    short = reprlib.Repr()
    short.maxstring = 120
    return CheckpointError(f"The option {name} = {short.repr(value)} is not supported: {reason}.")


def uses_transducer(decoder: str, *, has_transducer: bool, has_ctc: bool) -> bool:
    """Return whether `decoder` selects the transducer head. Raises if the model lacks the chosen head."""
    if decoder not in ("auto", "transducer", "ctc"):
        raise CheckpointError(f"There is no decoder {decoder!r}. Choose auto, transducer or ctc.")
    if (decoder == "ctc" and not has_ctc) or (decoder == "transducer" and not has_transducer):
        raise CheckpointError(f"It has no {decoder} head. Leave the decoder at auto.")
    return has_transducer and decoder != "ctc"
