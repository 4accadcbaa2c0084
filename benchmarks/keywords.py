"""Measures the errors that keywords fix, those that irrelevant keywords cause, and their time and memory."""

import random
import string
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from itertools import chain
from pathlib import Path

import jiwer
import numpy as np
import torch
from accuracy import decode, read_rows, wer
from common import commands, describe, megabytes, plain, reset_peak_memory, serve
from rapidfuzz import fuzz, process

from portavox import Transcriber
from portavox_models import Recognizer
from portavox_models.tasks import Transcribe

KEYWORDS_PER_LIST = 1000
REQUESTS = 12
PHRASE_CHARACTERS = 100
BATCH_SIZE = 8
LOOKALIKES_PER_WORD = 3
LOOKALIKES_PER_ROW = 12


def transcribe_rows(transcriber, rows, lists):
    """Return each row's transcript, given that row's list of keywords."""
    with ThreadPoolExecutor(2 * BATCH_SIZE) as pool:
        return list(
            pool.map(lambda row, own: transcriber.transcribe(row["path"], keywords=own).text, rows, lists)
        )


def errors(rows, texts):
    """Count the word errors on each row's `rare_words`, and the other errors.

    An inserted word counts as rare if it was a keyword.
    """
    result = jiwer.process_words([plain(row["text"]) for row in rows], list(map(plain, texts)))
    rare = 0
    for row, said, found, chunks in zip(
        rows, result.references, result.hypotheses, result.alignments, strict=True
    ):
        for chunk in chunks:
            if chunk.type == "insert":
                rare += sum(
                    word in row["biasing_list"] for word in found[chunk.hyp_start_idx : chunk.hyp_end_idx]
                )
            elif chunk.type != "equal":
                rare += sum(
                    word in row["rare_words"] for word in said[chunk.ref_start_idx : chunk.ref_end_idx]
                )
    return rare, result.substitutions + result.deletions + result.insertions - rare


def unspoken_words(source, rows, seed):
    """Draw words that no row says, from the source's `biasing_list`s, or from its texts if it has none."""
    pool = set(
        chain.from_iterable(
            row.get("biasing_list") or plain(row["text"]).split() for row in read_rows(source)
        )
    )
    said = {word for row in rows for word in plain(row["text"]).split()}
    return random.Random(seed).sample(sorted(pool - said), KEYWORDS_PER_LIST)


def rare(
    manifest: Path,
    every: int = 1,
    mixed_case: bool = False,
    model: str = "parakeet",
    precision: str = "auto",
    decoder: str = "auto",
):
    """Count errors with each row's `biasing_list` as keywords, and without.

    The constants of keyword boosting were tuned on the even rows of other.jsonl.
    """
    rows, rng = read_rows(manifest)[::every], random.Random(0)
    cases = [str.lower, str.capitalize, str.upper] if mixed_case else [str]
    lists = [[rng.choice(cases)(word) for word in row["biasing_list"]] for row in rows]
    with Transcriber(model, precision=precision, decoder=decoder) as transcriber:
        without, given = (transcribe_rows(transcriber, rows, each) for each in ([()] * len(rows), lists))
    for name, part in {"all": np.s_[:], "even": np.s_[::2], "odd": np.s_[1::2]}.items():
        before, after = (errors(rows[part], texts[part]) for texts in (without, given))
        print(f"{name} rows: rare-word errors {before[0]} -> {after[0]}, others {before[1]} -> {after[1]}")


def irrelevant(
    source: Path,
    manifests: list[Path],
    every: int = 1,
    seed: int = 0,
    model: str = "parakeet",
    precision: str = "auto",
    decoder: str = "auto",
):
    """Measure each set's WER with 1,000 keywords from SOURCE that it does not say."""
    with Transcriber(model, precision=precision, decoder=decoder) as transcriber:
        for manifest in manifests:
            rows = read_rows(manifest)[::every]
            lists = (), unspoken_words(source, rows, seed)
            without, given = (
                transcribe_rows(transcriber, rows, [keywords] * len(rows)) for keywords in lists
            )
            changed = sum(one != other for one, other in zip(without, given, strict=True))
            print(
                f"{manifest.stem}: {wer(rows, without):.2%} -> {wer(rows, given):.2%}, "
                f"{changed} of {len(rows)} texts changed",
                flush=True,
            )


