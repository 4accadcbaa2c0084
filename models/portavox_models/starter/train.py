"""Train the starter's RNN-T head: `python -m portavox_models.starter.train SPEECH_FOLDER`.

The folder holds the manifests `train.jsonl` and `dev.jsonl`.
docs/internals/starter-model.md explains the recipe.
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
from portavox_models.checkpoints.starter_head import (
    FEATURES_PER_LABEL,
    FLOOR_NATS,
    FORMAT,
    OUTPUT_GAIN,
    WEIGHTS,
    Adapter,
    transducer_head,
)
from portavox_models.decoding.ctc import CtcDecoder
from portavox_models.decoding.transducer import TransducerDecoder
from portavox_models.kernels.linear import Linear
from portavox_models.kernels.registry import to_backend
from portavox_models.losses import rnnt_loss
from portavox_models.nn.heads import CtcHead, TransducerHead
from portavox_models.nn.model import Model
from portavox_models.starter.corpus import Clip, load_clips
from portavox_models.text.vocabulary import Vocabulary
from portavox_models.training.loop import Trainer

TUNING_SPEAKERS = 4  # speakers of dev.jsonl that are held out from training
EPOCHS = 8  # longer training memorises the text
CLIPS_PER_STEP = 6
SPAN_FRAMES = 30
LEARNING_RATE = 5e-3
GATE_ACTIVATION = 3.0  # the initial activation of a gate unit
CORRECTION_COST_PER_NAT = 0.1  # penalises departures from the CTC head's log-probabilities
EMBEDDING_DIM = 64
PREDICTION_DIM = 96
JOINT_DIM = 128


class TrainableHead(nn.Module):
    """The head of `checkpoints/starter_head.py`, in the layout in which it is trained and stored."""

    def __init__(self, model: Model):
        super().__init__()
        [self.space] = model.vocabulary.encode(" ")
        labels = model.head.labels
        # Clips hold the CTC head's output already, so here that head only passes it on.
        ctc = CtcHead(Linear(torch.eye(labels)), model.head.blank).requires_grad_(False)
        mix = nn.Linear(FEATURES_PER_LABEL * labels, JOINT_DIM)
        self.adapter = Adapter(ctc, mix)
        self.embedding = nn.Embedding(labels, EMBEDDING_DIM)
        self.lstm = nn.LSTM(EMBEDDING_DIM, PREDICTION_DIM, batch_first=True)
        self.project = nn.Linear(PREDICTION_DIM, JOINT_DIM)
        self.output = nn.Linear(JOINT_DIM, labels)
        # Once a frame's best letter has been emitted, the blank must win. That rule is learnt badly from
        # random weights, so each letter, new or repeated, starts with a gate unit for the LSTM to control.
        gates = slice(2 * labels)
        with torch.no_grad():
            mix.weight[gates] = 2 * GATE_ACTIVATION * torch.eye(2 * labels, FEATURES_PER_LABEL * labels)
            mix.weight[:, [ctc.blank, labels + ctc.blank]] = 0
            mix.bias[gates] = -GATE_ACTIVATION
            self.output.weight.zero_()
            self.output.bias.zero_()
            self.output.weight[ctc.blank, gates] = FLOOR_NATS / OUTPUT_GAIN / GATE_ACTIVATION

    def export(self, path: Path) -> TransducerHead:
        """Save the weights, and return the head as it loads from that file."""
        trained = {name: weight.detach() for name, weight in self.named_parameters() if weight.requires_grad}
        save_file(trained, path, {"format": FORMAT})
        return transducer_head(self.adapter.ctc, path)

    def predict_all(self, tokens: Tensor) -> Tensor:
        predictions: Tensor = self.project(self.lstm(F.pad(self.embedding(tokens), (0, 0, 1, 0)))[0])
        return predictions

    def join(self, frames: Tensor, predictions: Tensor) -> Tensor:
        evidence, mixed = frames.tensor_split([self.adapter.ctc.labels], -1)
        logits: Tensor = OUTPUT_GAIN * self.output((mixed + predictions).relu_()) + evidence
        return logits

    def loss(self, clips: list[Clip]) -> Tensor:
        """Return the training loss in nats per token.

        The RNN-T loss alone lets a token's probability spread over frames, where greedy decoding misses it.
        So the cost of the one path that follows the CTC alignment is added.
        """
        tokens = pad_sequence([clip.tokens for clip in clips], batch_first=True)
        frames = self.adapter(pad_sequence([clip.log_probs for clip in clips], batch_first=True))
        rows = list(zip(clips, frames, self.predict_all(tokens), strict=True))
        on_path = torch.stack([self._path_cost(*row) + self._correction_cost(*row) for row in rows]).sum()
        return on_path / sum(len(clip.tokens) for clip in clips) + self._span_loss(rows)

    def _path_cost(self, clip: Clip, frames: Tensor, predictions: Tensor) -> Tensor:
        """Return the cross-entropy of emitting each token at its onset, and a blank to leave each frame.

        Before a pause the model cannot know if a word will follow, and may rightly withhold the space.
        So it also learns to emit a delayed space when the next word begins.
        """
        time = torch.arange(len(clip.log_probs))
        spaces = (clip.tokens == self.space).nonzero()[:, 0]
        emitted = torch.searchsorted(clip.onsets, time, right=True)
        times = torch.cat([clip.onsets, clip.onsets[spaces + 1], time])
        counts = torch.cat([torch.arange(len(clip.tokens)), spaces, emitted])
        labels = torch.cat([clip.tokens, clip.tokens[spaces], torch.full_like(time, self.adapter.ctc.blank)])
        return F.cross_entropy(self.join(frames[times], predictions[counts]), labels, reduction="sum")

    def _correction_cost(self, clip: Clip, frames: Tensor, predictions: Tensor) -> Tensor:
        """Penalise departures from the CTC head, which makes too few errors to learn much from."""
        emitted = torch.searchsorted(clip.onsets, torch.arange(len(clip.log_probs)))
        unemitted = (clip.log_probs.argmax(1) != F.pad(clip.tokens, (1, 0), value=-1)[emitted]).nonzero()[
            :, 0
        ]
        logits = self.join(frames[unemitted], predictions[emitted[unemitted]])
        return CORRECTION_COST_PER_NAT * F.smooth_l1_loss(
            logits, frames[unemitted, : logits.shape[1]].detach(), reduction="sum"
        )

    def _span_loss(self, rows: list[tuple[Clip, Tensor, Tensor]]) -> Tensor:
        """Return the RNN-T loss over a random span of each clip, whose lattice is much smaller."""
        spans = []
        for clip, frames, predictions in rows:
            start = random.randint(0, len(clip.log_probs) - SPAN_FRAMES)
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
    """Group clips of similar length into batches, in random order."""
    clips = sorted(clips, key=lambda clip: len(clip.log_probs) * random.uniform(0.9, 1.1))
    groups = [clips[first : first + CLIPS_PER_STEP] for first in range(0, len(clips), CLIPS_PER_STEP)]
    return random.sample(groups, len(groups))


def word_error_rate(
    decoder: CtcDecoder | TransducerDecoder, vocabulary: Vocabulary, clips: list[Clip]
) -> float:
    with torch.inference_mode():
        log_probs = pad_sequence([clip.log_probs for clip in clips], batch_first=True)
        lengths = torch.tensor([len(clip.log_probs) for clip in clips])
        paths = decoder.decode(log_probs, lengths)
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
    model.requires_grad_(False)
    to_backend(model.encoder, Placement(precision="bf16"))
    # The encoder was trained on train.jsonl, so only dev.jsonl shows its real errors. It is sampled more.
    train = load_clips(args.speech / "train.jsonl", model, args.cache, every=4)
    dev = load_clips(args.speech / "dev.jsonl", model, args.cache)
    held_out = sorted({clip.speaker for clip in dev})[:TUNING_SPEAKERS]
    tuning = [clip for clip in dev if clip.speaker in held_out]
    dev = [clip for clip in dev if clip.speaker not in held_out]
    head = TrainableHead(model)
    wer = word_error_rate(CtcDecoder(head.adapter.ctc), model.vocabulary, tuning)
    print(f"CTC head on speakers {held_out}: WER {wer:.2%}")

    epochs = [batches(dev + random.sample(train, len(train) // 2)) for _ in range(EPOCHS)]
    optimizer = torch.optim.AdamW(head.parameters(), weight_decay=0.01)
    schedule = torch.optim.lr_scheduler.OneCycleLR(
        optimizer, LEARNING_RATE, sum(map(len, epochs)), pct_start=0.1
    )

    def validate() -> float:
        return word_error_rate(TransducerDecoder(head.export(args.out)), model.vocabulary, tuning)

    for epoch in Trainer(schedule, head.loss, validate).train(lambda index: epochs[index], EPOCHS):
        print(f"Epoch {epoch.number}: loss {epoch.loss:.4f}, WER {epoch.score:.2%}", flush=True)
    head.export(args.out)  # with the best epoch's weights


if __name__ == "__main__":
    main()
