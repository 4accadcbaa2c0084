"""Checks that the device computes correctly.

The checks use the test suite's tiny trained models, which are confident enough that rounding does not change
their texts.
"""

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

from kit.context import Context, Finding, attempt, finding_from
from portavox_models import Recognizer, Transcript
from portavox_models.accelerator import detection, memory, shapes
from portavox_models.losses import multiblank_loss, rnnt_loss, tdt_loss
from portavox_models.nn.encoder import Encoder
from portavox_models.results import SAMPLE_RATE, Waveform
from portavox_models.steps import Steps
from portavox_models.tasks import Transcribe

# How far a score may be from the CPU's: a relative tolerance, and an absolute one in nats.
FP32_TOLERANCE = (1e-3, 1e-3)
HALF_TOLERANCE = (0.05, 0.1)
LOSS_TOLERANCE = 1e-4
REPLAY_TOLERANCE_NATS = 1e-3  # between a token's log-probabilities with and without graphs
HEADROOM_BYTES = 512 << 20  # enough for a few clips, and too little for the oversized batch
OVERSIZED_BATCH_CLIPS = 64
OVERSIZED_CLIP_SECONDS = 30
PACKAGES = ("portavox", "torch", "triton", "numpy", "tokenizers", "onnxruntime", "transformers")


def device(context: Context) -> Iterator[Finding]:
    """Find the device, and choose its 16-bit precision for the later steps."""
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
    """Compare every encoder and head with FP32 on the CPU.

    The models are split into two groups that run in parallel, since Triton takes long to compile.
    """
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
    clips = _clips(context)
    reference_options: dict[str, Any] = options | {"convolution": "direct"}
    reference = Recognizer.load(path, device="cpu", precision="fp32", **reference_options)
    recognizer = Recognizer.load(path, device=context.device, precision=precision, **options)
    expected, found = reference.transcribe(clips), recognizer.transcribe(clips)
    texts = ["hello little bee", "good green apple"]
    right, scores = (
        np.array([c.loss for c in each.score(clips[0], texts)]) for each in (reference, recognizer)
    )

    problems = fallbacks(recognizer)
    if not all(each.text for each in expected):
        problems.append("The reference gave an empty transcript.")
    if precision == "fp32":
        problems += _differences(found, expected)
    elif path.suffix == ".nemo":  # the transformers fixtures are untrained, so rounding changes their text
        problems += [
            f"{a.text!r} for {b.text!r}." for a, b in zip(found, expected, strict=True) if a.text != b.text
        ]
    if not np.allclose(scores, right, *(FP32_TOLERANCE if precision == "fp32" else HALF_TOLERANCE)):
        problems.append(f"Scores of {scores} for {right}.")
    return finding_from(
        name, problems, asdict(recognizer.report), score_error=float(abs(scores - right).max())
    )


def losses(context: Context) -> Iterator[Finding]:
    """Compare the transducer losses and their gradients with those recorded from NeMo."""
    record = json.loads((context.data / "nemo/losses.json").read_text())
    tensors = load_file(context.data / "nemo/losses.safetensors")
    torch_device = detection.choose(context.device).device.torch_device
    batch = [
        torch.tensor(record[key], device=torch_device) for key in ("labels", "frame_lengths", "label_lengths")
    ]
    functions: dict[str, Any] = {"rnnt": rnnt_loss, "tdt": tdt_loss, "multiblank": multiblank_loss}

    def check(name: str, case: dict[str, Any]) -> Finding:
        keys = ("blank", "durations", "sigma", "clamp", "fastemit_lambda")
        options = {key: case[key] for key in keys if case.get(key)}
        logits = tensors[case["logits"]].to(torch_device, copy=True).requires_grad_()
        costs = functions[case["logits"].removeprefix("logits.")](logits, *batch, reduction="none", **options)
        found = {"costs": costs.detach(), "grads": torch.autograd.grad(costs.sum(), logits)[0]}
        errors = [
            (tensor.cpu() - tensors[f"{name}.{source}.{part}"]).abs().max()
            for part, tensor in found.items()
            for source in case["costs"]
        ]
        error = float(torch.stack(errors).max())
        return finding_from(name, [] if error <= LOSS_TOLERANCE else ["It differs from NeMo's."], error=error)

    for name, case in record["cases"].items():
        yield attempt(check, name, case)


def graphs(context: Context) -> Iterator[Finding]:
    """Compare decoding by graph replay with eager decoding, with and without keywords."""
    for name in ("fastconformer_tdt", "conformer_multiblank", "jasper"):
        yield attempt(_graphs, name, context)


