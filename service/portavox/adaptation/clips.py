"""Turns a manifest's rows into training clips: decoded, cut, restyled, and checked against their labels."""

import asyncio
from collections.abc import Iterator, Sequence
from contextlib import closing
from itertools import pairwise
from pathlib import Path
from statistics import fmean
from typing import TYPE_CHECKING, NamedTuple

import msgspec
import numpy as np
import soundfile
from rapidfuzz.distance import Indel

from portavox.adaptation.labels import SENTENCE_ENDS, Phrase, restyle, text_of
from portavox.audio import AudioLimits, Recording
from portavox.engine import Ticket
from portavox.evaluation.manifests import Row
from portavox.pipeline.alignment.passages import shift_words
from portavox.pipeline.pipeline import Pipeline
from portavox.pipeline.resolved_request import ResolvedRequest
from portavox.transcript import Span
from portavox_models.cache import write_atomically
from portavox_models.errors import InputError
from portavox_models.results import SAMPLE_RATE, Waveform, join_words
from portavox_models.tasks import Score
from portavox_models.text import verbalising
from portavox_models.text.word_alignment import MIN_SIMILARITY

if TYPE_CHECKING:
    from portavox_models import Recognizer

# A transducer's loss takes time and memory by the square of a clip's length, so longer rows are cut.
MAX_CLIP_SECONDS = 15.0
MIN_CUT_CLIP_SECONDS = 5.0
MAX_UNCUT_SECONDS = 30.0  # a longer stretch with no place to cut is left out
MARGIN_SECONDS = 0.5  # the most silence that a cut leaves beside a word
SENTENCE_END_BONUS_SECONDS = 0.3  # in choosing a cut, the end of a sentence counts as this much more pause
MAX_EXTRA_WORDS = 4  # in a row, that the transcript has and the label lacks, or the reverse
# A label that is unlike the transcript is wrong, and not just hard, above a loss for each differing letter.
# The limit is lower where the model is confident of its transcript.
MAX_NATS_PER_LETTER, MAX_CONFIDENT_NATS_PER_LETTER = 2.5, 1.0
MIN_CONFIDENCE = 0.85  # the mean over a confident transcript's words


class Clip(msgspec.Struct, frozen=True):
    """A part of a row, with its label."""

    name: str
    audio: str  # the path of the row's decoded audio
    span: Span
    label: str  # as it was typed
    text: str  # as the model should write it
    language: str | None
    speaker: str | None

    def read(self) -> Waveform:
        return _read(Path(self.audio), self.span)


class PreparedRow(msgspec.Struct, frozen=True):
    clips: list[Clip]
    left_out: list[str]  # why the row, or each of some parts of it, is not used


class _Piece(NamedTuple):
    span: Span
    phrases: Sequence[Phrase]


async def prepare_row(
    folder: Path, row: Row, recording: Recording, ticket: Ticket, resolved: ResolvedRequest
) -> PreparedRow:
    """Return a row's clips. Its audio and its result are kept in `folder`, where a later run finds them."""
    audio, result = (folder / f"{row.line}{suffix}" for suffix in (".wav", ".json"))
    if result.exists():
        return msgspec.json.decode(result.read_bytes(), type=PreparedRow)
    seconds = await asyncio.to_thread(_decode, recording, audio)
    with audio.open("rb") as file:
        transcription = await Pipeline(Recording(file, AudioLimits(seconds + 1)), ticket, resolved).run()
    languages = list(resolved.languages or ticket.model.languages)
    phrases = await asyncio.to_thread(restyle, row.text, transcription.words, languages)
    prepared = PreparedRow([], [])
    pieces = list(cut(phrases, seconds))
    for index, piece in enumerate(pieces):
        label = text_of([word for phrase in piece.phrases for word in phrase.typed])
        try:
            text = _spelled(ticket.model, piece)
            await _check(piece, label, audio, ticket)
        except InputError as error:
            start, end = (row.offset + time for time in piece.span)
            where = f" from {start:.1f} to {end:.1f} s" if len(pieces) > 1 else ""
            prepared.left_out.append(f"left out{where}. {error}")
        else:
            name = f"{row.line}-{index}"
            prepared.clips.append(Clip(name, str(audio), piece.span, label, text, row.language, row.speaker))
    with write_atomically(result) as file:
        file.write(msgspec.json.encode(prepared))
    return prepared


class _Cut(NamedTuple):
    next_phrase: int
    end: float  # of the piece before it
    start: float  # of the piece after it
    merit: float


