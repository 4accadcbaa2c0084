"""Is a manifest's audio, joined into one file, transcribed as well as clip by clip?

python benchmarks/long_accuracy.py MANIFEST [--model starter] [--no-pauses]
"""

import argparse
import asyncio
import io
from difflib import SequenceMatcher
from pathlib import Path

import jiwer
import numpy as np
import soundfile

from portavox import pipeline
from portavox.audio import Recording
from portavox.audio.cutting import Cutter
from portavox.engine import Engine
from portavox.manifests import read_manifest
from portavox.settings import PipelineSettings
from portavox.text import comparable

RATE = 16_000
TARGET_POINTS, TARGET_SECONDS = 0.5, 0.1


def read(path):
    with path.open("rb") as file:
        return Recording(file).read()


def without_pauses(clip):
    """Keep only what lies within 50 ms of a sound that is within 25 dB of the loudest."""
    frames = clip[: len(clip) // 160 * 160].reshape(-1, 160)
    power = frames.var(axis=1)
    return frames[np.convolve(power > power.max() / 10**2.5, np.ones(11), "same") > 0].ravel()


async def transcribe(engine, waveform):
    file = io.BytesIO()
    soundfile.write(file, waveform, RATE, "FLOAT", format="WAV")
    with engine.admit() as ticket:
        return await pipeline.transcribe(Recording(file), ticket)


async def measure(settings, clips):
    async with Engine.open(settings) as engine:
        alone = await asyncio.gather(*(transcribe(engine, clip) for clip in clips))
        print(
            f"{engine.recognizer.name}, {engine.recognizer.loss_type}, {engine.recognizer.backend.precision}"
        )
        return alone, await transcribe(engine, np.concatenate(clips))


def time_errors(alone, joined, offset):
    """How far the start or end of each word of the last clip moved."""
    tail = [word for word in joined.words if word.end > offset]
    blocks = SequenceMatcher(None, *([word.word for word in words] for words in (alone.words, tail)))
    pairs = [
        (alone.words[a + i], tail[b + i]) for a, b, size in blocks.get_matching_blocks() for i in range(size)
    ]
    return [max(abs(a.start + offset - b.start), abs(a.end + offset - b.end)) for a, b in pairs]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("manifest", type=Path)
    parser.add_argument("--model", default="starter")
    parser.add_argument("--decoder", default="auto")
    parser.add_argument("--every", type=int, default=1, help="take every Nth clip")
    parser.add_argument("--no-pauses", action="store_true", help="remove the pauses, to force cuts in speech")
    arguments = parser.parse_args()

    rows = read_manifest(arguments.manifest).rows[:: arguments.every]
    clips = [without_pauses(read(row.audio)) if arguments.no_pauses else read(row.audio) for row in rows]
    settings = PipelineSettings(model=arguments.model, decoder=arguments.decoder)
    alone, joined = asyncio.run(measure(settings, clips))

    cuts = Cutter().feed(np.concatenate(clips))
    print(f"{joined.duration / 60:.1f} min, {len(cuts)} cuts, {sum(cut.shared > 0 for cut in cuts)} overlap")
    truth = comparable(" ".join(row.text for row in rows))
    rates = []
    for name, text in [("clip by clip", " ".join(one.text for one in alone)), ("joined", joined.text)]:
        found = jiwer.process_words(truth, comparable(text))
        rates.append(100 * found.wer)
        kinds = f"{found.substitutions} changed, {found.deletions} lost, {found.insertions} added"
        print(f"{name}: WER {found.wer:.2%} ({kinds})")
    errors = time_errors(alone[-1], joined, joined.duration - alone[-1].duration)
    print(f"last clip: {len(errors)} of {len(alone[-1].words)} words match, within {max(errors):.3f} s")
    if rates[1] - rates[0] > TARGET_POINTS or max(errors) > TARGET_SECONDS:
        raise SystemExit(f"Missed the target of {TARGET_POINTS} points and {TARGET_SECONDS} s.")


if __name__ == "__main__":
    main()
