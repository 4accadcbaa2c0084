"""What keywords mend, what irrelevant ones harm, and what they cost."""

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
from common import commands, describe, plain, serve
from memory import megabytes
from rapidfuzz import fuzz, process

from portavox import Transcriber
from portavox_models import Recognizer
from portavox_models.tasks import Transcribe

MANY = 1000  # keywords
REQUESTS, PHRASE_LENGTH = 12, 100
BATCH_SIZE = 8
LOOKALIKES_PER_WORD, LOOKALIKES_PER_ROW = 3, 12


def heard(transcriber, rows, lists):
    with ThreadPoolExecutor(2 * BATCH_SIZE) as pool:
        return list(
            pool.map(lambda row, own: transcriber.transcribe(row["path"], keywords=own).text, rows, lists)
        )


def errors(rows, texts):
    """Those on each row's `rare_words`, and the others. An inserted word is rare if it was listed."""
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


def unsaid(source, rows, seed):
    """Words that no row says: of the source's `biasing_list`s, or if it has none, of its texts."""
    pool = set(
        chain.from_iterable(
            row.get("biasing_list") or plain(row["text"]).split() for row in read_rows(source)
        )
    )
    said = {word for row in rows for word in plain(row["text"]).split()}
    return random.Random(seed).sample(sorted(pool - said), MANY)


def rare(
    manifest: Path,
    every: int = 1,
    mixed_case: bool = False,
    model: str = "parakeet",
    precision: str = "auto",
    decoder: str = "auto",
):
    """Each row gets its `biasing_list`. The constants were chosen on the even rows of other.jsonl."""
    rows, draw = read_rows(manifest)[::every], random.Random(0)
    cases = [str.lower, str.capitalize, str.upper] if mixed_case else [str]
    lists = [[draw.choice(cases)(word) for word in row["biasing_list"]] for row in rows]
    with Transcriber(model, precision=precision, decoder=decoder) as transcriber:
        without, given = (heard(transcriber, rows, each) for each in ([()] * len(rows), lists))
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
    """Each set's WER with 1,000 words of SOURCE that it does not say."""
    with Transcriber(model, precision=precision, decoder=decoder) as transcriber:
        for manifest in manifests:
            rows = read_rows(manifest)[::every]
            lists = (), unsaid(source, rows, seed)
            without, given = (heard(transcriber, rows, [keywords] * len(rows)) for keywords in lists)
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
        without, given = (heard(transcriber, rows, each) for each in ([()] * len(rows), lists))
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
    """One batch of clips of about 5 s, and the best times of its search with 1,000 keywords and without.

    On a CPU those reuse the encoder's frames, whose time would swamp the difference.
    """
    rows = sorted(read_rows(manifest), key=lambda row: abs(row["duration"] - 5))[:BATCH_SIZE]
    recognizer = Recognizer.load(model, precision=precision, decoder=decoder)
    clock = time.process_time if torch.get_num_threads() == 1 else time.perf_counter  # deaf to other programs

    def seconds(function, *args):
        began = clock()
        function(*args)
        return clock() - began

    recognizer.compile_keywords(["kettle"])  # which loads the list of words
    building = seconds(recognizer.compile_keywords, words := unsaid(manifest, rows, 0))
    jobs = [Transcribe(decode(row), keep_frames=True) for row in rows]
    kept = [
        Transcribe(job.waveform, frames=each.frames)
        for job, each in zip(jobs, recognizer.run(jobs), strict=True)
    ]
    steered = [replace(job, keywords=recognizer.compile_keywords(words)) for job in kept]
    whole = seconds(recognizer.run, jobs)
    without, given = np.min(
        [[seconds(recognizer.run, each) for each in (kept, steered)] for _ in range(rounds)], 0
    )
    added = given - without
    print(
        f"{recognizer.report.precision}: {whole:.2f} s, and keywords add {added:.3f} s, {added / whole:.1%}"
    )
    print(f"a new list takes {1000 * building:.0f} ms more, off the device's thread")


def memory(recording: Path, model: str = "parakeet", precision: str = "auto"):
    """A server's peak for twelve requests at once, each with 1,000 phrases of random letters. Linux."""
    draw, letters = random.Random(0), string.ascii_lowercase + " " * 4
    lists = [["".join(draw.choices(letters, k=PHRASE_LENGTH)) for _ in range(MANY)] for _ in range(REQUESTS)]
    with serve(model, precision) as server, ThreadPoolExecutor(REQUESTS) as pool:
        describe(server)

        def peak(lists):
            Path(f"/proc/{server.process.pid}/clear_refs").write_text("5")  # forget the peak so far
            for reply in pool.map(lambda own: server.transcribe(recording, **{"keywords[]": own}), lists):
                reply.raise_for_status()
            return megabytes(server, "VmHWM")

        without, given = peak([[]] * REQUESTS), peak(lists)
    print(f"{without} MB without keywords, {given} MB with them: {given - without:+} MB")


if __name__ == "__main__":
    commands(rare, irrelevant, confusable, speed, memory)
