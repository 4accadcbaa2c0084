"""Train the starter's RNN-T head: `python -m portavox_models.starter.train SPEECH_FOLDER`.

The folder holds the manifests `train.jsonl` and `dev.jsonl`. docs/starter.md explains the recipe.
"""

import argparse
import random
from pathlib import Path

import jiwer
import torch
from safetensors.torch import save_file
from torch import Tensor, nn
from torch.nn import functional as F
from torch.nn.utils.rnn import pad_sequence

from portavox_models import checkpoints
from portavox_models.accelerator.placement import Placement
from portavox_models.cache import cache_folder
from portavox_models.decoding.ctc import CtcSearch
from portavox_models.decoding.transducer import TransducerSearch
from portavox_models.heads import CtcHead
from portavox_models.kernels.base import place
from portavox_models.losses import rnnt_loss
from portavox_models.starter.corpus import Clip, load_clips
from portavox_models.starter.head import CUES, FORMAT, WEIGHTS, Adapter, transducer_head
from portavox_models.vocabulary import Vocabulary

TUNING_SPEAKERS = 4  # of dev.jsonl, never trained on
EPOCHS = 12
CLIPS_PER_STEP = 6
SPAN_FRAMES, SPANS_PER_CLIP = 40, 2
LEARNING_RATE = 3e-3
DROPOUT = 0.2
SQUEEZED, MIXED, PREDICTION, JOINT = 32, 256, 128, 128


class Trainee(nn.Module):
    """The head of `head.py`, in layers that have gradients."""

    def __init__(self, ctc: CtcHead, dim: int, space: int):
        super().__init__()
        self.space, labels = space, ctc.labels
        mix = nn.Sequential(nn.Linear(CUES * labels + SQUEEZED, MIXED), nn.ReLU(), nn.Linear(MIXED, JOINT))
        self.adapter = Adapter(ctc, nn.Sequential(nn.Linear(dim, SQUEEZED), nn.Dropout(DROPOUT)), mix)
        self.embedding = nn.Embedding(labels, 64)
        self.lstm = nn.LSTM(64, PREDICTION, batch_first=True)
        self.project = nn.Linear(PREDICTION, JOINT)
        self.output = nn.Linear(JOINT, labels)

    def join(self, frames: Tensor, predictions: Tensor) -> Tensor:
        evidence, mixed = frames.tensor_split([self.adapter.ctc.labels], -1)
        logits: Tensor = self.output((mixed + predictions).relu_()) + evidence
        return logits

    def loss(self, clips: list[Clip]) -> Tensor:
        """Nats a token. The RNN-T loss alone lets a token's probability spread over frames, where greedy
        search misses it, so the cost of the one path that follows the CTC alignment is added.
        """
        encoded = pad_sequence([clip.encoded for clip in clips], batch_first=True).float()
        tokens = pad_sequence([clip.tokens for clip in clips], batch_first=True)
        frames = self.adapter(encoded)
        history = self.lstm(F.pad(self.embedding(tokens), (0, 0, 1, 0)))[0]
        predictions = self.project(F.dropout(history, DROPOUT))
        rows = list(zip(clips, frames, predictions, strict=True))
        on_path = torch.stack([self._path_cost(*row) for row in rows]).sum()
        return on_path / sum(len(clip.tokens) for clip in clips) + self._span_loss(rows * SPANS_PER_CLIP)

    def _path_cost(self, clip: Clip, frames: Tensor, predictions: Tensor) -> Tensor:
        """Each token at its onset, and a blank to leave each frame.

        Before a pause the model cannot know if a word will follow, and may rightly withhold the space.
        So it also learns to say a space that is still owed when the next word begins.
        """
        time = torch.arange(len(clip.encoded))
        spaces = (clip.tokens == self.space).nonzero()[:, 0]
        said = torch.searchsorted(clip.onsets, time, right=True)
        times = torch.cat([clip.onsets, clip.onsets[spaces + 1], time])
        counts = torch.cat([torch.arange(len(clip.tokens)), spaces, said])
        labels = torch.cat([clip.tokens, clip.tokens[spaces], torch.full_like(time, self.adapter.ctc.blank)])
        return F.cross_entropy(self.join(frames[times], predictions[counts]), labels, reduction="sum")

    def _span_loss(self, rows: list[tuple[Clip, Tensor, Tensor]]) -> Tensor:
        """The RNN-T loss over a random span of each clip, whose lattice is far smaller than the clip's."""
        spans = []
        for clip, frames, predictions in rows:
            start = random.randint(0, len(clip.encoded) - SPAN_FRAMES)
            first, last = torch.searchsorted(clip.onsets, torch.tensor([start, start + SPAN_FRAMES]))
            spans.append(
                (frames[start : start + SPAN_FRAMES], predictions[first : last + 1], clip.tokens[first:last])
            )
        counts = torch.tensor([len(span[2]) for span in spans])
        frames, predictions, tokens = (
            pad_sequence(list(part), batch_first=True) for part in zip(*spans, strict=True)
        )
        logits = self.join(frames[:, :, None], predictions[:, None])
        lengths = torch.full_like(counts, SPAN_FRAMES)
        return rnnt_loss(logits, tokens, lengths, counts, self.adapter.ctc.blank, reduction="mean_volume")


