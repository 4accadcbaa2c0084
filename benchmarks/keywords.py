"""Do keywords help? Each clip gets its own rare words and 50 unrelated ones.

Usage: keywords.py SPEECH_FOLDER [--decoder ctc]. A word is rare if train.jsonl never has it.
"""

import argparse
import json
import random
from pathlib import Path

import jiwer
import soundfile

from portavox_models import Recognizer
from portavox_models.results import Job

UNRELATED = 50


def read(manifest):
    return [json.loads(line) for line in manifest.read_text().splitlines()]


def keyword_lists(texts, speech):
    """For each text, its rare words; and those with the unrelated ones, drawn from all held-out speech."""
    common = {word for row in read(speech / "train.jsonl") for word in row["text"].split()}
    held_out = read(speech / "dev.jsonl") + read(speech / "test.jsonl")
    pool = {word for row in held_out for word in row["text"].split()} - common
    draw = random.Random(0)
    rare = [set(text.split()) - common for text in texts]
    return rare, [(*sorted(own), *draw.sample(sorted(pool - own), UNRELATED)) for own in rare]


def errors(texts, heard, rare):
    """Overall WER, and how many rare words were changed, dropped or inserted."""
    result, missed = jiwer.process_words(texts, heard), 0
    for said, found, chunks, own in zip(
        result.references, result.hypotheses, result.alignments, rare, strict=True
    ):
        for chunk in chunks:
            if chunk.type == "insert":
                missed += sum(word in own for word in found[chunk.hyp_start_idx : chunk.hyp_end_idx])
            elif chunk.type != "equal":
                missed += sum(word in own for word in said[chunk.ref_start_idx : chunk.ref_end_idx])
    return {"wer": round(result.wer, 5), "rare_word_errors": missed}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("speech", type=Path)
    parser.add_argument("--decoder", default="auto")
    args = parser.parse_args()
    rows = read(args.speech / "test.jsonl")
    texts = [row["text"] for row in rows]
    clips = [soundfile.read(args.speech / row["audio_filepath"], dtype="float32")[0] for row in rows]
    rare, keywords = keyword_lists(texts, args.speech)
    recognizer = Recognizer.load("starter", decoder=args.decoder)
    for name, lists in {"without": [()] * len(rows), "with": keywords}.items():
        jobs = [Job(clip, keywords=words) for clip, words in zip(clips, lists, strict=True)]
        heard = [recognizer.run([job])[0].transcript.text for job in jobs]
        print(name, "keywords:", json.dumps(errors(texts, heard, rare)))


if __name__ == "__main__":
    main()
