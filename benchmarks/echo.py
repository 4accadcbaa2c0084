"""Counts word errors in two-channel calls with echo, built from clips that have a `speaker`."""

import io
from collections import Counter, defaultdict
from pathlib import Path

import jiwer
import numpy as np
from accuracy import decode, read_rows
from common import RATE, commands, plain

from portavox import Transcriber
from portavox.audio import Recording
from support.calls import placed
from support.recordings import ENCODINGS

CODECS = ["flac", "wav-mu-law", "mp3", "ogg-opus", "m4a-aac"]
# When the second party starts, as a share of the first one's clip, and by how many dB it is quieter.
SCENES = {"no overlap": (1, 0), "quiet caller": (1, 30), "overlap": (0.3, 0), "quiet overlap": (0.3, 30)}


def call(clips, scene, rng):
    """Return [samples, 2]. Each party's echo is 15 to 50 dB down and up to 0.6 s late."""
    share, quieter_db = SCENES[scene]
    first, second = (0.05 * clip / clip.std() for clip in clips)
    seconds = (len(first) + len(second)) // RATE + 3
    own = [
        placed(first, 0.5, 0, seconds),
        placed(second, 0.5 + share * len(first) / RATE, quieter_db, seconds),
    ]
    echoes = [placed(track[:-RATE], rng.uniform(0, 0.6), rng.uniform(15, 50), seconds) for track in own]
    return np.c_[own[0] + echoes[1], own[1] + echoes[0]]


def calls(manifest: Path, count: int = 20, seed: int = 0, model: str = "parakeet", precision: str = "auto"):
    """Compare `channels=separate` with each channel sent as a mono recording, which keeps its echo."""
    rows = [row for row in read_rows(manifest) if 3 <= row["duration"] <= 6]
    rng, totals = np.random.default_rng(seed), defaultdict(Counter)
    with Transcriber(model, precision=precision) as transcriber:
        for number in range(count):
            scene, codec = list(SCENES)[number % len(SCENES)], CODECS[number % len(CODECS)]
            first = rng.choice(rows)
            parties = [first, rng.choice([row for row in rows if row["speaker"] != first["speaker"]])]
            file = ENCODINGS[codec](call([decode(row) for row in parties], scene, rng))
            segments = transcriber.transcribe(file, channels="separate").segments
            channels = np.hstack(list(Recording(io.BytesIO(file), separate=True).blocks()))
            for channel, row in enumerate(parties):
                texts = {
                    "separate": " ".join(segment.text for segment in segments if segment.channel == channel),
                    "mono": transcriber.transcribe(channels[channel], sample_rate=RATE).text,
                }
                for method, text in texts.items():
                    errors = jiwer.process_words(row["text"], plain(text))
                    totals[scene, method].update(
                        words=len(row["text"].split()),
                        inserted=errors.insertions,
                        deleted=errors.deletions,
                        substituted=errors.substitutions,
                    )
    for (scene, method), counts in totals.items():
        print(f"{scene}, {method}: {dict(counts)}")


if __name__ == "__main__":
    commands(calls)
