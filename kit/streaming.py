"""Checks and times the steps of a cache-aware streaming model, for several numbers of streams."""

import statistics
import time
from collections.abc import Iterator
from dataclasses import asdict, replace
from typing import cast

import numpy as np
import torch

from kit import nemotron_weights
from kit.checks import fallbacks
from kit.context import Context, Finding, attempt, finding_from
from portavox_models import Recognizer
from portavox_models.nn.streaming_conformer import StreamingConformerEncoder
from portavox_models.results import SAMPLE_RATE, Waveform
from portavox_models.runtime.runner import Runner
from portavox_models.runtime.selftest.checks import snr_db
from portavox_models.stream import Stream
from portavox_models.tasks import StreamStep

LATENCIES_MS = (560, 80)
STREAM_COUNTS = {"full": (1024, 256, 64, 16, 1), "small": (3, 1)}  # the most first, which sizes the caches
MAX_CACHE_SHARE = 0.25  # of the device's memory; larger numbers of streams are left out
TIMED_STEPS = 8
CHECKED_STREAMS = 3
MIN_REPLAY_SNR_DB = 40.0
MIN_WHOLE_SNR_DB = 15.0  # at full size, rounding to 16 bits alone leaves about 25


def check_and_time(context: Context, precision: str) -> Iterator[Finding]:
    loaded = Recognizer.load(
        context.work / nemotron_weights.FOLDER, device=context.device, precision=precision
    )
    yield finding_from("start-up", fallbacks(loaded), asdict(loaded.report))
    for latency_ms in LATENCIES_MS:
        model = loaded.runner.model
        cast(StreamingConformerEncoder, model.encoder).choose_latency(latency_ms)
        recognizer = Recognizer(loaded.name, Runner(model, loaded.runner.placement, loaded.report))
        yield attempt(_check, f"{latency_ms} ms", recognizer, context.clip())
        assert recognizer.runner.streams
        cache_bytes = recognizer.runner.streams.chunk_encoder.bytes_per_stream
        for count in STREAM_COUNTS[context.size_name]:
            if count * cache_bytes <= MAX_CACHE_SHARE * loaded.report.memory_bytes:
                yield attempt(_time, f"{latency_ms} ms, {count} streams", recognizer, context.clip(), count)
        recognizer.runner.graphs.clear()


def _open(recognizer: Recognizer, waveforms: list[Waveform]) -> list[Stream]:
    streams = [recognizer.open_stream() for _ in waveforms]
    for stream, waveform in zip(streams, waveforms, strict=True):
        stream.feed(waveform)
    return streams


def _check(name: str, recognizer: Recognizer, clip: Waveform) -> Finding:
    """Compare each replayed step with an eager one, and the streamed frames with those of the whole clip."""
    runner = recognizer.runner
    waveforms = [np.roll(clip, number * SAMPLE_RATE) for number in range(CHECKED_STREAMS)]
    streams = _open(recognizer, waveforms)
    replayed, eager = [], []
    while all(due := [stream.next_step() for stream in streams]):
        steps = [replace(cast(StreamStep, step), keep_frames=True) for step in due]
        with runner.graphs.paused():
            eager.append(runner.run(steps))
        replayed.append(runner.run(steps))
        for stream, step, result in zip(streams, steps, replayed[-1], strict=True):
            stream.accept(step, result)
    replayed_frames, eager_frames = (
        torch.from_numpy(np.concatenate([[cast(Waveform, each.frames) for each in step] for step in run], 1))
        for run in (replayed, eager)
    )
    with runner.on_device():
        audio = torch.from_numpy(np.stack(waveforms)).to(runner.placement.device)
        whole = runner.model.encoder(audio, [len(clip)] * len(audio)).float().cpu()
    replay_db = snr_db(replayed_frames, eager_frames)
    # A random model's frames are nearly alike, so the comparison is of how they differ from their mean.
    mean = whole.mean((0, 1))
    whole_db = snr_db(replayed_frames - mean, whole[:, : replayed_frames.shape[1]] - mean)
    tokens = [
        [(each.hypothesis.ids, each.hypothesis.starts) for step in run for each in step]
        for run in (replayed, eager)
    ]
    problems = fallbacks(recognizer)
    if tokens[0] != tokens[1] or not replay_db >= MIN_REPLAY_SNR_DB:
        problems.append("A replayed step differs from an eager one.")
    if not whole_db >= MIN_WHOLE_SNR_DB:
        problems.append("The streamed frames differ from those of the whole clip.")
    rate = sum(len(ids) for ids, _ in tokens[0]) / (CHECKED_STREAMS * len(clip) / SAMPLE_RATE)
    return finding_from(
        name, problems, replay_snr_db=replay_db, whole_snr_db=whole_db, tokens_per_second=rate
    )


def _time(name: str, recognizer: Recognizer, clip: Waveform, count: int) -> Finding:
    """Time steps from samples on the host to words, and the device's part of that."""
    runner, latency_ms = recognizer.runner, cast(int, recognizer.capabilities.latency_ms)
    speech = np.resize(clip, len(clip) + (TIMED_STEPS + 2) * latency_ms * SAMPLE_RATE // 1000)
    starts = np.linspace(0, len(clip), count, dtype=int)
    streams = _open(recognizer, [speech[start : start + len(speech) - len(clip)] for start in starts])
    step_ms, device_ms = [], []
    for _ in range(1 + TIMED_STEPS):  # the first captures the graphs
        began = time.perf_counter()
        steps = [cast(StreamStep, stream.next_step()) for stream in streams]
        batch = runner.prepare(steps)
        prepared = time.perf_counter()
        outputs = runner.compute(batch)
        device_ms.append(1000 * (time.perf_counter() - prepared))
        for stream, step, result in zip(streams, steps, runner.finish(outputs), strict=True):
            stream.accept(step, result)
        step_ms.append(1000 * (time.perf_counter() - began))
    median_ms, device = statistics.median(step_ms[1:]), statistics.median(device_ms[1:])
    held = count * latency_ms / median_ms
    return finding_from(
        name, fallbacks(recognizer), step_ms=median_ms, device_ms=device, real_time_streams=held
    )
