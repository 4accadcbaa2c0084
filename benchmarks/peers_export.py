"""Export a Parakeet checkpoint for onnx-asr, in INT8. peers.py runs this in NeMo's environment.

Usage: peers_export.py MODEL.nemo FOLDER      (needs about 10 GB of memory)
"""

import json
import sys
import tempfile
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path


def export(checkpoint, scratch, folder):
    from nemo.collections.asr.models import ASRModel

    model = ASRModel.restore_from(checkpoint, map_location="cpu").eval()
    model.export(str(scratch / "model.onnx"))
    pieces = [*model.tokenizer.vocab, "<blk>"]
    (folder / "vocab.txt").write_text("".join(f"{piece} {index}\n" for index, piece in enumerate(pieces)))
    return {"features_size": model.cfg.preprocessor.features, "subsampling_factor": 8}


def quantize(scratch, folder):
    """The products and the LSTM. Convolutions are left in FP32."""
    from onnxruntime.quantization import QuantType, quantize_dynamic

    for part in ("encoder", "decoder_joint"):
        source, target = scratch / f"{part}-model.onnx", folder / f"{part}-model.int8.onnx"
        quantize_dynamic(source, target, op_types_to_quantize=["MatMul", "LSTM"], weight_type=QuantType.QInt8)


def main():
    folder = Path(sys.argv[2])
    folder.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=folder) as scratch:
        with ProcessPoolExecutor(1) as process:  # which gives its memory back before the next step
            config = process.submit(export, sys.argv[1], Path(scratch), folder).result()
        quantize(Path(scratch), folder)
    (folder / "config.json").write_text(json.dumps(config))  # last, since it marks the export as complete


if __name__ == "__main__":
    main()
