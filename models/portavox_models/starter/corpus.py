"""Training data for the starter's head: cached encoder frames, cut into short spans of words."""

import itertools
import json
import random
from dataclasses import dataclass
from pathlib import Path

import jiwer
import soundfile
import soxr
import torch
from safetensors import SafetensorError, safe_open
from safetensors.torch import save_file
from torch import Tensor

from portavox_models.decoding.ctc import CtcSearch
from portavox_models.decoding.words import group_words
from portavox_models.heads import CtcHead
from portavox_models.model import Model
from portavox_models.results import SAMPLE_RATE

CACHE_FORMAT = {"format": "1"}
SPAN_FRAMES = (15, 40)  # a span runs to the first cut past a length drawn from this range


@dataclass(frozen=True)
class Clip:
    speaker: str
    text: str
    tokens: Tensor
    encoded: Tensor  # [frames, dim] in FP16
    cuts: list[tuple[int, int]]  # (frame, tokens so far) where a space between words is certain

    def spans(self) -> list[tuple[slice, slice]]:
        """Pairs of frames and tokens. A short span has a far smaller lattice than its whole clip."""
        ends = [(0, 0)]
        for frame, count in self.cuts:
            if frame - ends[-1][0] >= random.randint(*SPAN_FRAMES):
                ends.append((frame, count))
        ends.append((len(self.encoded) - 1, len(self.tokens)))
        return [(slice(a[0], b[0] + 1), slice(a[1], b[1])) for a, b in itertools.pairwise(ends)]


def load_clips(manifest: Path, model: Model, cache: Path) -> list[Clip]:
    """`model` is wav2vec2 with its CTC head, and the manifest's files are named as in LibriSpeech."""
    clips = []
    for row in map(json.loads, manifest.read_text().splitlines()):
        audio, text = manifest.parent / row["audio_filepath"], row["text"]
        encoded = _encoded(model, audio, cache / f"{audio.stem}.safetensors")
        tokens = torch.tensor(model.vocabulary.encode(text))
        clips.append(Clip(audio.stem.split("-")[0], text, tokens, encoded, _cuts(model, encoded, text)))
    return clips


def _encoded(model: Model, audio: Path, cached: Path) -> Tensor:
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


def _cuts(model: Model, encoded: Tensor, text: str) -> list[tuple[int, int]]:
    """Cut only between two words that the CTC head got right, at the frame where it put the space."""
    assert isinstance(model.head, CtcHead)
    heard = group_words(model.vocabulary, *CtcSearch(model.head)(encoded[None], [len(encoded)])[0])
    tokens_before = [0, *itertools.accumulate(len(word) + 1 for word in text.split())]
    (chunks,) = jiwer.process_words(text, " ".join(word.word for word in heard)).alignments
    return [
        (
            int(heard[chunk.hyp_start_idx + offset].tokens[0].start),
            tokens_before[chunk.ref_start_idx + offset],
        )
        for chunk in chunks
        if chunk.type == "equal"
        for offset in range(1, chunk.ref_end_idx - chunk.ref_start_idx)
    ]
