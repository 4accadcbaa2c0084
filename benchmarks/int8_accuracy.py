"""What INT8 costs the starter model in word error rate. Exits with 1 above 0.2 points.

python benchmarks/int8_accuracy.py MANIFEST [--every N] [--against fp32|bf16]
"""

import argparse
import json
import sys
from pathlib import Path

import jiwer
import soundfile

from portavox_models import Recognizer

MOST_POINTS = 0.2


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("manifest", type=Path)
    parser.add_argument("--every", type=int, default=1, help="take every Nth clip")
    parser.add_argument("--against", choices=["fp32", "bf16"], default="fp32")
    args = parser.parse_args()
    rows = [json.loads(line) for line in args.manifest.read_text().splitlines()[:: args.every]]
    clips = [soundfile.read(args.manifest.parent / row["audio_filepath"], dtype="float32")[0] for row in rows]
    rates = {}
    for precision in (args.against, "int8"):
        recognizer = Recognizer.load("starter", precision=precision)
        if recognizer.backend.precision != precision:
            sys.exit(f"{precision} is not in use: {recognizer.backend.fallbacks}")
        texts = [recognizer.normalize(row["text"]) for row in rows]
        rates[precision] = 100 * jiwer.wer(texts, [each.text for each in recognizer.transcribe(clips)])
        print(f"{precision}: {rates[precision]:.2f}% WER on {len(' '.join(texts).split())} words", flush=True)
    sys.exit(rates["int8"] - rates[args.against] > MOST_POINTS)


if __name__ == "__main__":
    main()
