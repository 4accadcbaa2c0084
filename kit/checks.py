"""Is the device right? These use the test suite's tiny trained models, whose texts are no close calls."""

import json
import platform
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import asdict
from importlib.metadata import distributions
from pathlib import Path
from typing import Any

import numpy as np
import soundfile
import torch
from safetensors.torch import load_file
from torch.nn.modules.module import register_module_forward_pre_hook

from kit.context import Context, Finding, attempt, judged
from portavox_models import Recognizer, Transcript
from portavox_models.accelerator import detection, memory
from portavox_models.losses import multiblank_loss, rnnt_loss, tdt_loss
from portavox_models.nn.encoder import Encoder
from portavox_models.results import SAMPLE_RATE, Waveform
from portavox_models.tasks import (
    Transcribe,
)

# How far a score may be from the CPU's: a share of it, plus nats.
FP32_TOLERANCE, HALF_TOLERANCE = (1e-3, 1e-3), (0.05, 0.1)
LOSS_TOLERANCE = 1e-4
REPLAY_TOLERANCE = 1e-3  # of a token's log-probability
HEADROOM_BYTES = 512 << 20  # enough for a few clips, and too little for CROWD
CROWD, CROWD_SECONDS = 64, 30
PACKAGES = ("portavox", "torch", "triton", "numpy", "tokenizers", "onnxruntime", "transformers")


def device(context: Context) -> Iterator[Finding]:
    choice = detection.choose(context.device)
    found = choice.device
    half = "bf16" if found.native_bf16 or found.backend == "cpu" else "fp16"
    details = found.summary() | {"half": half, "python": platform.python_version()}
    details["packages"] = {name: each.version for name in PACKAGES for each in distributions(name=name)}
    # A warning means that a GPU went unused, and a pass on the CPU would say nothing of it.
    note = " ".join([f"{found.name}, {found.architecture}; {found.runtime}.", *choice.warnings])
    yield Finding(found.label, "failed" if choice.warnings else "passed", note, details=details)


def fallbacks(recognizer: Recognizer) -> list[str]:
    return list(map(str, recognizer.report.fallbacks))


def parity(context: Context, precision: str, group: str) -> Iterator[Finding]:
    """Every encoder and every head, against FP32 on the CPU. Two groups share the wait for Triton."""
    for path in [*sorted(context.data.glob("nemo/*.nemo")), *sorted(context.data.glob("transformers/*/"))]:
        if path.name.startswith("fastconformer") != (group == "fastconformers"):
            continue
        variants: list[dict[str, str]] = [{}]
        if path.stem == "jasper":
            variants = [{"convolution": "direct"}, {"convolution": "spectral"}]
        if path.stem.endswith("hybrid"):
            variants.append({"decoder": "ctc"})
        for options in variants:
            yield attempt(
                _parity, " ".join([path.stem, *options.values()]), context, path, precision, options
            )


def _parity(name: str, context: Context, path: Path, precision: str, options: dict[str, Any]) -> Finding:
    clips, plain = _clips(context), dict[str, Any](options, convolution="direct")
    reference = Recognizer.load(path, device="cpu", precision="fp32", **plain)
    recognizer = Recognizer.load(path, device=context.device, precision=precision, **options)
    expected, found = reference.transcribe(clips), recognizer.transcribe(clips)
    texts = ["hello little bee", "good green apple"]
    right, scored = (
        np.array([c.loss for c in each.score(clips[0], texts)]) for each in (reference, recognizer)
    )

    problems = fallbacks(recognizer)
    if not all(each.text for each in expected):
        problems.append("The reference heard nothing.")
    if precision == "fp32":
        problems += _differences(found, expected)
    elif path.suffix == ".nemo":  # the others have random weights, so rounding changes their text
        problems += [
            f"{a.text!r} for {b.text!r}." for a, b in zip(found, expected, strict=True) if a.text != b.text
        ]
    if not np.allclose(scored, right, *(FP32_TOLERANCE if precision == "fp32" else HALF_TOLERANCE)):
        problems.append(f"Scores of {scored} for {right}.")
    return judged(name, problems, asdict(recognizer.report), score_error=float(abs(scored - right).max()))


