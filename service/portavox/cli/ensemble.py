"""`portavox ensemble`, which fits the ensemble's selector to a data set."""

import json
from pathlib import Path
from typing import Annotated

import typer

from portavox.cli.console import INTERRUPTED, note, printable
from portavox.cli.options import Track
from portavox.settings import ENSEMBLE, PipelineSettings
from portavox_models.errors import PortavoxError

MIN_DIFFERING_ROWS = 30  # with fewer rows on which the models' errors differ, the user is warned


def ensemble(
    settings: PipelineSettings,
    manifest: Annotated[Path, typer.Argument(help="JSON Lines, CSV or TSV, with audio paths and texts.")],
    ensemble: Annotated[
        Path,
        typer.Option("--output", metavar="FILE", dir_okay=False, help="The file to write, for --ensemble."),
    ] = Path("ensemble.json"),
    as_json: Annotated[bool, typer.Option("--json", help="Print one JSON object.")] = False,
    track: Track = None,
) -> None:
    """Fit the ensemble's choice among --model and each --extra-model to a data set."""
    from portavox.cli.manifest_run import run_manifest
    from portavox.evaluation.ensemble_fitting import fit, held_out_errors, try_row

    if len(settings.for_each_model()) < 2:
        raise PortavoxError("An ensemble needs two models or more: name them with --extra-model.")
    _check_output(ensemble)
    run = run_manifest(manifest, settings.as_ensemble(), try_row, track)
    if run.exit_status == INTERRUPTED:  # do not overwrite a selector with one fitted on only some rows
        raise typer.Exit(run.exit_status)
    trials = [trial for _, trial in run.answers]
    if not (words := sum(trial.words for trial in trials)):
        raise PortavoxError(f"The texts of {manifest} hold no words.")
    names = list(trials[0].errors)
    errors = {name: sum(trial.errors[name] for trial in trials) for name in names}
    errors[ENSEMBLE] = held_out_errors(trials, names)
    differing_rows = sum(len(set(trial.errors.values())) > 1 for trial in trials)
    ensemble.write_text(fit(trials, names).model_dump_json(indent=2) + "\n")

    wer = {name: count / words for name, count in errors.items()}
    if as_json:
        print(json.dumps({"wer": wer, "words": words, "rows": len(trials), "bad_rows": run.bad_rows}))
    else:
        for name, rate in wer.items():
            remark = ", on rows that were left out of its fit" if name == ENSEMBLE else ""
            print(f"WER {rate:7.2%}  {printable(name)}{remark}")
        print(f"Fitted on {len(trials)} rows. Use it with --ensemble {printable(ensemble)}")
    if differing_rows < MIN_DIFFERING_ROWS:
        note(f"portavox: the models' errors differ on {differing_rows} rows, which is little to fit on")
    if run.exit_status:
        raise typer.Exit(run.exit_status)


def _check_output(path: Path) -> None:
    """Fail before the run if the output cannot be written, or holds anything but a selector."""
    from portavox.engine.ensemble import Selector

    if not path.exists():
        path.touch()
        path.unlink()
    elif path.stat().st_size:
        try:
            Selector.read(path)
        except PortavoxError as error:
            raise PortavoxError(
                f"--output: {path} holds something else, and would be overwritten."
            ) from error
