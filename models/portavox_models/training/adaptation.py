"""Trains a low-rank update of a Conformer's top layers on labelled clips.

The bottom layers never change, so the served model computes their output once, and it is kept on disk.
"""

import math
import random
from collections.abc import Callable, Iterator, Sequence
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple, cast

import numpy as np
import torch
from safetensors.torch import load_file, save
from torch import Tensor, nn
from torch.nn import functional as F
from torch.optim.lr_scheduler import LinearLR

from portavox_models.accelerator import faults
from portavox_models.accelerator.placement import Placement
from portavox_models.cache import write_atomically
from portavox_models.checkpoints import Checkpoint
from portavox_models.checkpoints.low_rank import FILE_NAME, UpdateFile, weights_digest
from portavox_models.decoding.decoder import decoder_for
from portavox_models.errors import CheckpointError, InputError, OutOfMemoryError
from portavox_models.nn.conformer import ConformerEncoder
from portavox_models.nn.heads import CtcHead
from portavox_models.nn.model import Model
from portavox_models.results import SAMPLE_RATE, Waveform
from portavox_models.training import replay
from portavox_models.training.loop import Round, Trainer
from portavox_models.training.objective import is_alignable, summed_loss
from portavox_models.training.top_layers import TopLayers, bottom_layers

BATCH_SECONDS = 32.0  # of audio, with padding
LEARNING_RATE = 1.5e-3
MAX_FULL_RATE_LAYERS = 8  # more layers get a lower learning rate, since their updates add up
WARM_UP_STEPS = 10
AVERAGE_DECAY = 0.97
INPUT_DROPOUT = 0.1
REPLAY_CLIPS_PER_STEP = 3
REPLAY_WEIGHT = 5.0  # nats per token that the replay speech costs if its encoding changes by its own size
ROUNDS_PER_EPOCH = 2
MIN_ROUND_STEPS, MAX_ROUND_STEPS = 15, 500
MAX_EPOCHS = 5
MIN_MAX_ROUNDS = 10  # little audio may take more epochs
PATIENCE_ROUNDS = 2


class LabelledClip(NamedTuple):
    """Some seconds of speech, and their text as the model should write it."""

    name: str  # unique, and fit for a file's name
    text: str
    read: Callable[[], Waveform]


class Example(NamedTuple):
    """A clip that is ready for the top layers."""

    path: Path  # of the bottom layers' output
    frames: int
    tokens: Sequence[int]

    def load(self) -> Tensor:
        return load_file(self.path)["frames"]


class Batch(NamedTuple):
    examples: Sequence[Example]
    replayed: Sequence[int]  # indices of replay clips
    seed: int  # for the dropout


def check_adaptable(checkpoint: Checkpoint, decoder: str) -> None:
    """Raise CheckpointError unless this is a Conformer that has not been adapted yet."""
    if checkpoint.update:
        raise CheckpointError(
            f"{checkpoint.name} is adapted already. Adapt {checkpoint.update.base} to all of the recordings."
        )
    encoder = checkpoint.build(decoder).encoder
    if encoder.language_prompt:
        raise CheckpointError(f"{checkpoint.name} cannot be adapted, because it takes a language prompt.")
    if not isinstance(encoder, ConformerEncoder):
        raise CheckpointError(f"{checkpoint.name} cannot be adapted. Only Conformers can, such as parakeet.")


def training_placement(served: Placement, native_bf16: bool) -> Placement:
    """Choose BF16 where it is native, unless the user named another precision or a check of it failed."""
    is_bf16 = native_bf16 and (served.int8 or served.precision == "bf16") and not served.in_fp32
    return Placement(served.device, "bf16" if is_bf16 else "fp32", fixed_shapes=served.fixed_shapes)


