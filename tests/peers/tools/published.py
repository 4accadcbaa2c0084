"""Record transformers' transcript of each clip alone, with NVIDIA's published weights in FP32.

Usage: published.py OUT.json [CLIP...]
With no clips it takes the project's own, which gives tests/fixtures/transformers/published.json.
"""

import json
import sys
from pathlib import Path

import soundfile
import torch
import transformers

ROOT = Path(__file__).resolve().parents[3]
CLIPS = [
    *sorted(ROOT.glob("tests/fixtures/nemo/clips/*.flac")),
    *ROOT.glob("models/portavox_models/**/sample.wav"),
]
MODELS = {
    "nvidia/parakeet-tdt-0.6b-v3": transformers.ParakeetForTDT,
    "nvidia/parakeet-ctc-0.6b": transformers.ParakeetForCTC,
}


@torch.inference_mode()
def texts(name, clips):
    processor = transformers.AutoProcessor.from_pretrained(name)
    model = MODELS[name].from_pretrained(name, dtype=torch.float32).eval()
    for clip in clips:
        samples, rate = soundfile.read(clip, dtype="float32")
        output = model.generate(**processor(samples, sampling_rate=rate), return_dict_in_generate=True)
        yield clip.name, processor.batch_decode(output.sequences, skip_special_tokens=True)[0]


if __name__ == "__main__":
    clips = list(map(Path, sys.argv[2:])) or CLIPS
    record = {"transformers": transformers.__version__} | {name: dict(texts(name, clips)) for name in MODELS}
    Path(sys.argv[1]).write_text(json.dumps(record, indent=1, ensure_ascii=False) + "\n", encoding="utf-8")
