"""Time one contestant from waveform to text. peers.py runs this, each time in a new process.

Usage: peers_contestant.py {Portavox,NeMo,onnx-asr,transformers} MODEL PRECISION THREADS PLAN
PLAN is JSON: for each batch size, the audio files. The last line printed is JSON with the RTFx of each.
"""

import json
import os
import resource
import sys
import time
from importlib.metadata import version

import soundfile

PASSES = 2
RATE = 16000


def portavox(model, precision, threads):
    from portavox_models import Recognizer

    recognizer = Recognizer.load(model, device="cpu", precision=precision)
    if recognizer.backend.fallbacks:
        sys.exit(f"Portavox fell back: {recognizer.backend.fallbacks}")
    return lambda clips: [transcript.text for transcript in recognizer.transcribe(clips)]


def in_precision(run, precision):
    import torch

    return torch.inference_mode()(torch.autocast("cpu", torch.bfloat16, enabled=precision == "bf16")(run))


def nemo(path, precision, threads):
    """Called below `transcribe`, which spends time on a data loader."""
    import torch
    from nemo.collections.asr.models import ASRModel

    model = ASRModel.restore_from(path, map_location="cpu").eval()
    for name, part in model.named_children():
        if precision == "bf16" and name != "preprocessor":
            part.bfloat16()  # or autocast would convert the weights on every call

    def run(clips):
        audio = torch.nn.utils.rnn.pad_sequence([torch.from_numpy(clip) for clip in clips], batch_first=True)
        out = model(input_signal=audio, input_signal_length=torch.tensor([len(clip) for clip in clips]))
        if hasattr(model, "joint"):
            return [each.text for each in model.decoding.rnnt_decoder_predictions_tensor(*out)]
        return [each.text for each in model.decoding.ctc_decoder_predictions_tensor(out[0].float(), out[1])]

    return in_precision(run, precision)


def onnx_asr(folder, precision, threads):
    import onnx_asr
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    # Each of its three sessions has a thread pool, and one that spins would starve the next.
    options.add_session_config_entry("session.force_spinning_stop", "1")
    model = onnx_asr.load_model(
        "nemo-conformer-tdt",
        folder,
        quantization=precision,
        sess_options=options,
        providers=["CPUExecutionProvider"],
    )
    return model.recognize


def transformers(name, precision, threads):
    """One clip at a time: padding changes this model's text, and only slows a CPU down."""
    from transformers import AutoModelForCTC, AutoProcessor

    model, processor = AutoModelForCTC.from_pretrained(name).eval(), AutoProcessor.from_pretrained(name)
    if precision == "bf16":
        model.bfloat16()

    def run(clips):
        inputs = (processor(clip, sampling_rate=RATE, return_tensors="pt").input_values for clip in clips)
        return [processor.decode(model(each).logits[0].argmax(-1)) for each in inputs]

    return in_precision(run, precision)


CONTESTANTS = {
    "Portavox": (portavox, "portavox"),
    "NeMo": (nemo, "nemo-toolkit"),
    "onnx-asr": (onnx_asr, "onnx-asr"),
    "transformers": (transformers, "transformers"),
}


def seconds_for(run, batch):
    start = time.perf_counter()
    texts = run(batch)
    elapsed = time.perf_counter() - start
    if len(texts) != len(batch) or not any(texts):
        sys.exit(f"No text for a batch of speech: {texts}")
    return elapsed


def rtfx(run, paths, size):
    """Each batch counts with its best time, so the first pass is the warm-up."""
    clips = sorted((soundfile.read(path, dtype="float32")[0] for path in paths), key=len)
    batches = [clips[start : start + size] for start in range(0, len(clips), size)]
    passes = [[seconds_for(run, batch) for batch in batches] for _ in range(PASSES)]
    return sum(map(len, clips)) / RATE / sum(map(min, zip(*passes, strict=True)))


def main():
    name, model, precision, threads, plan = sys.argv[1:]
    os.environ["OMP_NUM_THREADS"] = os.environ["MKL_NUM_THREADS"] = threads
    load, package = CONTESTANTS[name]
    run = load(model, precision, int(threads))
    speeds = {size: round(rtfx(run, paths, int(size)), 2) for size, paths in json.loads(plan).items()}
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)
    print(json.dumps({"rtfx": speeds, "peak_gb": round(peak / 1e9, 2), "version": version(package)}))


if __name__ == "__main__":
    main()
