"""Measures how well scores and live sessions work. accuracy.py has the word error rate of each data set."""

import math
import random
from pathlib import Path

import jiwer
import numpy as np
from accuracy import read_rows
from common import GAP_SECONDS, commands, describe, read_clips, serve, speak_together

from portavox.text import whisper_normalized
from portavox_models import Recognizer
from support.live import COMMITTED, COMPLETED, DELTA, silence
from support.traffic import wav

DAMAGES = ("changed", "dropped", "added")
DRAWS = 1000


def damaged(text, damage, corpus, rng):
    """Return the text with one word changed, dropped or added.

    New words are drawn from running text, so most are short common ones, which are the hardest to detect.
    """
    words = text.split()
    if damage == "added":
        index = rng.randrange(len(words) + 1)
        words.insert(index, rng.choice(corpus))
    elif damage == "dropped":
        del words[rng.randrange(len(words))]
    else:
        index = rng.randrange(len(words))
        words[index] = rng.choice([word for word in corpus if word != words[index]])
    return " ".join(words)


def ranking_auc(losses, rng):
    """Damage a tenth of the rows, and return how often a damaged row has a higher loss than an intact one."""
    bad, good = np.split(rng.permutation(len(losses)), [max(1, len(losses) // 10)])
    return (losses[bad, rng.integers(1, losses.shape[1], len(bad))][:, None] > losses[good, 0]).mean()


def scores(manifest: Path, model: str = "parakeet", precision: str = "auto", decoder: str = "auto"):
    """Measure how well the loss finds a text with one word changed, dropped or added."""
    clips, rng, rows = read_clips(manifest), random.Random(0), []
    corpus = [word for clip in clips for word in clip.text.split()]
    recognizer = Recognizer.load(model, precision=precision, decoder=decoder)
    for clip in clips:
        texts = [clip.text, *(damaged(clip.text, damage, corpus, rng) for damage in DAMAGES)]
        rows.append(
            [math.inf if one.loss is None else one.loss for one in recognizer.score(clip.audio, texts)]
        )
    losses = np.array(rows)
    for damage, share in zip(DAMAGES, (losses[:, :1] < losses[:, 1:]).mean(0), strict=True):
        print(f"the true text beats one with a word {damage} in {share:.1%} of clips")
    aucs = [ranking_auc(losses, np.random.default_rng(seed)) for seed in range(DRAWS)]
    print(f"AUC over {DRAWS} draws: mean {np.mean(aucs):.3f}, 5th percentile {np.percentile(aucs, 5):.3f}")


def restyled(text, rng):
    """Return the same words with the case and punctuation of one of four styles of label."""
    words = text.split()
    match rng.randrange(4):
        case 0:
            return text
        case 1:
            return text.upper()
        case 2:
            return text.capitalize() + "."
        case _:
            marked = [word + rng.choice(["", "", "", "", ",", ".", ";", "!", " —"]) for word in words]
            return "“" + " ".join(rng.choice([word, word, word.title()]) for word in marked) + "”"


def styles(manifest: Path, model: str = "parakeet", precision: str = "auto", style: str = "ignore"):
    """Do as `scores` with labels in mixed styles, and measure how far a style moves a right text's loss."""
    clips, rng, rows = read_clips(manifest), random.Random(0), []
    corpus = [word for clip in clips for word in clip.text.split()]
    recognizer = Recognizer.load(model, precision=precision)
    for clip in clips:
        texts = [clip.text, *(damaged(clip.text, damage, corpus, rng) for damage in DAMAGES), clip.text]
        scored = recognizer.score(clip.audio, [restyled(text, rng) for text in texts], style)
        rows.append([math.inf if one.loss is None else one.loss for one in scored])
    losses = np.array(rows)
    moved = np.abs(losses[:, 0] - losses[:, -1])
    print(f"another style moves the loss by {np.median(moved):.2f} at the median, {moved.max():.2f} at most")
    for name, columns in {**dict(zip(DAMAGES, [[1], [2], [3]], strict=True)), "any": [1, 2, 3]}.items():
        aucs = [ranking_auc(losses[:, [0, *columns]], np.random.default_rng(seed)) for seed in range(DRAWS)]
        print(f"a word {name}: mean AUC {np.mean(aucs):.3f}, 5th percentile {np.percentile(aucs, 5):.3f}")


def as_spoken(clip):
    """Return a clip as WAV with the silence that follows it in a session.

    That silence lets the model complete a word that is cut off.
    """
    return wav(np.concatenate([clip.audio, silence(GAP_SECONDS)]))


def joined_text(texts):
    """Join and normalise a session's texts, since its turns do not begin and end with its clips."""
    return whisper_normalized(" ".join(texts), "en")


def live(
    manifest: Path,
    model: str = "parakeet",
    precision: str = "auto",
    sessions: int = 2,
    every: int = 1,
    paced: bool = False,
    show: bool = False,
):
    """Compare the WER of live sessions with that of uploads.

    Words come before their turn ends only with --paced.
    """
    clips = read_clips(manifest)[::every]
    shares = [clips[first::sessions] for first in range(sessions)]
    with serve(model, precision) as server:
        describe(server)
        uploads, padded = (
            [[server.transcribe(file(clip)).json()["text"] for clip in share] for share in shares]
            for file in (lambda clip: clip.path, as_spoken)
        )
        session_events = speak_together(server, shares, paced)
    turns = [
        [event["transcript"] for event in events if event["type"] == COMPLETED] for events in session_events
    ]
    labels = [row["text"] for row in read_rows(manifest)[::every]]
    said = [joined_text(labels[first::sessions]) for first in range(sessions)]
    for name, texts in {"uploads": uploads, "uploads with the silence": padded, "live": turns}.items():
        print(f"{name}: WER {jiwer.wer(said, list(map(joined_text, texts))):.2%}")
        if show:
            for text in texts:
                print(f"  {text}")
    early, committed = [], set()
    for event in (event for events in session_events for event in events):
        if event["type"] == COMMITTED:
            committed.add(event["item_id"])
        elif event["type"] == DELTA:
            early += [event["item_id"] not in committed] * len(event["delta"].split())
    print(f"{np.mean(early):.0%} of words came before their turn ended")


if __name__ == "__main__":
    commands(scores, styles, live)
