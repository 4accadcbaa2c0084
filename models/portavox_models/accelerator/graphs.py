"""Replay a decoding step as one graph launch, where it would be hundreds of kernel launches."""

from collections.abc import Callable, Sequence

import torch
from torch import Tensor

from portavox_models.accelerator.faults import describe, is_out_of_memory
from portavox_models.accelerator.report import DeviceReport, Fallback

Step = Callable[[], None]


def capture(step: Step, state: Sequence[Tensor], report: DeviceReport) -> Step:
    """A function that does what `step` does: a graph's replay if that proves equal, else `step` itself.

    `state` lists every tensor that `step` writes in place. It should hold real work, since the proof runs
    on it, and it is left as it was. The caller keeps `step`, and so all that it reads, alive.
    """
    if not report.graphs or any(fallback.operation == "graph" for fallback in report.fallbacks):
        return step
    before = [tensor.clone() for tensor in state]
    expected = _outcome(step, state, before)
    try:
        replay = _record(step)
        if all(map(_same, _outcome(replay, state, before), expected)):
            return replay
        reason = "The captured decoding step did not reproduce the eager result."
    except RuntimeError as error:
        if is_out_of_memory(error):
            raise
        reason = f"Capturing the decoding step raised {describe(error)}."
    finally:
        _restore(state, before)  # raises in turn if the device has died
    report.fall_back(Fallback("graph", "eager decoding", reason))
    return step


def _record(step: Step) -> Step:
    graph, stream = torch.cuda.CUDAGraph(), torch.cuda.Stream()
    stream.wait_stream(torch.cuda.current_stream())
    # The outer context restores the stream, which torch.cuda.graph does not after a failed capture.
    with torch.cuda.stream(stream):
        step()  # BLAS libraries set up a workspace for each stream, which they may not do while captured
        with torch.cuda.graph(graph, stream=stream, capture_error_mode="thread_local"):
            step()
    return graph.replay


def _outcome(step: Step, state: Sequence[Tensor], before: Sequence[Tensor]) -> list[Tensor]:
    """The state after two runs. The second exposes a replay that does not read what the first wrote."""
    _restore(state, before)
    step()
    step()
    after = [tensor.clone() for tensor in state]
    _restore(state, before)
    return after


def _restore(state: Sequence[Tensor], values: Sequence[Tensor]) -> None:
    for tensor, value in zip(state, values, strict=True):
        tensor.copy_(value)


def _same(found: Tensor, expected: Tensor) -> bool:
    if found.is_floating_point():
        return torch.allclose(found, expected, rtol=1e-4, atol=1e-5, equal_nan=True)
    return torch.equal(found, expected)
