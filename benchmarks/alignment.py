"""Measures alignment of long recordings: its cost, its word times, and how long other requests wait."""

import io
import multiprocessing
import os
import random
import statistics
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from contextlib import suppress
from itertools import cycle
from pathlib import Path

import httpx
import numpy as np
import soundfile
from common import RATE, commands, describe, read_clips, reset_peak_memory, serve

from portavox import Transcriber

PAUSE_SECONDS = 0.5  # between clips
UNSCRIPTED_SECONDS = 60  # of speech that the script leaves out
UNSPOKEN_WORDS = 80  # in a paragraph of the script that nobody says
WRONG_WORD_SHARE = 0.03
MAX_START_ERROR_SECONDS = 0.2


def join(clips, seconds, file):
    """Write a recording of about `seconds`, repeating the clips as needed.

    Return each clip with its start.
    """
    placed = []
    with soundfile.SoundFile(file, "w", RATE, 1, format="WAV") as sound:
        for clip in cycle(clips):
            if sound.frames / RATE + clip.seconds + PAUSE_SECONDS > seconds:
                break
            placed.append((clip, sound.frames / RATE))
            sound.write(np.pad(clip.audio, (0, round(PAUSE_SECONDS * RATE))))
    return placed


def measure(model, precision, path, script):
    """Align a script, or transcribe if there is none.

    Return the result, CPU seconds, wall seconds and peak MB.
    """
    with Transcriber(model, precision=precision) as transcriber:
        reset_peak_memory(os.getpid())  # loading the model is not counted
        cpu, clock = time.process_time(), time.perf_counter()
        result = transcriber.transcribe(path) if script is None else transcriber.align(path, script)
        cpu, clock = time.process_time() - cpu, time.perf_counter() - clock
    peak = int(Path("/proc/self/status").read_text().split("VmHWM:")[1].split()[0]) / 1024
    return result, cpu, clock, peak


def measure_in_new_process(*arguments):
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(measure, *arguments).result()


def flawed_script(placed, starts, rng):
    """Return a script with mistakes, and the span of speech that it leaves out.

    Each word of the script comes with its true start, or with None if it is never spoken.
    """
    first = placed[len(placed) // 3][1]
    last = next(start for _, start in placed if start >= first + UNSCRIPTED_SECONDS)
    corpus, script = [word for clip, _ in placed for word in clip.text.split()], []
    for number, (clip, start) in enumerate(placed):
        if number == 2 * len(placed) // 3:
            script += [(word, None) for word in rng.sample(corpus, UNSPOKEN_WORDS)]
        if not first <= start < last:
            for word, own in zip(clip.text.split(), starts[clip.path], strict=True):
                script.append((rng.choice(corpus) if rng.random() < WRONG_WORD_SHARE else word, start + own))
    return script, (first, last)


def report(script, span, aligned):
    pairs = list(zip(aligned.words, script, strict=True))
    close = [
        word.found and abs(word.start - start) <= MAX_START_ERROR_SECONDS
        for word, (_, start) in pairs
        if start is not None
    ]
    print(
        f"{np.mean(close):.2%} of {len(close)} words start within {MAX_START_ERROR_SECONDS} s "
        "of where aligning their clip alone puts them"
    )
    unspoken = [not word.found for word, (_, start) in pairs if start is None]
    print(f"{sum(unspoken)} of the {len(unspoken)} words that are never spoken are not found")
    longest, *others = sorted(aligned.unscripted, key=lambda each: each.start - each.end)
    print(f"unscripted from {span[0]:.1f} to {span[1]:.1f} s: reported from {longest.start} to {longest.end}")
    print(
        f"{len(others)} other stretches are reported, {sum(each.end - each.start for each in others):.1f} s"
    )


def long(manifest: Path, model: str = "parakeet", precision: str = "auto", minutes: float = 60):
    """Align joined clips to a script that skips a minute, adds a paragraph and has 3% wrong words.

    Linux only.
    """
    with tempfile.NamedTemporaryFile(suffix=".wav") as file:
        placed = join(read_clips(manifest), 60 * minutes, file.name)
        with Transcriber(model, precision=precision) as transcriber:
            clips = {clip.path: clip for clip, _ in placed}.values()
            starts = {
                clip.path: [w.start for w in transcriber.align(clip.path, clip.text).words] for clip in clips
            }
        script, span = flawed_script(placed, starts, random.Random(0))
        _, *plain = measure_in_new_process(model, precision, file.name, None)
        aligned, *cost = measure_in_new_process(
            model, precision, file.name, " ".join(word for word, _ in script)
        )
    for name, (cpu, clock, peak) in {"transcription": plain, "alignment": cost}.items():
        print(f"{name}: {cpu:.0f} s of CPU, {clock:.0f} s on the clock, {peak:.0f} MB")
    report(script, span, aligned)


def waits(manifest: Path, model: str = "parakeet", precision: str = "auto", seconds: float = 25):
    """Time short requests during a long scoring and an alignment, whose clients leave after --seconds."""
    clips = read_clips(manifest)
    short = min(clips, key=lambda clip: abs(clip.seconds - 3)).path
    with serve(model, precision) as server, ThreadPoolExecutor(1) as pool:
        describe(server)

        def timed():
            began = time.perf_counter()
            server.transcribe(short).raise_for_status()
            return time.perf_counter() - began

        def post(route, audio, fields):
            with suppress(httpx.ReadTimeout):
                url, files = f"/v1/audio/{route}", {"file": audio}
                server.client.post(url, files=files, data=fields, timeout=seconds).raise_for_status()

        print(f"alone: {min(timed(), timed()):.2f} s")
        for route, length, copies in [("scores", 120, 4), ("alignments", 600, 1)]:
            file = io.BytesIO()
            text = " ".join(clip.text for clip, _ in join(clips, length, file))
            fields = {"text": [text[copy:] for copy in range(copies)]}
            running, times = pool.submit(post, route, file.getvalue(), fields), []
            while not running.done():
                time.sleep(random.uniform(1.5, 2.5))
                times.append(timed())
            running.result()
            time.sleep(2)
            before = server.metric("portavox_compute_seconds_total")
            time.sleep(2)
            after = server.metric("portavox_compute_seconds_total") - before
            print(
                f"during {route}: median {statistics.median(times):.2f} s, longest {max(times):.2f} s",
                end="; ",
            )
            print(f"{after:.2f} s of compute from 2 s after its client left")


if __name__ == "__main__":
    commands(long, waits)