def batches(clips: list[Clip]) -> list[list[Clip]]:
    clips = sorted(clips, key=lambda clip: len(clip.encoded) * random.uniform(0.9, 1.1))
    groups = [clips[first : first + CLIPS_PER_STEP] for first in range(0, len(clips), CLIPS_PER_STEP)]
    return random.sample(groups, len(groups))


def word_error_rate(search: CtcSearch | TransducerSearch, vocabulary: Vocabulary, clips: list[Clip]) -> float:
    with torch.inference_mode():
        encoded = pad_sequence([clip.encoded for clip in clips], batch_first=True).float()
        paths = search(encoded, [len(clip.encoded) for clip in clips])
    return jiwer.wer([clip.text for clip in clips], [vocabulary.decode(path.ids) for path in paths])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("speech", type=Path)
    parser.add_argument("--cache", type=Path, default=cache_folder() / "starter-frames")
    parser.add_argument("--out", type=Path, default=WEIGHTS)
    args = parser.parse_args()
    random.seed(0)
    torch.manual_seed(0)

    model = checkpoints.find("starter").build("ctc")
    ctc = model.head
    assert isinstance(ctc, CtcHead)
    place(model.encoder, Placement(precision="bf16"))
    # The encoder was trained on train.jsonl, so only dev.jsonl shows its real mistakes, and counts for more.
    train = load_clips(args.speech / "train.jsonl", model, args.cache, every=4)
    dev = load_clips(args.speech / "dev.jsonl", model, args.cache)
    aside = sorted({clip.speaker for clip in dev})[:TUNING_SPEAKERS]
    tuning = [clip for clip in dev if clip.speaker in aside]
    dev = [clip for clip in dev if clip.speaker not in aside]
    print(
        f"CTC head on speakers {aside}: WER {word_error_rate(CtcSearch(ctc), model.vocabulary, tuning):.2%}"
    )

    epochs = [batches(dev + random.sample(train, len(train) // 2)) for _ in range(EPOCHS)]
    trainee = Trainee(ctc, model.encoder.dim, *model.vocabulary.encode(" "))
    optimizer = torch.optim.AdamW(trainee.parameters(), weight_decay=0.01)
    schedule = torch.optim.lr_scheduler.OneCycleLR(
        optimizer, LEARNING_RATE, sum(map(len, epochs)), pct_start=0.1
    )
    for number, epoch in enumerate(epochs, 1):
        total = 0.0
        for clips in epoch:
            optimizer.zero_grad()
            loss = trainee.loss(clips)
            loss.backward()
            nn.utils.clip_grad_norm_(trainee.parameters(), 1.0)
            optimizer.step()
            schedule.step()
            total += loss.item()
        save_file(trainee.state_dict(), args.out, {"format": FORMAT})
        wer = word_error_rate(TransducerSearch(transducer_head(ctc, args.out)), model.vocabulary, tuning)
        print(f"Epoch {number}: loss {total / len(epoch):.4f}, WER {wer:.2%}", flush=True)


if __name__ == "__main__":
    main()
