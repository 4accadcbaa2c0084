"""Runs the stages of `portavox adapt`, and reports their progress on stderr."""

import json
import shlex
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import NamedTuple

import typer

from portavox.adaptation.clips import Clip, prepare_row
from portavox.adaptation.held_back import MIN_COMPARED_ROWS, Split, WordErrors, split
from portavox.adaptation.workspace import Workspace, key_of, locked_workspace
from portavox.audio import Recording
from portavox.cli.console import INTERRUPTED, json_line, note, printable, progress_bar
from portavox.cli.manifest_run import ManifestRun, run_manifest
from portavox.engine import Ticket
from portavox.evaluation.dataset import Answer, RowWork
from portavox.evaluation.manifests import Problem, Row, read_manifest
from portavox.pipeline.pipeline import Pipeline
from portavox.pipeline.resolved_request import ResolvedRequest
from portavox.settings import ENSEMBLE, ModelSettings, PipelineSettings
from portavox_models import Recognizer, checkpoints
from portavox_models.accelerator import detection, memory
from portavox_models.cache import write_atomically
from portavox_models.checkpoints.low_rank import FILE_NAME
from portavox_models.errors import PortavoxError
from portavox_models.training.adaptation import (
    Adaptation,
    BottomLayers,
    Example,
    LabelledClip,
    check_adaptable,
    training_placement,
)


class Comparison(NamedTuple):
    """The word errors of the base model and of the adapted one, on the same rows."""

    subject: str
    before: WordErrors
    after: WordErrors

    def as_text(self) -> str:
        rates = f"{self.before.rate:.2%} -> {self.after.rate:.2%}"
        return f"WER {rates} on {printable(self.subject)} ({self.before.words} words)"

    def as_dict(self) -> dict[str, float]:
        return {"wer_before": self.before.rate, "wer_after": self.after.rate, "words": self.before.words}


@dataclass(frozen=True)
class Report:
    """What a run found."""

    output: Path
    held_back: Comparison
    guard: Comparison | None

    @property
    def refusal(self) -> str | None:
        """Return why the adapted model is not worth keeping, or None if it is."""
        if not self.held_back.after.is_better_than(self.held_back.before):
            return "Adapting gave no gain beyond chance. More recordings may help."
        if self.guard and self.guard.before.is_better_than(self.guard.after):
            return f"The adapted model is worse on {printable(self.guard.subject)}."
        return None

    def as_text(self) -> str:
        verdict = f"Use it with --model {printable(shlex.quote(str(self.output)))}"
        if self.refusal:
            verdict = f"No model was written. {self.refusal}"
        return "\n".join([*(each.as_text() for each in (self.held_back, self.guard) if each), verdict])

    def as_json(self) -> str:
        guard = self.guard.as_dict() if self.guard else None
        outcome = {"output": None if self.refusal else str(self.output), "refusal": self.refusal}
        return json.dumps({"held_back": self.held_back.as_dict(), "guard": guard, **outcome})


