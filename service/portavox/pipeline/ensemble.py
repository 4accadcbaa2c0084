"""ChunkResult a piece with every model of an ensemble, and keeping the words of one."""

import asyncio
from collections.abc import Coroutine, Sequence
from dataclasses import dataclass, field, replace

from portavox.engine import Lane, Ticket
from portavox.engine.ensemble import Rating
from portavox.pipeline.chunk_transcriber import ChunkResult, ChunkTranscriber
from portavox.pipeline.chunking import Chunk
from portavox.pipeline.language.neighbours import Around, Neighbours
from portavox.pipeline.options import Options
from portavox_models.results import Waveform
from portavox_models.tasks import (
    TranscribeResult,
)

Heard = asyncio.Future[TranscribeResult]


def listener_for(ticket: Ticket, options: Options, neighbours: Neighbours) -> ChunkTranscriber:
    return (_Panel if options.members else ChunkTranscriber)(ticket, options, neighbours)


@dataclass(frozen=True, slots=True)
class _Verdict(TranscribeResult):
    winner: str = ""
    results: dict[str, TranscribeResult] = field(default_factory=dict)  # every member's first hearing


class _Panel(ChunkTranscriber):
    """Only the winner goes on to steer and recover, so a piece's words are those that it gives alone."""

    has_partials = False  # a second or two is too little to choose by, and words are never taken back

    def __init__(self, ticket: Ticket, options: Options, neighbours: Neighbours) -> None:
        super().__init__(ticket, options, neighbours)
        members = (ChunkTranscriber(ticket, own, neighbours) for own in options.members)
        self._members = {member.model.name: member for member in members}

    def submit(self, waveform: Waveform, lane: Lane) -> Heard:
        hearings = [member.submit(waveform, lane) for member in self._members.values()]
        verdict = asyncio.create_task(self._judge(hearings))
        verdict.add_done_callback(lambda _: [hearing.cancel() for hearing in hearings])
        return verdict

    def review(self, piece: Chunk, result: Heard | None, lane: Lane) -> Coroutine[None, None, ChunkResult]:
        arounds = {
            name: member.place(piece, result and _share(result, name), lane)
            for name, member in self._members.items()
        }
        if result is None:
            return self.mend(piece, None, Around(), lane)
        return self._mend_the_winner(piece, result, arounds, lane)

    async def _judge(self, hearings: Sequence[Heard]) -> TranscribeResult:
        assert self.options.choose
        results = dict(zip(self._members, await asyncio.gather(*hearings), strict=True))
        winner = self.options.choose({name: Rating.of(result) for name, result in results.items()})
        return _Verdict(
            results[winner].transcript, frames=results[winner].frames, winner=winner, results=results
        )

    async def _mend_the_winner(
        self, piece: Chunk, result: Heard, arounds: dict[str, Around], lane: Lane
    ) -> ChunkResult:
        verdict = await result
        assert isinstance(verdict, _Verdict)
        name = verdict.winner
        hearing = await self._members[name].mend(piece, result, arounds[name], lane)
        self.ticket.metrics.ensemble_wins.labels(name).inc()
        return hearing._replace(words=[replace(word, model=name) for word in hearing.words])


def _share(verdict: Heard, name: str) -> Heard:
    """One member's own hearing. A failure is reported by whoever waits for the verdict."""
    own: Heard = asyncio.Future()

    def pass_on(_: object) -> None:
        found = None if verdict.cancelled() or verdict.exception() else verdict.result()
        if isinstance(found, _Verdict):
            own.set_result(found.results[name])
        else:
            own.cancel()

    verdict.add_done_callback(pass_on)
    return own
