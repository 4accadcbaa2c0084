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
from portavox_models.starter.head import CUES, FLOOR, FORMAT, WEIGHTS, Adapter, transducer_head
from portavox_models.vocabulary import Vocabulary

TUNING_SPEAKERS = 4  # of dev.jsonl, never trained on
EPOCHS = 12
CLIPS_PER_STEP = 8
SPANS_PER_LATTICE = 24
LEARNING_RATE = 3e-3
SQUEEZED, MIXED, PREDICTION, JOINT = 64, 256, 128, 128


class Trainee(nn.Module):
    """The head of `head.py`, in layers that have gradients."""

    def __init__(self, ctc: CtcHead, dim: int):
        super().__init__()
        labels = ctc.labels
        mix = nn.Sequential(nn.Linear(CUES * labels + SQUEEZED, MIXED), nn.ReLU(), nn.Linear(MIXED, JOINT))
        self.adapter = Adapter(ctc, nn.Linear(dim, SQUEEZED), mix)
        self.embedding = nn.Embedding(labels, 64)
        self.lstm = nn.LSTM(64, PREDICTION, batch_first=True)
        self.project = nn.Linear(PREDICTION, JOINT)
        self.output = nn.Linear(JOINT, labels)
        with torch.no_grad():  # start from the CTC head's own opinion
            self.output.weight[:, :labels] = torch.eye(labels)
            self.output.bias.fill_(-FLOOR)

    def loss(self, clips: list[Clip]) -> Tensor:
        """The RNN-T loss for each token. Both networks see whole clips, and the joint sees spans."""
        encoded = pad_sequence([clip.encoded for clip in clips], batch_first=True).float()
        tokens = pad_sequence([clip.tokens for clip in clips], batch_first=True)
        frames = self.adapter.adapt(F.dropout(encoded, 0.3), self.adapter.ctc.log_probs(encoded))
        history = self.lstm(F.pad(self.embedding(tokens), (0, 0, 1, 0)))[0]
        predictions = self.project(F.dropout(history, 0.1))
        spans = [(row, *span) for row, clip in enumerate(clips) for span in clip.spans()]
        spans.sort(key=lambda span: span[1].stop - span[1].start)
        costs = [
            self._span_costs(frames, predictions, tokens, spans[first : first + SPANS_PER_LATTICE])
            for first in range(0, len(spans), SPANS_PER_LATTICE)
        ]
        return torch.cat(costs).sum() / sum(len(clip.tokens) for clip in clips)

    def _span_costs(
        self, frames: Tensor, predictions: Tensor, tokens: Tensor, spans: list[tuple[int, slice, slice]]
    ) -> Tensor:
        row, time, times, token, count = torch.tensor(
            [(row, t.start, t.stop - t.start, u.start, u.stop - u.start) for row, t, u in spans]
        ).unbind(1)

        def cut(x: Tensor, start: Tensor, length: Tensor) -> Tensor:
            return x[
                row[:, None], (start[:, None] + torch.arange(int(length.max()))).clamp(max=x.shape[1] - 1)
            ]

        joint = cut(frames, time, times)[:, :, None] + cut(predictions, token, count + 1)[:, None]
        logits, blank = self.output(joint.relu_()), self.adapter.ctc.blank
        return rnnt_loss(logits, cut(tokens, token, count), times, count, blank=blank, reduction="none")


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
    train, dev = (load_clips(args.speech / f"{name}.jsonl", model, args.cache) for name in ("train", "dev"))
    aside = sorted({clip.speaker for clip in dev})[:TUNING_SPEAKERS]
    tuning = [clip for clip in dev if clip.speaker in aside]
    dev = [clip for clip in dev if clip.speaker not in aside]
    print(
        f"CTC head on speakers {aside}: WER {word_error_rate(CtcSearch(ctc), model.vocabulary, tuning):.2%}"
    )

    # The encoder was trained on train.jsonl, so only dev.jsonl shows its real mistakes: use all of that.
    epochs = [batches(dev + random.sample(train, len(train) // 4)) for _ in range(EPOCHS)]
    trainee = Trainee(ctc, model.encoder.dim)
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
