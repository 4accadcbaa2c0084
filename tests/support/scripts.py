"""Generates long scripts, with transcripts that differ from them in known ways."""

import random
import string
from itertools import accumulate, cycle, islice
from typing import NamedTuple

ERROR_RATE = 0.13
KINDS = ("errors", "twice", "passage", "sentence", "skipped", "added", "passage_added", "moved", "unrelated")


class Case(NamedTuple):
    script: list[str]
    hypothesis: list[str]
    correct: int  # words of the script that were recognised, in order


def make_case(kind, count, seed=0):
    """Build a script with Zipf's word frequencies, and a transcript with 13% errors of all three kinds."""
    draw = random.Random(seed)
    words = ["".join(draw.choices(string.ascii_lowercase, k=draw.randint(2, 8))) for _ in range(5000)]
    weights = list(accumulate(1 / rank for rank in range(1, len(words) + 1)))

    def prose(length):
        return draw.choices(words, cum_weights=weights, k=length)

    period = {"twice": count // 2, "passage": 200, "passage_added": 200, "moved": 200, "sentence": 8}
    script = list(islice(cycle(prose(period.get(kind, count))), count))
    if kind == "unrelated":
        return Case(script, prose(count), 0)
    said = list(script)
    if kind == "skipped":
        del said[count // 4 : count // 2]
    hypothesis, correct = [], 0
    for word in said:
        error = draw.choice(["replace", "drop", "insert"]) if draw.random() < ERROR_RATE else None
        if error in (None, "insert"):
            hypothesis.append(word)
            correct += 1
        if error in ("replace", "insert"):
            hypothesis += prose(1)
    if kind in ("added", "passage_added"):
        hypothesis[count // 4 : count // 4] = prose(count // 3)
    if kind == "moved":
        sentence = prose(30)
        script, hypothesis = sentence + script, hypothesis + sentence
    return Case(script, hypothesis, correct)


def equal_pairs(matched):
    """Count the words of the script that are paired with the same word."""
    return sum(len(pair.text) for pair in matched.pairs if pair.same)
