"""Fitting an ensemble's selector: logistic regression, where a row weighs what a wrong choice would cost."""

import asyncio
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import reduce
from itertools import permutations
from typing import NamedTuple

import jiwer
import numpy as np
from numpy.typing import NDArray
from scipy.optimize import minimize
from scipy.special import expit

from portavox.audio import Recording
from portavox.audio.inputs import opened
from portavox.engine import Ticket
from portavox.engine.ensemble import Rating, Selector, Weights, features
from portavox.evaluation.excerpts import Excerpt
from portavox.evaluation.manifests import Row
from portavox.pipeline.pipeline import Pipeline
from portavox.pipeline.resolved_request import ResolvedRequest, resolve
from portavox.request import TranscribeRequest
from portavox.text import whisper_normalized
from portavox_models.results import SAMPLE_RATE

FOLDS = 10
PULL = 1.0  # towards the default's weights, so that a few rows move them little


class Trial(NamedTuple):
    """How each model did on a row."""

    words: int
    errors: dict[str, int]
    ratings: dict[str, Rating]


async def try_row(row: Row, excerpt: Excerpt, ticket: Ticket, for_row: ResolvedRequest) -> Trial:
    """Case, punctuation and digits count for nothing, since the models differ in them by design.

    The row's language is not sent, since it would rule out the models that do not know it.
    """
    waveform = await asyncio.to_thread(excerpt.read)
    resolved = resolve(TranscribeRequest(), ticket.choice, for_row.settings)
    reference = whisper_normalized(row.text, row.language)
    trial = Trial(len(reference.split()), {}, {})

    def note(ratings: Mapping[str, Rating]) -> str:
        [(name, rating)] = ratings.items()
        trial.ratings[name] = trial.ratings[name].plus(rating)  # a long row has several pieces
        return name

    for member in resolved.members:
        trial.ratings[member.model.name] = Rating()
        async with opened(waveform, SAMPLE_RATE) as file:
            alone = replace(resolved, members=(member,), choose=note)
            heard = await Pipeline(Recording(file), ticket, alone).run()
        found = jiwer.process_words(reference, whisper_normalized(heard.text, row.language))
        trial.errors[member.model.name] = found.substitutions + found.deletions + found.insertions
    return trial


def fit(trials: Sequence[Trial], names: Sequence[str]) -> Selector:
    totals = {
        name: reduce(Rating.plus, (trial.ratings[name] for trial in trials), Rating()) for name in names
    }
    default = Selector.default({name: total.entropy / max(1, total.steps) for name, total in totals.items()})
    prior = np.array([weights.vector for weights in default.models.values()])
    contrasts, costs = [], []  # one for each row and each two models, of which the first is the better
    for trial in trials:
        found = features(trial.ratings)
        for better, worse in permutations(found, 2):
            if (cost := trial.errors[worse] - trial.errors[better]) > 0:
                contrast = np.zeros_like(prior)
                contrast[names.index(better)], contrast[names.index(worse)] = found[better], -found[worse]
                contrasts.append(contrast)
                costs.append(cost)
    table, start = np.reshape(contrasts, (len(costs), prior.size)), prior.ravel()

    def loss_and_gradient(weights: NDArray[np.float64]) -> tuple[float, NDArray[np.float64]]:
        margins, moved = table @ weights, weights - start
        loss = np.logaddexp(0, -margins) @ costs + PULL * moved @ moved / 2
        return loss, PULL * moved - (expit(-margins) * costs) @ table

    fitted = minimize(loss_and_gradient, start, jac=True, method="L-BFGS-B").x.reshape(prior.shape)
    return Selector(version=1, models=dict(zip(names, map(Weights.of, fitted), strict=True)))


def held_out_errors(trials: Sequence[Trial], names: Sequence[str]) -> int:
    """Each row is judged by a selector that was fitted without it."""
    errors = 0
    for fold in range(FOLDS):
        selector = fit([trial for number, trial in enumerate(trials) if number % FOLDS != fold], names)
        errors += sum(trial.errors[selector.choose(trial.ratings)] for trial in trials[fold::FOLDS])
    return errors
