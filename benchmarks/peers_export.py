"""Export a Parakeet checkpoint for onnx-asr, in INT8. peers.py runs this in NeMo's environment.

Usage: peers_export.py MODEL.nemo FOLDER
"""

import json
import sys
import tempfile
from pathlib import Path

from nemo.collections.asr.models import ASRModel
from onnxruntime.quantization import QuantType, quantize_dynamic


def main():
    model, folder = ASRModel.restore_from(sys.argv[1], map_location="cpu").eval(), Path(sys.argv[2])
    folder.mkdir(parents=True, exist_ok=True)
    pieces = [*model.tokenizer.vocab, "<blk>"]
    (folder / "vocab.txt").write_text("".join(f"{piece} {index}\n" for index, piece in enumerate(pieces)))
    config = {"features_size": model.cfg.preprocessor.features, "subsampling_factor": 8}
    with tempfile.TemporaryDirectory(dir=folder) as scratch:
        model.export(str(Path(scratch, "model.onnx")))
        del model
        for part in ("encoder", "decoder_joint"):
            # Convolutions are left in FP32, where ONNX Runtime runs them faster than in INT8.
            quantize_dynamic(
                Path(scratch, f"{part}-model.onnx"),
                folder / f"{part}-model.int8.onnx",
                op_types_to_quantize=["MatMul", "LSTM"],
                weight_type=QuantType.QInt8,
            )
    (folder / "config.json").write_text(json.dumps(config))  # last, since it marks the export as complete


if __name__ == "__main__":
    main()