def lookalikes(row, pool):
    """Return words of `pool` that the row does not say, but that are spelled most like words that it does."""
    said = plain(row["text"]).split()
    nearest = {
        match
        for word in said
        if len(word) > 3
        for match, _, _ in process.extract(word, pool, scorer=fuzz.ratio, limit=LOOKALIKES_PER_WORD)
    }
    letters = "".join(said)
    words = sorted(w for w in nearest if w not in letters and w.removesuffix("'s").rstrip("s") not in said)
    return random.Random(row["text"]).sample(words, min(len(words), LOOKALIKES_PER_ROW))


def confusable(source: Path, manifest: Path, model: str = "parakeet", precision: str = "auto"):
    """Count false insertions when each row gets lookalikes of its words from SOURCE's `biasing_list`s."""
    pool = sorted({word for row in read_rows(source) for word in row["biasing_list"]})
    rows = read_rows(manifest)
    lists = [lookalikes(row, pool) for row in rows]
    with Transcriber(model, precision=precision) as transcriber:
        without, given = (transcribe_rows(transcriber, rows, each) for each in ([()] * len(rows), lists))
    for name, texts in {"without": without, "with": given}.items():
        written = sum(
            not {word, word.removesuffix("s"), word.removesuffix("'s")}.isdisjoint(own)
            for own, text in zip(lists, texts, strict=True)
            for word in plain(text).split()
        )
        print(f"{name}: {wer(rows, texts):.2%}, {written} of {sum(map(len, lists))} lookalikes were written")


def speed(
    manifest: Path, rounds: int = 5, model: str = "parakeet", precision: str = "auto", decoder: str = "auto"
):
    """Time the decoding of one batch of 5 s clips, with 1,000 keywords and without.

    Those runs reuse the encoder's frames, since on a CPU the encoder's time would swamp the difference.
    """
    rows = sorted(read_rows(manifest), key=lambda row: abs(row["duration"] - 5))[:BATCH_SIZE]
    recognizer = Recognizer.load(model, precision=precision, decoder=decoder)
    # With one thread, CPU time is the same measure, and other programs do not disturb it.
    clock = time.process_time if torch.get_num_threads() == 1 else time.perf_counter

    def seconds(function, *args):
        began = clock()
        function(*args)
        return clock() - began

    recognizer.compile_keywords(["kettle"])  # warm up: the first call loads the word frequencies
    building = seconds(recognizer.compile_keywords, words := unspoken_words(manifest, rows, 0))
    run = recognizer.runner.run
    tasks = [Transcribe(decode(row), keep_frames=True) for row in rows]
    with_frames = [
        Transcribe(task.waveform, frames=each.frames) for task, each in zip(tasks, run(tasks), strict=True)
    ]
    with_keywords = [replace(task, keywords=recognizer.compile_keywords(words)) for task in with_frames]
    whole = seconds(run, tasks)
    times = [(seconds(run, with_frames), seconds(run, with_keywords)) for _ in range(rounds)]
    without, given = np.min(times, axis=0)
    added = given - without
    print(
        f"{recognizer.report.precision}: {whole:.2f} s, and keywords add {added:.3f} s, {added / whole:.1%}"
    )
    print(f"a new list takes {1000 * building:.0f} ms more, off the device's thread")


def memory(recording: Path, model: str = "parakeet", precision: str = "auto"):
    """Measure a server's peak memory for twelve requests at once, each with 1,000 random phrases.

    Linux only.
    """
    rng, letters = random.Random(0), string.ascii_lowercase + " " * 4
    lists = [
        ["".join(rng.choices(letters, k=PHRASE_CHARACTERS)) for _ in range(KEYWORDS_PER_LIST)]
        for _ in range(REQUESTS)
    ]
    with serve(model, precision) as server, ThreadPoolExecutor(REQUESTS) as pool:
        describe(server)

        def peak(lists):
            reset_peak_memory(server.process.pid)
            for reply in pool.map(lambda own: server.transcribe(recording, **{"keywords[]": own}), lists):
                reply.raise_for_status()
            return megabytes(server, "VmHWM")

        without, given = peak([[]] * REQUESTS), peak(lists)
    print(f"{without} MB without keywords, {given} MB with them: {given - without:+} MB")


if __name__ == "__main__":
    commands(rare, irrelevant, confusable, speed, memory)