class AdaptationRun:
    """Prepares the clips, trains, and compares the result with the base model as both would be served."""

    def __init__(self, settings: ModelSettings, layers: int | None, track: int | None, languages: list[str]):
        self._settings, self._layers, self._track, self._languages = settings, layers, track, languages

    def run(self, manifest: Path, output: Path, guard: Path | None) -> Report:
        """Adapt the model, and write it to `output` unless the report has a refusal."""
        _check_output(output)
        rows = read_manifest(manifest).rows
        if guard and len(read_manifest(guard).rows) < MIN_COMPARED_ROWS:
            raise PortavoxError(
                f"--guard: {guard} needs {MIN_COMPARED_ROWS} usable rows or more to tell a loss from chance."
            )
        detection.choose(self._settings.device)
        base = checkpoints.find(self._settings.model)
        check_adaptable(base, self._settings.decoder)
        options = self._settings.decoder, self._settings.latency_ms, self._track, self._languages
        # The output is a part of the key because the prepared clips have absolute paths into its workspace.
        key = key_of(rows, base.fingerprint, output.resolve(), *options)
        with locked_workspace(output) as workspace, _saying_what_is_kept(workspace):
            is_resumed = _resume_or_start(workspace, key)
            try:
                clips = split(self._prepare(manifest, base, workspace.work / "rows"))
            except PortavoxError:
                if not is_resumed:  # the input must change, so nothing here would be used again
                    workspace.delete()
                raise
            adapted = workspace.work / "adapted"
            self._train(base, clips, workspace.work).save(adapted)

            held_back = _write_manifest(clips.held_back, workspace.work / "held-back.jsonl")
            compare = partial(self._compare, base.source, str(adapted))
            report = Report(
                output,
                compare(held_back, _describe_held_back(clips), track=None),
                compare(guard, str(guard), self._track) if guard else None,
            )
            if not report.refusal:
                with write_atomically(output.resolve() / FILE_NAME) as file:
                    file.write((adapted / FILE_NAME).read_bytes())
            workspace.delete()
        return report

    def _prepare(self, manifest: Path, base: checkpoints.Checkpoint, folder: Path) -> list[Clip]:
        """Return the clips of all rows, and list what is left out."""
        folder.mkdir(exist_ok=True)
        note(f"Checking the texts of {manifest} against their audio")
        run = self._run_manifest(manifest, base.source, partial(prepare_row, folder), self._track)
        for row, prepared in run.answers:
            for reason in prepared.left_out:
                note(f"portavox: {manifest}, {Problem(row.line, f'{row.audio}: {reason}')}")
        clips = [clip for _, prepared in run.answers for clip in prepared.clips]
        if left_out := sum(len(prepared.left_out) for _, prepared in run.answers):
            note(f"portavox: {left_out} of {left_out + len(clips)} clips of the readable rows were left out")
        return clips

    def _train(self, base: checkpoints.Checkpoint, clips: Split, folder: Path) -> Adaptation:
        recognizer = Recognizer.load(base.source, **self._settings.model_dump(exclude={"model"}))
        placement = training_placement(recognizer.runner.placement, recognizer.report.native_bf16)
        bottom = BottomLayers(recognizer.runner.model, self._layers, folder)
        minutes = sum(clip.span.seconds for clip in clips.training) / 60
        note(
            f"Adapting {bottom.top_layers} layers on {recognizer.report.device} in {placement.precision}, "
            f"with {len(clips.training)} clips of {minutes:.1f} minutes and {_describe_held_back(clips)}"
        )
        training, held_back = (_examples(bottom, each) for each in (clips.training, clips.held_back))
        replayed, first_layer, state_file = bottom.replay_examples(), bottom.count, bottom.folder / "state.pt"
        del bottom
        recognizer.unload()

        decoder, latency_ms = self._settings.decoder, self._settings.latency_ms
        examples = list(training.values())
        adaptation = Adaptation(base, decoder, placement, first_layer, examples, replayed, latency_ms)

        def validate() -> float:
            transcripts = adaptation.transcribe(list(held_back.values()))
            return WordErrors.of([clip.label for clip in held_back], transcripts).rate

        trainer = adaptation.trainer(validate, state_file)
        with progress_bar() as progress:
            bar = progress.add_task("Round", total=adaptation.round_steps)
            for done in adaptation.train(trainer, partial(progress.advance, bar)):
                best = ", the best so far" if done.is_best else ""
                note(f"Round {done.number}: loss {done.loss:.3f}, held-back WER {done.score:.2%}{best}")
                progress.reset(bar)
        return adaptation

    def _compare(
        self, base: str, adapted: str, manifest: Path, subject: str, track: int | None
    ) -> Comparison:
        note(f"Comparing both models on {subject}")
        before, after = (
            dict(self._run_manifest(manifest, model, _transcribe, track).answers) for model in (base, adapted)
        )
        references = [row.text for row in before]
        return Comparison(
            subject,
            WordErrors.of(references, list(before.values())),
            WordErrors.of(references, [after.get(row, "") for row in before]),
        )

    def _run_manifest(
        self, manifest: Path, model: str, work: RowWork[Answer], track: int | None
    ) -> ManifestRun[Answer]:
        """Do `work` on each row with this one model, whatever other models the environment names."""
        memory.return_to_system(detection.choose(self._settings.device).device.torch_device)
        options = self._settings.model_dump(exclude={"model"})
        settings = PipelineSettings(model=model, extra_model=[], ensemble=None, **options)
        run = run_manifest(manifest, settings, work, track, languages=self._languages)
        if run.exit_status == INTERRUPTED:
            raise typer.Exit(INTERRUPTED)
        return run


def _check_output(output: Path) -> None:
    """Raise PortavoxError if writing to this folder would lose a model, or its name means another one."""
    if (output / FILE_NAME).exists():
        raise PortavoxError(f"--output: {output} holds a model already. Name a new folder, or delete it.")
    if output.is_dir() and any(output.iterdir()):
        raise PortavoxError(f"--output: {output} holds other files. Name a new folder.")
    if output.name in (*checkpoints.BUILT_IN_NAMES, ENSEMBLE):
        raise PortavoxError(f"--output: {output.name} is the name of a built-in model. Choose another.")


def _resume_or_start(workspace: Workspace, key: str) -> bool:
    """Return whether the workspace has work for this key. If not, empty it."""
    if workspace.key == key:
        note(f"Resuming from {workspace.folder}")
        return True
    if workspace.key:
        note(f"Starting afresh, since {workspace.folder} was for other rows, audio, options or another model")
    workspace.start_afresh(key)
    return False


@contextmanager
def _saying_what_is_kept(workspace: Workspace) -> Iterator[None]:
    """If the block leaves work behind, tell the user where it is."""
    try:
        yield
    finally:
        if workspace.key:
            note(f"The work so far is kept in {workspace.folder}. The same command resumes from it.")


async def _transcribe(row: Row, recording: Recording, ticket: Ticket, resolved: ResolvedRequest) -> str:
    """Return a row's transcript. Its warnings would only bury the report."""
    return (await Pipeline(recording, ticket, resolved).run()).text


def _examples(bottom: BottomLayers, clips: Sequence[Clip]) -> dict[Clip, Example]:
    examples = {}
    with progress_bar() as progress:
        for clip in progress.track(clips, description="Encoding"):
            if example := bottom.example(LabelledClip(clip.name, clip.text, clip.read)):
                examples[clip] = example
            else:
                note(f"portavox: left out, as its audio is too short for it: {clip.label!r:.200}")
    return examples


def _describe_held_back(clips: Split) -> str:
    if clips.held_back_speakers:
        return f"{clips.held_back_speakers} held-back speakers"
    return f"{len(clips.held_back)} held-back clips"


def _write_manifest(clips: Sequence[Clip], path: Path) -> Path:
    with path.open("w", encoding="utf-8") as file:
        for clip in clips:
            part = {"offset": clip.span.start, "duration": clip.span.seconds}
            file.write(
                json_line({"audio": clip.audio, **part, "text": clip.label, "language": clip.language})
            )
    return path