def losses(context: Context) -> Iterator[Finding]:
    """Costs and gradients, against those that NeMo recorded."""
    record = json.loads((context.data / "nemo/losses.json").read_text())
    tensors = load_file(context.data / "nemo/losses.safetensors")
    on = detection.choose(context.device).device.torch_device
    batch = [torch.tensor(record[key], device=on) for key in ("labels", "frame_lengths", "label_lengths")]
    functions: dict[str, Any] = {"rnnt": rnnt_loss, "tdt": tdt_loss, "multiblank": multiblank_loss}

    def check(name: str, case: dict[str, Any]) -> Finding:
        keys = ("blank", "durations", "sigma", "clamp", "fastemit_lambda")
        options = {key: case[key] for key in keys if case.get(key)}
        logits = tensors[case["logits"]].to(on, copy=True).requires_grad_()
        costs = functions[case["logits"].removeprefix("logits.")](logits, *batch, reduction="none", **options)
        found = {"costs": costs.detach(), "grads": torch.autograd.grad(costs.sum(), logits)[0]}
        errors = [
            (tensor.cpu() - tensors[f"{name}.{source}.{part}"]).abs().max()
            for part, tensor in found.items()
            for source in case["costs"]
        ]
        error = float(torch.stack(errors).max())
        return judged(name, [] if error <= LOSS_TOLERANCE else ["It differs from NeMo's."], error=error)

    for name, case in record["cases"].items():
        yield attempt(check, name, case)


def graphs(context: Context) -> Iterator[Finding]:
    for name in ("fastconformer_tdt", "conformer_multiblank", "jasper"):
        yield attempt(_graphs, name, context)


def _graphs(name: str, context: Context) -> Finding:
    """Shapes come back with other audio, which exposes a replay that reads stale or shared memory."""
    path, clips = context.data / f"nemo/{name}.nemo", _clips(context)
    replayed, eager = (
        Recognizer.load(path, device=context.device, precision="fp32", graphs=on) for on in (True, False)
    )
    problems = []
    for keywords in (
        None,
        eager.runner.compile_keywords(["kettle"]),
    ):  # in no language: the kit has no wordfreq
        for batch in (clips[:3], clips[:1], clips, clips[2::-1], clips[1:2]):
            jobs = [Transcribe(clip, keywords) for clip in batch]
            found, expected = ([result.transcript for result in each.run(jobs)] for each in (replayed, eager))
            problems += _differences(found, expected, REPLAY_TOLERANCE)
    problems += fallbacks(replayed)
    if not replayed.report.graphs and not problems:
        return Finding(name, "skipped", f"{context.device} has no graphs.")
    return judged(name, problems)


def out_of_memory(context: Context) -> Iterator[Finding]:
    """A batch that does not fit must lose no clip, and leave the device working."""
    recognizer = Recognizer.load(
        context.data / "nemo/fastconformer_tdt.nemo", device=context.device, precision="fp32"
    )
    on = detection.choose(context.device).device.torch_device
    real = on.type == "cuda"
    count, seconds = (CROWD, CROWD_SECONDS) if real else (8, 4)
    jobs = [Transcribe(np.resize(clip, seconds * SAMPLE_RATE)) for clip in _clips(context)]
    alone = [recognizer.run([job])[0].transcript for job in jobs]
    crowd, expected = (jobs * count)[:count], (alone * count)[:count]

    with _capped(on) if real else _refusing(clips=2):
        found = [result.transcript for result in recognizer.run(crowd)]
    problems = _differences(found, expected)
    if recognizer.max_batch_seconds >= count * seconds:
        problems.append("Memory never ran out.")
    problems += _differences([result.transcript for result in recognizer.run(jobs)], alone)
    name = "capped allocator" if real else "injected error"
    yield judged(name, problems + fallbacks(recognizer), batch_seconds=recognizer.max_batch_seconds)


@contextmanager
def _capped(on: torch.device) -> Iterator[None]:
    memory.release(on)
    total = torch.cuda.mem_get_info(on)[1]
    torch.cuda.set_per_process_memory_fraction((memory.in_use(on) + HEADROOM_BYTES) / total, on)
    try:
        yield
    finally:
        torch.cuda.set_per_process_memory_fraction(1.0, on)


@contextmanager
def _refusing(clips: int) -> Iterator[None]:
    """For a device whose allocator has no cap."""

    def refuse(module: object, args: tuple[Any, ...]) -> None:
        if isinstance(module, Encoder) and len(args[0]) > clips:
            raise torch.OutOfMemoryError("injected by the kit")

    with register_module_forward_pre_hook(refuse):
        yield


def _clips(context: Context) -> list[Waveform]:
    return [
        soundfile.read(path, dtype="float32")[0] for path in sorted(context.data.glob("nemo/clips/*.flac"))
    ]


def _differences(
    found: Sequence[Transcript], expected: Sequence[Transcript], nats: float = np.inf
) -> list[str]:
    """The first transcript whose tokens differ, or their times, or their log-probabilities by over `nats`."""
    for ours, right in zip(found, expected, strict=True):
        if ours.text != right.text:
            return [f"{ours.text!r:.80} for {right.text!r:.80}."]
        for a, b in zip(ours.tokens, right.tokens, strict=True):
            if (a.id, a.start, a.end) != (b.id, b.start, b.end) or not abs(a.logprob - b.logprob) <= nats:
                return [f"{a} for {b}."]
    return []
