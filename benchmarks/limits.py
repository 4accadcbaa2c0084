"""Times Parakeet in INT8 on the CPU beside two limits that the processor sets.

One limit is a single read of the packed weights from memory. The other is the clip's INT8 products alone, at
the best rate that a large product reaches. Both run on the model's threads, alternately with the clips.
"""

import os
import statistics
import time
from collections import Counter
from contextlib import closing
from pathlib import Path
from unittest import mock

import torch
from common import RATE, commands, describe, read_clips, serve
from torch.nn.modules.module import register_module_forward_hook

from portavox_models import Recognizer
from portavox_models.accelerator import huge_pages
from portavox_models.accelerator.native import Library
from portavox_models.kernels.cpu.native_kernels import NativeInt8Linear
from portavox_models.kernels.fusion import unfused
from portavox_models.kernels.linear import Linear
from portavox_models.kernels.registry import optimise
from portavox_models.tasks import Transcribe
from support.traffic import connect, multipart, post, wav

PEAK_SHAPE = 384, 1024, 4096  # the rows, inputs and outputs of the product that gives the best rate
LIMIT_RUNS = 5  # in each round


def seconds_for(function, *arguments):
    began = time.perf_counter()
    function(*arguments)
    return time.perf_counter() - began


def load(model, threads):
    os.environ["OMP_NUM_THREADS"] = str(threads)  # for the server
    torch.set_num_threads(threads)
    return Recognizer.load(model, device="cpu", precision="int8").runner


def waveforms_of(manifest, count, seconds):
    """Return the clips whose lengths are nearest to `seconds`."""
    clips = sorted(read_clips(manifest), key=lambda clip: abs(clip.seconds - seconds))
    return [clip.audio for clip in clips[:count]]


def int8_operations(runner, waveforms):
    """Return the mean number of multiplications and additions in a clip's INT8 products."""
    counts = []

    def count(kernel, _, out):
        if isinstance(kernel, NativeInt8Linear):
            counts.append(2 * kernel.fan_in * out.numel())

    runner.run(
        [Transcribe(max(waveforms, key=len))]
    )  # so that work that only a first run does is not counted
    with unfused(runner.model), register_module_forward_hook(count):
        for waveform in waveforms:
            runner.run([Transcribe(waveform)])
    return sum(counts) / len(waveforms)


def clip(
    manifest: Path,
    seconds: float = 2,
    model: str = "parakeet",
    clips: int = 8,
    rounds: int = 5,
    threads: int = 2,
):
    """Time one clip of about `seconds` at a time, in process and over HTTP.

    A round gives the clips' mean time. The best round counts, as the best run does for the limits.
    """
    runner, waveforms = load(model, threads), waveforms_of(manifest, clips, seconds)
    layers = [  # the projections of distances are left out, since a request reads only their cached results
        module
        for name, module in runner.model.named_modules()
        if isinstance(module, NativeInt8Linear) and not name.endswith(".distance")
    ]
    weights = huge_pages.empty([sum(layer.panels.panels.numel() for layer in layers)], torch.float32).fill_(1)
    operations = int8_operations(runner, waveforms)
    rows, inputs, outputs = PEAK_SHAPE
    product, x = optimise(Linear(torch.randn(outputs, inputs)), runner.placement), torch.randn(rows, inputs)
    bodies = [multipart(wav(waveform), ()) for waveform in waveforms]
    reads, products, direct, served = [], [], [], []
    with serve(model, "int8", "--device", "cpu") as server, closing(connect(server.url)) as connection:
        describe(server)

        def send(body):
            status, reply = post(connection, body)
            assert status == 200, reply

        for _ in range(rounds):
            reads += [seconds_for(weights.sum) for _ in range(LIMIT_RUNS)]
            products += [seconds_for(product, x) for _ in range(LIMIT_RUNS)]
            direct.append(statistics.mean(seconds_for(runner.run, [Transcribe(each)]) for each in waveforms))
            served.append(statistics.mean(seconds_for(send, body) for body in bodies))

    read, rate = min(reads), 2 * rows * inputs * outputs / min(products)
    size = weights.nbytes
    print(f"Reading {size / 1e6:.0f} MB of weights: {read * 1e3:.1f} ms, at {size / read / 1e9:.0f} GB/s")
    print(f"The products alone: {operations / rate * 1e3:.1f} ms, at {rate / 1e9:.0f} GOP/s")
    limit, audio_seconds = max(read, operations / rate), statistics.mean(map(len, waveforms)) / RATE
    for name, taken in ("in process", min(direct)), ("over HTTP", min(served)):
        speed = f"{taken * 1e3:.1f} ms, RTFx {audio_seconds / taken:.0f}"
        print(f"{audio_seconds:.1f} s {name}: {speed}, {taken / limit:.2f} times the limit")


def calls(
    manifest: Path,
    seconds: float = 2,
    batch: int = 1,
    model: str = "parakeet",
    clips: int = 16,
    threads: int = 2,
):
    """Print the share of the time that each native function takes, in process."""
    runner, waveforms = load(model, threads), waveforms_of(manifest, clips, seconds)
    batches = [[Transcribe(each) for each in waveforms[n : n + batch]] for n in range(0, clips, batch)]
    call, taken = Library.__call__, Counter()

    def timed_call(library, function, *arguments):
        taken[function] += seconds_for(call, library, function, *arguments)

    runner.run(batches[0])
    with mock.patch.object(Library, "__call__", timed_call):
        total = sum(seconds_for(runner.run, tasks) for tasks in batches)
    taken["Python and PyTorch"] = total - taken.total()
    print(", ".join(f"{name} {share / total:.1%}" for name, share in taken.most_common()))


if __name__ == "__main__":
    commands(clip, calls)
