"""Training data for the starter's head: the frozen model's CTC outputs, and each letter's onset."""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import cast

import soundfile
import soxr
import torch
from safetensors import SafetensorError, safe_open
from safetensors.torch import save_file
from torch import Tensor

from portavox_models.nn.heads import CtcHead
from portavox_models.nn.model import Model
from portavox_models.results import SAMPLE_RATE
from portavox_models.scoring.scorer import score_candidates

CACHE_FORMAT = {"format": "1"}


@dataclass(frozen=True)
class Clip:
    speaker: str
    text: str
    log_probs: Tensor  # [frames, labels], from the CTC head
    tokens: Tensor
    onsets: Tensor  # each token's first frame on the CTC head's best path through the text


@torch.no_grad()
def load_clips(manifest: Path, model: Model, cache: Path, every: int = 1) -> list[Clip]:
    """Run every `every`-th clip of a manifest through `model`, which is wav2vec2 with its CTC head.

    The files must be named as in LibriSpeech, with the speaker first.
    """
    head = cast(CtcHead, model.head)
    clips = []
    for row in map(json.loads, manifest.read_text().splitlines()[::every]):
        audio = manifest.parent / row["audio_filepath"]
        text = row["text"]
        encoded = _encoded(model, audio, cache / f"{audio.stem}.safetensors")
        clips.append(
            Clip(audio.stem.split("-")[0], text, head.log_probs(encoded), *_align(model, encoded, text))
        )
    return clips


def _encoded(model: Model, audio: Path, cached: Path) -> Tensor:
    """Return the encoder's frames for a file, from the cache if they are there."""
    try:
        with safe_open(cached, "pt") as file:
            if file.metadata() == CACHE_FORMAT:
                stored: Tensor = file.get_tensor("frames")
                return stored
    except (FileNotFoundError, SafetensorError):
        pass
    samples, rate = soundfile.read(audio, dtype="float32")
    waveform = torch.from_numpy(soxr.resample(samples, rate, SAMPLE_RATE))
    encoded: Tensor = model.encoder(waveform[None], [len(waveform)])[0].half().contiguous()
    cached.parent.mkdir(parents=True, exist_ok=True)
    save_file({"frames": encoded}, cached, CACHE_FORMAT)
    return encoded


def _align(model: Model, encoded: Tensor, text: str) -> tuple[Tensor, Tensor]:
    """Return a text's tokens, and the first frame of each in a forced alignment."""
    (aligned,) = score_candidates(model, encoded, [text])
    tokens = [token for word in aligned.words for token in word.tokens]
    onsets = [round(token.start / model.encoder.frame_seconds) for token in tokens]
    return torch.tensor([token.id for token in tokens]), torch.tensor(onsets)
