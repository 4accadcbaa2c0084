"""Record what NeMo gives for each clip alone.

Usage: reference.py OUT_FOLDER MODEL.nemo...
"""

import json
import sys
from pathlib import Path

import common
import torch
from nemo.collections.asr.models import ASRModel
from safetensors.torch import save_file


@torch.no_grad()
def record(checkpoint, folder):
    model = ASRModel.restore_from(str(checkpoint), map_location="cpu").eval()
    encodings, results = {}, []
    for clip in common.load_clips()[1::2]:
        encoded, lengths = common.encode(model, [clip.audio])[2:]
        encodings[clip.path.name] = encoded[0, :, : lengths[0]].T.contiguous()
        if hasattr(model, "joint"):
            [best] = model.decoding.rnnt_decoder_predictions_tensor(encoded, lengths, return_hypotheses=True)
        else:
            [best] = model.decoding.ctc_decoder_predictions_tensor(
                model.decoder(encoder_output=encoded), lengths
            )
        results.append({"file": clip.path.name, "text": best.text})
    save_file(encodings, folder / f"{checkpoint.stem}.safetensors")
    (folder / f"{checkpoint.stem}.json").write_text(json.dumps(results))


if __name__ == "__main__":
    for path in sys.argv[2:]:
        record(Path(path), Path(sys.argv[1]))