class BottomLayers:
    """Turns clips into examples, in a folder from which a later run can take them again."""

    def __init__(self, served: Model, top_layers: int | None, folder: Path):
        """`served` has been converted for inference. `top_layers` is how many to adapt, by default all."""
        encoder = cast(ConformerEncoder, served.encoder)
        depth = len(encoder.layers)
        self.top_layers = min(top_layers or depth, depth)
        self.count = depth - self.top_layers
        self.folder = folder / f"top-{self.top_layers}"
        self._served, self._encoder = served, bottom_layers(encoder, self.count)

    def example(self, clip: LabelledClip) -> Example | None:
        """Return a clip's example, or None if it has too few frames for its text."""
        waveform, tokens = clip.read(), self._served.vocabulary.encode(clip.text)
        frames = self._encoder.frames(len(waveform))
        if not is_alignable(self._served.head, frames, tokens):
            return None
        path = self.folder / f"{clip.name}.safetensors"
        if not path.exists():
            with write_atomically(path) as file:
                file.write(save({"frames": self._encode(waveform)[:frames]}))
        return Example(path, frames, tokens)

    def replay_examples(self) -> list[Example]:
        clips = (
            LabelledClip(f"replay-{index}", "", waveform.copy)
            for index, waveform in enumerate(replay.waveforms())
        )
        return [example for clip in clips if (example := self.example(clip))]

    @torch.no_grad()
    def _encode(self, waveform: Waveform) -> Tensor:
        placement = self._encoder.placement
        padding = -len(waveform) % SAMPLE_RATE if placement.fixed_shapes else 0  # few shapes, so few plans
        audio = torch.from_numpy(np.pad(waveform, (0, padding))).to(placement.device)
        with placement.autocast():
            frames: Tensor = self._encoder(audio[None], [len(waveform)])[0]
        return frames.cpu().bfloat16().contiguous()


