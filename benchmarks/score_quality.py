"""Does the loss find a transcript with one word changed, dropped or added?

python benchmarks/score_quality.py MANIFEST [--model starter] [--decoder ctc]
"""

import argparse
import math
import random
from pathlib import Path

import numpy as np

from portavox.audio import Recording
from portavox.manifests import read_manifest
from portavox_models import Recognizer

DAMAGES = ("changed", "dropped", "added")
DRAWS = 1000
TARGET_WINS, TARGET_AUC = 0.97, 0.9


def damaged(text, damage, corpus, rng):
    """New words are drawn from the running text, so short common ones, the hardest to hear, are likeliest."""
    words = text.split()
    at = rng.randrange(len(words) + (damage == "added"))
    replaced = [] if damage == "added" else words[at : at + 1]
    new = [] if damage == "dropped" else [rng.choice([word for word in corpus if word not in replaced])]
    return " ".join(words[:at] + new + words[at + len(replaced) :])


def measure(recognizer, rows):
    """[rows, true text and each damage] losses."""
    rng, corpus = random.Random(0), [word for row in rows for word in row.text.split()]
    losses = []
    for row in rows:
        texts = [row.text, *(damaged(row.text, damage, corpus, rng) for damage in DAMAGES)]
        with row.audio.open("rb") as file:
            candidates = recognizer.score(Recording(file).read(), texts)
        losses.append([math.inf if one.loss is None else one.loss for one in candidates])
    return np.array(losses)


def ranking_auc(losses, rng):
    """Damage a tenth of the rows: how often does one of them rank above an intact row?"""
    bad, good = np.split(rng.permutation(len(losses)), [len(losses) // 10])
    return (losses[bad, rng.integers(1, losses.shape[1], len(bad))][:, None] > losses[good, 0]).mean()


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("manifest", type=Path)
    parser.add_argument("--model", default="starter")
    parser.add_argument("--decoder", default="auto")
    arguments = parser.parse_args()
    recognizer = Recognizer.load(arguments.model, decoder=arguments.decoder)
    losses = measure(recognizer, read_manifest(arguments.manifest).rows)

    wins = losses[:, :1] < losses[:, 1:]
    aucs = [ranking_auc(losses, np.random.default_rng(draw)) for draw in range(DRAWS)]
    by_damage = ", ".join(f"{name} {share:.1%}" for name, share in zip(DAMAGES, wins.mean(0), strict=True))
    print(f"{recognizer.name}, {recognizer.loss_type}, {recognizer.backend.precision}, {len(losses)} clips")
    print(f"the true text wins {wins.mean():.1%} ({by_damage})")
    print(f"AUC over {DRAWS} draws: mean {np.mean(aucs):.3f}, 5th percentile {np.percentile(aucs, 5):.3f}")
    raise SystemExit(bool(wins.mean() < TARGET_WINS or np.mean(aucs) < TARGET_AUC))


if __name__ == "__main__":
    main()