def _graphs(name: str, context: Context) -> Finding:
    """Repeat batch shapes with different audio, which exposes a replay that reads stale or shared memory."""
    path, clips = context.data / f"nemo/{name}.nemo", _clips(context)
    replayed, eager = (
        Recognizer.load(path, device=context.device, precision="fp32", graphs=use) for use in (True, False)
    )
    problems = []
    for keywords in (None, eager.compile_keywords(["kettle"])):
        for batch in (clips[:3], clips[:1], clips, clips[2::-1], clips[1:2]):
            tasks = [Transcribe(clip, keywords) for clip in batch]
            found, expected = (
                [result.transcript for result in each.runner.run(tasks)] for each in (replayed, eager)
            )
            problems += _differences(found, expected, REPLAY_TOLERANCE_NATS)
    problems += fallbacks(replayed)
    if not replayed.report.graphs and not problems:
        return Finding(name, "skipped", f"{context.device} has no graphs.")
    return finding_from(name, problems)


def canary(context: Context) -> Iterator[Finding]:
    """Check that the canary passes a healthy model, and catches one whose frames are then corrupted."""
    for name in ("fastconformer_tdt", "jasper"):
        yield attempt(_canary, name, context)


def _canary(name: str, context: Context) -> Finding:
    path = context.data / f"nemo/{name}.nemo"
    recognizer = Recognizer.load(path, device=context.device, precision=context.half)
    canary = recognizer.canary
    limits = shapes.batch_limits(recognizer.report)
    canary.start(*limits)
    problems = fallbacks(recognizer)
    if not canary.checks:
        problems.append("The canary did not run.")
    if problems:
        return finding_from(name, problems)
    healthy_checks = canary.checks

    batch_encoder = recognizer.runner.batch_encoder
    encode = batch_encoder.encode

    def negated(*args: Any) -> Steps[torch.Tensor]:
        return -(yield from encode(*args))

    vars(batch_encoder)["encode"] = negated  # loading the model again cures this
    canary.start(*limits)
    if not canary.mismatches:
        problems.append("The canary missed an injected fault.")
    return finding_from(name, problems, checks=healthy_checks)


def out_of_memory(context: Context) -> Iterator[Finding]:
    """Check that a batch that does not fit in memory loses no clip, and leaves the device working."""
    recognizer = Recognizer.load(
        context.data / "nemo/fastconformer_tdt.nemo", device=context.device, precision="fp32"
    )
    torch_device = detection.choose(context.device).device.torch_device
    can_cap_memory = torch_device.type == "cuda"
    count, seconds = (OVERSIZED_BATCH_CLIPS, OVERSIZED_CLIP_SECONDS) if can_cap_memory else (8, 4)
    tasks = [Transcribe(np.resize(clip, seconds * SAMPLE_RATE)) for clip in _clips(context)]
    alone = [recognizer.runner.run([task])[0].transcript for task in tasks]
    oversized, expected = (tasks * count)[:count], (alone * count)[:count]

    with _capped_memory(torch_device) if can_cap_memory else _failing_above(clips=2):
        found = [result.transcript for result in recognizer.runner.run(oversized)]
    problems = _differences(found, expected)
    if recognizer.runner.max_batch_seconds >= count * seconds:
        problems.append("Memory never ran out.")
    problems += _differences([result.transcript for result in recognizer.runner.run(tasks)], alone)
    name = "capped allocator" if can_cap_memory else "injected error"
    yield finding_from(
        name, problems + fallbacks(recognizer), batch_seconds=recognizer.runner.max_batch_seconds
    )


@contextmanager
def _capped_memory(torch_device: torch.device) -> Iterator[None]:
    """Cap PyTorch's allocator at HEADROOM_BYTES above what is in use."""
    memory.release(torch_device)
    total = torch.cuda.mem_get_info(torch_device)[1]
    torch.cuda.set_per_process_memory_fraction(
        (memory.in_use(torch_device) + HEADROOM_BYTES) / total, torch_device
    )
    try:
        yield
    finally:
        torch.cuda.set_per_process_memory_fraction(1.0, torch_device)


@contextmanager
def _failing_above(clips: int) -> Iterator[None]:
    """Make the encoder run out of memory above this many clips, on a device whose allocator has no cap."""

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
    found: Sequence[Transcript], expected: Sequence[Transcript], tolerance_nats: float = np.inf
) -> list[str]:
    """Describe the first difference in text, token, time or log-probability, or return an empty list."""
    for ours, right in zip(found, expected, strict=True):
        if ours.text != right.text:
            return [f"{ours.text!r:.80} for {right.text!r:.80}."]
        for a, b in zip(ours.tokens, right.tokens, strict=True):
            if (a.id, a.start, a.end) != (b.id, b.start, b.end) or not abs(
                a.logprob - b.logprob
            ) <= tolerance_nats:
                return [f"{a} for {b}."]
    return []