class Adaptation:
    """Trains the update of a model's layers from `first_layer` on, and writes it."""

    def __init__(
        self,
        checkpoint: Checkpoint,
        decoder: str,
        placement: Placement,
        first_layer: int,
        training: Sequence[Example],
        replayed: Sequence[Example],
        latency_ms: int | None = None,
    ):
        if not training:
            raise InputError("No clip is left to train on.")
        model = checkpoint.build(decoder, latency_ms)
        head = "ctc" if isinstance(model.head, CtcHead) else "transducer"
        self._identity = checkpoint.source, weights_digest(model), head
        self._vocabulary, self._training, self._replayed = model.vocabulary, training, replayed
        self._batch_frames = model.encoder.audio_frames(BATCH_SECONDS)
        depth = len(cast(ConformerEncoder, model.encoder).layers)
        self._learning_rate = LEARNING_RATE * math.sqrt(min(1, MAX_FULL_RATE_LAYERS / (depth - first_layer)))
        self._top = TopLayers(model, first_layer, placement)
        self._replay_targets = [
            encoded[row, : example.frames].cpu()
            for examples, encoded in self._encoded_batches(replayed)
            for row, example in enumerate(examples)
        ]
        self._epoch = lru_cache(1)(self._shuffled_batches)
        self._epoch_steps = len(self._epoch(0))
        self.round_steps = min(max(self._epoch_steps // ROUNDS_PER_EPOCH, MIN_ROUND_STEPS), MAX_ROUND_STEPS)
        self.max_rounds = max(MAX_EPOCHS * self._epoch_steps // self.round_steps, MIN_MAX_ROUNDS)

    def parameters(self) -> list[nn.Parameter]:
        return self._top.parameters()

    def trainer(self, validate: Callable[[], float], state_file: Path | None = None) -> Trainer[Batch]:
        optimizer = torch.optim.AdamW(self.parameters(), self._learning_rate, betas=(0.9, 0.98))
        return Trainer(
            LinearLR(optimizer, 1 / WARM_UP_STEPS, total_iters=WARM_UP_STEPS),
            self.loss,
            validate,
            patience=PATIENCE_ROUNDS,
            average_decay=AVERAGE_DECAY,
            state_file=state_file,
        )

    def train(self, trainer: Trainer[Batch], on_step: Callable[[], None]) -> Iterator[Round]:
        """Yield each round's result until the score stops improving, and keep the best update."""
        try:
            yield from trainer.train(self.batches_of, self.max_rounds, on_step)
        except (RuntimeError, MemoryError) as error:
            if not faults.is_out_of_memory(error):
                raise
            raise OutOfMemoryError(f"Adapt fewer layers with --layers: {faults.describe(error)}.") from error

    def batches_of(self, round_index: int) -> list[Batch]:
        """Return a round's batches. They depend on its index alone, so a resumed run gets the same ones."""
        batches = []
        for step in range(round_index * self.round_steps, (round_index + 1) * self.round_steps):
            epoch, position = divmod(step, self._epoch_steps)
            replayed = random.Random(step).sample(range(len(self._replayed)), REPLAY_CLIPS_PER_STEP)
            batches.append(Batch(self._epoch(epoch)[position], replayed, step))
        return batches

    def loss(self, batch: Batch) -> Tensor:
        """Return the labels' loss in nats per token, plus the penalty for a change on the replay speech."""
        examples, generator = batch.examples, torch.Generator().manual_seed(batch.seed)
        inputs = [_dropout(example.load(), generator) for example in examples]
        encoded = self._top.encode([*inputs, *(self._replayed[index].load() for index in batch.replayed)])
        labelled, replayed = encoded.split([len(examples), len(batch.replayed)])
        labels = [example.tokens for example in examples]
        loss = summed_loss(self._top.head, labelled, [example.frames for example in examples], labels)
        targets = [self._replay_targets[index] for index in batch.replayed]
        found = torch.cat([row[: len(target)] for row, target in zip(replayed, targets, strict=True)])
        expected = torch.cat(targets).to(found.device).float()
        drift = F.mse_loss(found.float(), expected) / expected.square().mean()
        return loss / max(1, sum(map(len, labels))) + REPLAY_WEIGHT * drift

    def transcribe(self, examples: Sequence[Example]) -> list[str]:
        """Return the text of each example from greedy decoding, with the update as it is now."""
        decoder, texts = decoder_for(self._top.head), []
        for batch, encoded in self._encoded_batches(examples):
            lengths = torch.tensor([example.frames for example in batch]).to(encoded.device)
            texts += [self._vocabulary.decode(each.ids) for each in decoder.decode(encoded, lengths)]
        return texts

    def save(self, folder: Path) -> None:
        """Write the update into a folder, which is then a model."""
        UpdateFile(folder / FILE_NAME, *self._identity).write(self._top.factors())

    @torch.no_grad()
    def _encoded_batches(self, examples: Sequence[Example]) -> Iterator[tuple[list[Example], Tensor]]:
        for batch in _batched(examples, self._batch_frames):
            yield batch, self._top.encode([example.load() for example in batch])

    def _shuffled_batches(self, epoch: int) -> list[list[Example]]:
        """Group examples of similar length, differently in each epoch but always into as many batches."""
        rng = random.Random(epoch)
        by_length = sorted(self._training, key=lambda example: example.frames)
        jittered = iter(sorted(by_length, key=lambda example: example.frames * rng.uniform(0.9, 1.1)))
        batches = [[next(jittered) for _ in batch] for batch in _batched(by_length, self._batch_frames)]
        return rng.sample(batches, len(batches))


def _batched(examples: Sequence[Example], max_frames: int) -> Iterator[list[Example]]:
    """Group consecutive examples into batches of at most `max_frames`, with padding."""
    batch: list[Example] = []
    for example in examples:
        if batch and (len(batch) + 1) * max(each.frames for each in (*batch, example)) > max_frames:
            yield batch
            batch = []
        batch.append(example)
    if batch:
        yield batch


def _dropout(frames: Tensor, generator: torch.Generator) -> Tensor:
    """Set random values to their channel's mean. A few channels are so large that zeros would be outliers."""
    is_dropped = torch.rand(frames.shape, generator=generator) < INPUT_DROPOUT
    return torch.where(is_dropped, frames.mean(0), frames)
