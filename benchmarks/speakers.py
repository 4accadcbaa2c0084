"""Measures how often diarization gives a word the wrong speaker, and what it costs."""

import json
import resource
import time
from collections import Counter, defaultdict
from pathlib import Path

import numpy as np
import soxr
from accuracy import decode, read_rows
from common import RATE, commands
from scipy.optimize import linear_sum_assignment

from portavox import Transcriber
from portavox_models.starter import sample


def wrong_words(pairs):
    """Count the (true speaker, label) pairs that are wrong under the best one-to-one mapping of labels."""
    true, found = (np.unique(side, return_inverse=True)[1] for side in zip(*pairs, strict=True))
    table = np.zeros((true.max() + 1, found.max() + 1), int)
    np.add.at(table, (true, found), 1)
    return len(pairs) - table[linear_sum_assignment(table, maximize=True)].sum()


def speaker_pairs(words, spans):
    """Yield (true speaker, label) for each word during which exactly one speaker speaks."""
    for word in words:
        speaking = {
            span["speaker"] for span in spans if span["start"] < word.end and word.start < span["end"]
        }
        if len(speaking) == 1:
            yield speaking.pop(), word.speaker


def report(name, recordings):
    """Print the share of wrong words. Each recording is a pair of its words and the true speaker spans."""
    wrong = total = right_counts = 0
    for words, spans in recordings:
        pairs = list(speaker_pairs(words, spans))
        wrong, total = wrong + wrong_words(pairs), total + len(pairs)
        right_counts += len({word.speaker for word in words}) == len({span["speaker"] for span in spans})
    print(f"{name}: {wrong / total:.1%} of {total} words wrong")
    print(f"The count is right in {right_counts} of {len(recordings)}")


def meetings(manifest: Path, give_number: bool = False, model: str = "parakeet"):
    """Diarize recordings whose `words` name speakers.

    With --give-number, each request says how many there are.
    """
    rows, recordings = read_rows(manifest), []
    with Transcriber(model) as transcriber:
        for row in rows:
            speakers = len({word["speaker"] for word in row["words"]}) if give_number else "auto"
            recordings.append((transcriber.transcribe(row["path"], speakers=speakers).words, row["words"]))
    report(manifest.stem, recordings)


def conversation(rows, rng):
    """Return audio and true spans of 2 to 6 speakers, with 2 to 7 clips each, shuffled and 0 to 1 s apart."""
    by_speaker = defaultdict(list)
    for row in rows:
        by_speaker[row["speaker"]].append(row)
    speakers = rng.choice(sorted(by_speaker), rng.integers(2, 7), replace=False)
    turns = [row for each in speakers for row in rng.permutation(by_speaker[each])[: rng.integers(2, 8)]]
    parts, spans, start = [], [], 0.0
    for row in rng.permutation(turns):
        parts.append(np.pad(decode(row), (0, rng.integers(RATE))))
        spans.append({"start": start, "end": start + row["duration"], "speaker": row["speaker"]})
        start += len(parts[-1]) / RATE
    return np.concatenate(parts), spans


def conversations(manifest: Path, count: int = 40, rate: int = RATE, seed: int = 0, model: str = "parakeet"):
    """Diarize conversations built from clips that have a `speaker`, resampled to --rate."""
    rows, rng, recordings = read_rows(manifest), np.random.default_rng(seed), []
    with Transcriber(model) as transcriber:
        for _ in range(count):
            audio, spans = conversation(rows, rng)
            result = transcriber.transcribe(
                soxr.resample(audio, RATE, rate), sample_rate=rate, speakers="auto"
            )
            recordings.append((result.words, spans))
    report(f"{manifest.stem} at {rate} Hz", recordings)


def alone(manifest: Path, speaker: str, minutes: float = 60, model: str = "parakeet"):
    """Count the speakers found in a long recording of one: the clips whose names start with SPEAKER.

    Each repetition trims the clips differently.
    """
    rows = [row for row in read_rows(manifest) if row["path"].name.startswith(f"{speaker}-")]
    clips, rng, parts = list(map(decode, rows)), np.random.default_rng(0), []
    while sum(map(len, parts)) < minutes * 60 * RATE:
        parts += [clips[index][rng.integers(RATE // 2) :] for index in rng.permutation(len(clips))]
    with Transcriber(model) as transcriber:
        audio = np.concatenate(parts)[: round(minutes * 60 * RATE)]
        words = transcriber.transcribe(audio, sample_rate=RATE, speakers="auto").words
    print(json.dumps(Counter(word.speaker for word in words)))


def cost(recording: Path, labels: bool = True, model: str = "parakeet"):
    """Measure CPU seconds and peak memory.

    Run it once with --labels and once with --no-labels, since a process has only one peak.
    """
    speakers = "auto" if labels else None
    with Transcriber(model) as transcriber:
        transcriber.transcribe(sample.waveform(), sample_rate=RATE, speakers=speakers)
        start = time.process_time()
        result = transcriber.transcribe(recording, speakers=speakers)
        seconds = time.process_time() - start
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
    print(f"{result.duration:.0f} s of audio: {seconds:.1f} s of CPU, {peak:.0f} MiB at the peak")


if __name__ == "__main__":
    commands(meetings, conversations, alone, cost)