def cut(phrases: Sequence[Phrase], seconds: float) -> Iterator[_Piece]:
    """Cut a long row at its longest pauses, and only beside words on which label and transcript agree."""
    first, start, end = 0, 0.0, seconds
    if seconds > MAX_CLIP_SECONDS and phrases:
        if phrases[0].is_same:
            start = max(start, phrases[0].recognized[0].start - MARGIN_SECONDS)
        if phrases[-1].is_same:
            end = min(end, phrases[-1].recognized[-1].end + MARGIN_SECONDS)
    cuts = list(_possible_cuts(phrases))
    while cuts and end - start > MAX_CLIP_SECONDS:
        fitting = [each for each in cuts if each.end - start <= MAX_CLIP_SECONDS]
        roomy = [each for each in fitting if min(each.end - start, end - each.start) >= MIN_CUT_CLIP_SECONDS]
        chosen = max(roomy or fitting or cuts[:1], key=lambda each: each.merit)
        yield _Piece(Span(start, chosen.end), phrases[first : chosen.next_phrase])
        first, start = chosen.next_phrase, chosen.start
        cuts = cuts[cuts.index(chosen) + 1 :]
    yield _Piece(Span(start, end), phrases[first:])


def _possible_cuts(phrases: Sequence[Phrase]) -> Iterator[_Cut]:
    for index, (before, after) in enumerate(pairwise(phrases), 1):
        if before.recognized and after.recognized and (before.is_same or after.is_same):
            word = before.recognized[-1]
            pause = Span(word.end, after.recognized[0].start)
            margin = min(pause.seconds / 2, MARGIN_SECONDS)
            bonus = SENTENCE_END_BONUS_SECONDS if word.word.endswith(SENTENCE_ENDS) else 0
            yield _Cut(index, pause.start + margin, pause.end - margin, pause.seconds + bonus)


def _spelled(model: "Recognizer", piece: _Piece) -> str:
    """Return a piece's text in the model's characters, with words for any numbers that it cannot spell."""
    words = []
    for word in (word for phrase in piece.phrases for word in phrase.styled):
        try:
            words.append(word._replace(text=model.normalize(word.text)))
        except InputError:
            words.append(word._replace(text=model.normalize(word.text, "ignore")))
    return model.normalize(text_of(words))


async def _check(piece: _Piece, label: str, audio: Path, ticket: Ticket) -> None:
    """Raise InputError if a piece's label does not match its audio."""
    transcript = [word for phrase in piece.phrases for word in phrase.recognized]
    mismatch = InputError(
        f"The text does not match the audio, which sounds like {join_words(transcript)!r:.200}."
    )
    if not label:
        raise InputError("The text has no words for this audio.")
    extra_words = [
        len(phrase.recognized) - len(phrase.typed) for phrase in piece.phrases if not phrase.is_same
    ]
    if max(extra_words, default=0) > MAX_EXTRA_WORDS or piece.span.seconds > MAX_UNCUT_SECONDS:
        raise mismatch
    similarity = Indel.normalized_similarity(*map(verbalising.letters, (label, join_words(transcript))))
    if similarity >= MIN_SIMILARITY and -min(extra_words, default=0) <= MAX_EXTRA_WORDS:
        return
    # The model may only have misheard or skipped the words, and such clips teach it the most.
    waveform = await asyncio.to_thread(_read, audio, piece.span)
    task = Score(waveform, (label,), "ignore", shift_words(transcript, -piece.span.start))
    [candidate] = (await ticket.submit(task)).candidates
    letters = sum(len(word.text) for phrase in piece.phrases if not phrase.is_same for word in phrase.typed)
    is_confident = bool(transcript) and fmean(word.confidence for word in transcript) >= MIN_CONFIDENCE
    limit = MAX_CONFIDENT_NATS_PER_LETTER if is_confident else MAX_NATS_PER_LETTER
    if candidate.loss is None or candidate.loss > limit * letters:
        raise mismatch


def _decode(recording: Recording, path: Path) -> float:
    """Write a recording as 16 kHz mono, a block at a time, and return its seconds."""
    with (
        soundfile.SoundFile(path, "w", SAMPLE_RATE, 1, "PCM_16") as file,
        closing(recording.blocks()) as blocks,
    ):
        for block in blocks:
            file.write(block[0])
        return float(file.frames / SAMPLE_RATE)


def _read(path: Path, span: Span) -> Waveform:
    start, stop = (round(time * SAMPLE_RATE) for time in span)
    return np.asarray(soundfile.read(path, start=start, stop=stop, dtype="float32")[0])
