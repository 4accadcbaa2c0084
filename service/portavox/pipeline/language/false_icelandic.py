"""Transcribe a chunk again if Whisper takes it for Icelandic.

Turbo is often 99% sure that a short clip in another language is Icelandic, and then spells it like Icelandic
even if it is told the language. What misleads it is the loudness and the silence around the speech, so the
voice alone, made quiet, nearly always gets its own language and a far better text.
"""

import asyncio
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from portavox.pipeline.language.identifier import likeliest
from portavox.pipeline.stage import ChunkWork
from portavox.pipeline.vad import find_voice
from portavox.transcript import Span
from portavox_models.tasks import Transcribe, TranscribeResult

ICELANDIC = "is"
QUIET_PEAK = 0.03  # -30 dBFS
MARGIN_SECONDS = 0.1  # around the voice, since words begin and end more softly than the VAD detects


class Attempt(NamedTuple):
    """A task for a span of a chunk, and the model's result for it."""

    span: Span
    task: Transcribe
    result: TranscribeResult


async def retry_if_icelandic(work: ChunkWork, first: Attempt) -> Attempt:
    """Return a second attempt if the first is Icelandic, unasked, and the second is not. Else the first."""
    if ICELANDIC in work.resolved.languages or not _is_icelandic(first.result):
        return first
    voice = await asyncio.to_thread(find_voice, work.chunk.waveform, first.span)
    if not voice:
        return first
    span = Span(voice[0].start, voice[-1].end).widened(MARGIN_SECONDS).within(first.span)
    waveform = span.of(work.chunk.waveform)
    task = replace(first.task, waveform=waveform * (QUIET_PEAK / max(np.abs(waveform).max(), QUIET_PEAK)))
    work.ticket.metrics.retried_audio.inc(span.seconds)
    result = await work.submit(task)
    return first if _is_icelandic(result) else Attempt(span, task, result)


def _is_icelandic(result: TranscribeResult) -> bool:
    return likeliest(result.language_probabilities) == ICELANDIC
