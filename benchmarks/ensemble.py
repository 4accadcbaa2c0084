"""Compares the ensemble's WER with each of its models', on rows that its selector was not fitted on."""

import math
from pathlib import Path
from typing import Annotated

import typer
from common import commands

from portavox import Transcriber
from portavox.audio.inputs import opened
from portavox.evaluation.ensemble_fitting import fit, try_row
from portavox.evaluation.excerpts import Excerpt
from portavox.evaluation.manifests import read_manifest
from portavox.request import TranscribeRequest

MODELS = ["parakeet", "nvidia/parakeet-ctc-0.6b"]


def halves(
    manifests: list[str],
    model: Annotated[list[str], typer.Option()] = MODELS,
    precision: str = "auto",
):
    """Fit one selector on the even rows of all manifests, and test it on the odd rows.

    PATH:3 takes every third row.
    """

    async def work(row, ticket):
        async with opened(row.audio) as file:
            excerpt = Excerpt(file, row, transcriber.limits, track=None, max_seconds=math.inf)
            return await try_row(row, excerpt, ticket, resolved)

    sets = {}
    with Transcriber("ensemble", extra_model=model, precision=precision) as transcriber:
        resolved = transcriber.resolve(TranscribeRequest())
        default = resolved.choose
        for path, _, every in (each.partition(":") for each in manifests):
            rows = read_manifest(Path(path)).rows[:: int(every or 1)]
            trials = {row: outcome.result() for row, outcome in transcriber.run_each(work, rows)}
            sets[Path(path).stem] = [trials[row] for row in rows]
    report(sets, default)


def report(sets, default):
    training_trials = [trial for trials in sets.values() for trial in trials[::2]]
    names = list(training_trials[0].errors)
    choosers = {name: lambda _, name=name: name for name in names}
    choosers |= {"fitted": fit(training_trials, names).choose, "default": default}
    held_out = {name: trials[1::2] for name, trials in sets.items()}
    for title, trials in (held_out | {"all": [trial for own in held_out.values() for trial in own]}).items():
        words = sum(trial.words for trial in trials)
        errors = {name: sum(t.errors[choose(t.ratings)] for t in trials) for name, choose in choosers.items()}
        errors["the best for each row"] = sum(min(trial.errors.values()) for trial in trials)
        rates = ", ".join(f"{name} {count / words:.2%}" for name, count in errors.items())
        print(f"{title} ({len(trials)} rows, {words} words): {rates}")


if __name__ == "__main__":
    commands(halves)
