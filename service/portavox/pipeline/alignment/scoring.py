"""Texts scored against a recording: whole, or piece by piece where it is long."""

import asyncio
import io
from collections.abc import Generator, Sequence
from dataclasses import replace
from pathlib import Path

from portavox.audio import Recording
from portavox.audio.source import Samples
from portavox.engine import Lane, Ticket
from portavox.pipeline.alignment.passages import Archive, Archiving, Passage, moved, spread
from portavox.pipeline.pipeline import Pipeline
from portavox.pipeline.resolved_request import ResolvedRequest
from portavox.telemetry import tracing
from portavox.transcript import Span, Transcription
from portavox_models.results import SAMPLE_RATE, Candidate, Style, Unscripted, Waveform, Word
from portavox_models.scoring.limits import ScoreLimits
from portavox_models.tasks import Score
from portavox_models.text import verbalising as spoken
from portavox_models.text.word_alignment import match


class _Decoded(Recording):
    """A waveform that has been decoded already, in the form that the pipeline reads."""

    def __init__(self, waveform: Waveform) -> None:
        super().__init__(io.BytesIO())
        self._waveform = waveform
        self.channels, self.duration = 1, len(waveform) / SAMPLE_RATE

    def blocks(self) -> Generator[Samples]:
        yield self._waveform[None]


async def score_exactly(
    recording: Recording, ticket: Ticket, texts: Sequence[str]
) -> tuple[tuple[Candidate, ...], float]:
    """Score texts as they are written, which needs no transcript. Also returns the seconds of audio."""
    ticket.lane = Lane.SCORING
    with tracing.span("decode"):
        waveform = await asyncio.to_thread(recording.read)
    result = await ticket.submit(Score(waveform, tuple(texts)))
    ticket.metrics.audio.inc(seconds := len(waveform) / SAMPLE_RATE)
    return result.candidates, seconds


async def transcribe_and_score(
    recording: Recording,
    ticket: Ticket,
    resolved: ResolvedRequest,
    texts: Sequence[str],
    style: Style,
    spool_dir: Path | None = None,
) -> tuple[tuple[Candidate, ...], Transcription]:
    """Transcribe a recording as any other request does, repair included, then score texts on all of it."""
    ticket.lane = Lane.SCORING
    with tracing.span("decode"):
        waveform = await asyncio.to_thread(recording.read)
    with Archive(spool_dir) as archive:
        transcription = await Pipeline(
            _Decoded(waveform), ticket, resolved, [Archiving(archive, ticket, resolved)]
        ).run()
        frames = archive.frames_of(Span(0, len(waveform) / SAMPLE_RATE))
    words = tuple(transcription.words)
    job = Score(waveform, tuple(texts), style, words, frames)
    return (await ticket.submit(job)).candidates, transcription


async def score_in_pieces(
    recording: Recording, ticket: Ticket, resolved: ResolvedRequest, text: str, style: Style
) -> tuple[tuple[Candidate, ...], Transcription]:
    """The transcript divides the text among the pieces, and the loss is the sum of theirs."""
    ticket.lane = Lane.SCORING
    normalized = await asyncio.to_thread(ticket.model.normalize, text, style)
    candidate = Candidate(text, normalized, None, None, 0.0, ())
    with Archive() as archive:
        transcription = await Pipeline(
            recording, ticket, resolved, [Archiving(archive, ticket, resolved)]
        ).run()
        heard = [word for word in transcription.words if spoken.letters(word.word)]
        passages, parts = archive.passages(heard), []
        shares = await asyncio.to_thread(_shares, text.split(), heard, passages, ticket.model.languages)
        if (
            shares and max(map(len, shares)) <= ScoreLimits().characters
        ):  # or far more than anyone says in a piece
            for passage, share in zip(passages, shares, strict=True):
                [part] = (await ticket.submit(archive.job(passage, share, style))).candidates
                parts.append((passage.span.start, part))
    if parts and all(part.loss is not None for _, part in parts):
        loss = sum(part.loss or 0 for _, part in parts)
        tokens = sum(
            round(part.loss / part.loss_per_token) for _, part in parts if part.loss and part.loss_per_token
        )
        candidate = replace(
            candidate,
            loss=loss,
            loss_per_token=loss / max(tokens, 1),
            posterior=1.0,
            words=tuple(word for start, part in parts for word in moved(part.words, start)),
            unscripted=tuple(
                Unscripted(round(start + gap.start, 3), round(start + gap.end, 3), gap.text)
                for start, part in parts
                for gap in part.unscripted
            ),
        )
    return (candidate,), transcription


def _shares(
    typed: Sequence[str], heard: Sequence[Word], passages: Sequence[Passage], languages: Sequence[str]
) -> list[str]:
    """The text of each passage. A mark that stands alone goes with the word before it."""
    if not passages:
        return []
    places = [place for place, word in enumerate(typed) if spoken.letters(word)]
    links = match([typed[place] for place in places], [word.word for word in heard], languages).in_order()
    numbers = dict(zip(places, (n for link, _ in links for n in spread(link, heard, passages)), strict=True))
    shares: list[list[str]] = [[] for _ in passages]
    number = 0
    for place, word in enumerate(typed):
        shares[number := numbers.get(place, number)].append(word)
    return [" ".join(share) for share in shares]
