"""A confidence ensemble (Gitman et al., 2023): several models transcribe, and a selector keeps one."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Literal, NamedTuple, Self, TypeAlias

import numpy as np
from numpy.typing import NDArray
from pydantic import BaseModel, ConfigDict, Field, ValidationError

from portavox.settings import ENSEMBLE
from portavox_models.errors import PortavoxError
from portavox_models.tasks import TranscribeResult

if TYPE_CHECKING:
    from portavox_models import Recognizer

Vector = NDArray[np.float64]

# The weights of the selector that is used without `--ensemble`.
DEFAULT_ENTROPY_WEIGHT = -10.0
DEFAULT_SHORTFALL_WEIGHT = -3.0


class Rating(NamedTuple):
    """What the selector knows of one model's transcript of a chunk, before any repair."""

    entropy: float = 0.0  # summed over the decoding steps that emitted a token
    steps: int = 0  # how many such steps there were
    letters: int = 0  # and digits, in the transcript

    @classmethod
    def of(cls, result: TranscribeResult) -> Self:
        letters = sum(map(str.isalnum, result.transcript.text))
        return cls(sum(result.entropies), len(result.entropies), letters)

    def plus(self, other: "Rating") -> "Rating":
        return Rating(self.entropy + other.entropy, self.steps + other.steps, self.letters + other.letters)


Choose = Callable[[Mapping[str, Rating]], str]  # takes each model's rating by name, and returns the winner


def features(ratings: Mapping[str, Rating]) -> dict[str, Vector]:
    """Return each model's features, in the order of `Weights`. An empty transcript has entropy 1."""
    most_letters = max(1, *(rating.letters for rating in ratings.values()))
    return {
        name: np.array([1, entropy / steps if steps else 1, 1 - letters / most_letters])
        for name, (entropy, steps, letters) in ratings.items()
    }


class Weights(BaseModel):
    """The coefficients of the linear score by which one model competes with the others."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)

    bias: float
    entropy: float  # for the mean entropy of its decoding steps
    # For the share of letters that it lacks beside the longest transcript. Entropy misses a skipped sentence.
    shortfall: float

    @classmethod
    def of(cls, vector: Vector) -> Self:
        return cls(**dict(zip(cls.model_fields, vector.round(4).tolist(), strict=True)))

    @property
    def vector(self) -> Vector:
        return np.array([self.bias, self.entropy, self.shortfall])


class Selector(BaseModel):
    """Chooses the model with the highest score, or the first of equals. It is the file of `--ensemble`."""

    version: Literal[1]
    models: dict[str, Weights] = Field(min_length=2)

    @classmethod
    def default(cls, usual_entropies: Mapping[str, float]) -> Self:
        """Return a selector that prefers the model whose entropy is least above its usual one."""
        models = {
            name: Weights(
                bias=-DEFAULT_ENTROPY_WEIGHT * usual,
                entropy=DEFAULT_ENTROPY_WEIGHT,
                shortfall=DEFAULT_SHORTFALL_WEIGHT,
            )
            for name, usual in usual_entropies.items()
        }
        return cls(version=1, models=models)

    @classmethod
    def read(cls, path: Path) -> Self:
        try:
            return cls.model_validate_json(path.read_bytes())
        except ValidationError as error:
            problem = error.errors()[0]
            if problem["loc"] == ("version",) and problem["type"] != "missing":
                message = (
                    f"--ensemble: {path} is of version {problem['input']!r:.20}, and this Portavox reads 1."
                )
            else:
                field = "".join(f"{part}: " for part in problem["loc"])
                message = (
                    f"--ensemble: {path} is not a file from portavox ensemble ({field}{problem['msg']})."
                )
            raise PortavoxError(message) from error

    def choose(self, ratings: Mapping[str, Rating]) -> str:
        scores = {name: self.models[name].vector @ own for name, own in features(ratings).items()}
        return max(scores, key=scores.__getitem__)


@dataclass(frozen=True)
class Ensemble:
    """Several models, and the selector that chooses among their transcripts of each chunk."""

    members: tuple["Recognizer", ...]
    selector: Selector

    name = ENSEMBLE

    @classmethod
    def of(cls, models: Sequence["Recognizer"], selector: Selector) -> Self:
        """Return the ensemble of those models that `selector` has weights for."""
        names = [model.name for model in models]
        if missing := selector.models.keys() - names:
            raise PortavoxError(
                f"--ensemble was fitted for {min(missing)}, which is not among {', '.join(names)}. "
                "Add it with --extra-model, or run portavox ensemble again."
            )
        return cls(tuple(model for model in models if model.name in selector.models), selector)

    @property
    def languages(self) -> tuple[str, ...]:
        """Return the languages of all members, or nothing if any member's are unknown."""
        known = [member.languages for member in self.members]
        return tuple(sorted(set().union(*known))) if all(known) else ()

    def members_for(self, languages: Sequence[str]) -> Sequence["Recognizer"]:
        """Return the members that may know one of these languages, or all if none is given."""
        if not languages:
            return self.members
        return [each for each in self.members if not each.languages or set(languages) & set(each.languages)]


Choice: TypeAlias = "Recognizer | Ensemble"  # what a request can name as its model
