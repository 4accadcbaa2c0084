"""Captures an encoder pass or several decoding steps as a CUDA or HIP graph, which replays in one launch."""

import contextlib
import gc
import math
from collections.abc import Callable, Hashable, Iterator, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from portavox_models.accelerator import streams
from portavox_models.accelerator.faults import describe, is_out_of_memory
from portavox_models.accelerator.report import DeviceReport, Fallback
from portavox_models.accelerator.shapes import bucket
from portavox_models.accelerator.transfer import CAPTURE_LOCK, LOAD_LOCK

Step = Callable[[], object]

# A graph is valid if its relative error against the eager result is at most MAX_RELATIVE_ERROR. Some kernels
# are nondeterministic, so it may also be up to MAX_EAGER_NOISE_RATIO times the error between two eager runs.
MAX_RELATIVE_ERROR = 1e-4
MAX_EAGER_NOISE_RATIO = 3


class GraphKind(NamedTuple):
    """A kind of work that is captured. If one kind falls back to eager mode, the other keeps its graphs."""

    operation: str
    name: str
    validation_runs: int  # in a row; a second run exposes a replay that ignores the first one's output


ENCODING, DECODING = GraphKind("encoder_graph", "encoding", 1), GraphKind("graph", "decoding", 2)


class Graphs:
    """Holds the graphs of one model, and the memory that they read and write.

    All draw their temporary tensors from one pool, so together they need no more than the largest. That is
    safe in any order because nothing in the pool outlives a replay: steps write their results to buffers.
    """

    def __init__(self, device: torch.device, report: DeviceReport):
        self.device, self.report = device, report
        self.cache: dict[Hashable, Any] = {}  # callers keep captured steps here, so that `clear` frees them
        self._buffers: dict[str, Tensor] = {}
        self._graphs: list[Any] = []  # includes unused ones: a pool whose last graph is freed is unusable
        self._pool_and_stream: tuple[Any, Any] | None = None
        self._is_paused = False

    def allows(self, work: GraphKind) -> bool:
        """Return whether this kind of work may be captured now."""
        failed = any(fallback.operation == work.operation for fallback in self.report.fallbacks)
        return self.report.graphs and not failed and not self._is_paused

    @contextlib.contextmanager
    def paused(self) -> Iterator[None]:
        """Run eagerly inside the block, with an empty cache that is discarded afterwards."""
        before = self.cache, self._is_paused
        self.cache, self._is_paused = {}, True
        try:
            yield
        finally:
            self.cache, self._is_paused = before

    def clear(self) -> bool:
        """Free every graph and its memory. Return whether there were any."""
        had_graphs = bool(self._graphs)
        self.cache, self._buffers, self._graphs, self._pool_and_stream = {}, {}, [], None
        return had_graphs

    def buffer(self, name: str, shape: Sequence[int], dtype: torch.dtype) -> Tensor:
        """Return a static buffer. All shapes under one name share memory, so fill it before each use."""
        size = math.prod(shape)
        if name not in self._buffers or len(self._buffers[name]) < size:
            self._buffers[name] = torch.zeros(bucket(size), dtype=dtype, device=self.device)
        return self._buffers[name][:size].view(*shape)

    def capture(self, work: GraphKind, step: Step, state: Sequence[Tensor]) -> Step:
        """Capture `step` and return its replay, or `step` itself if the graph fails validation.

        `state` lists every tensor that `step` writes in place. It should hold real data, since validation
        runs on it, and it is restored afterwards. The caller keeps `step`, and so all that it reads, alive.
        """
        captured = self._capture_unless_loading(work, step, state)
        if captured is not None:
            return captured

        def run_eagerly_until_captured() -> None:
            nonlocal captured
            captured = captured or self._capture_unless_loading(work, step, state)
            (captured or step)()

        return run_eagerly_until_captured

    def turn_off(self, reason: str) -> list[Fallback]:
        """Free every graph, and run eagerly from now on. Return the fallbacks that this adds."""
        self.clear()
        return [self._fall_back(work, reason) for work in (ENCODING, DECODING) if self.allows(work)]

    def _capture_unless_loading(self, work: GraphKind, step: Step, state: Sequence[Tensor]) -> Step | None:
        """Return None while another thread loads a model, since waiting for it would stall the device."""
        if not self.allows(work):
            return step
        if not LOAD_LOCK.acquire(blocking=False):
            return None
        try:
            return self._capture_and_validate(work, step, state)
        finally:
            LOAD_LOCK.release()

    def _capture_and_validate(self, work: GraphKind, step: Step, state: Sequence[Tensor]) -> Step:
        graph = torch.cuda.CUDAGraph()
        pool, stream = self._pool_and_stream or (torch.cuda.graph_pool_handle(), None)
        stream = streams.reserve(graph, stream)
        if stream is None:
            self._fall_back(work, "Other models' graphs hold every stream.")
            return step
        before = [tensor.clone() for tensor in state]

        def outcome(run: Step) -> list[Tensor]:
            for _ in range(work.validation_runs):
                run()
            after = [tensor.clone() for tensor in state]
            _restore(state, before)
            return after

        with _warming_up(stream):
            expected = outcome(step)
        self._graphs.append(graph)
        self._pool_and_stream = None  # a capture that fails may leave both unusable
        try:
            _capture(step, graph, pool, stream)
            self._pool_and_stream = pool, stream
            _restore(state, before)  # undo any work that ran instead of being captured
            replay_error = _relative_error(outcome(graph.replay), expected)
            if replay_error <= MAX_RELATIVE_ERROR:
                return graph.replay
            eager_noise = _relative_error(outcome(step), expected)
            if replay_error <= MAX_EAGER_NOISE_RATIO * eager_noise:
                return graph.replay
            reason = f"The captured {work.name} step did not reproduce the eager result."
        except RuntimeError as error:
            if is_out_of_memory(error):
                raise
            reason = f"Capturing the {work.name} step raised {describe(error)}."
        _restore(state, before)  # this raises too if the device is lost
        self._fall_back(work, reason)
        return step

    def _fall_back(self, work: GraphKind, reason: str) -> Fallback:
        fallback = Fallback(work.operation, f"eager {work.name}", reason)
        self.report.fall_back(fallback)
        return fallback


def record(step: Step) -> Step:
    """Capture `step` for timing, with a memory pool of its own and no validation. Return its replay."""
    graph = torch.cuda.CUDAGraph()
    stream = streams.reserve(graph)
    if stream is None:
        return step
    with _warming_up(stream):
        step()
    _capture(step, graph, torch.cuda.graph_pool_handle(), stream)
    return graph.replay


@contextlib.contextmanager
def _warming_up(stream: Any) -> Iterator[None]:
    """Run on the capture stream beforehand, since libraries may not plan or allocate during a capture."""
    stream.wait_stream(torch.cuda.current_stream())
    try:
        with torch.cuda.stream(stream):
            yield
    finally:
        torch.cuda.current_stream().wait_stream(stream)


def _capture(step: Step, graph: Any, pool: Any, stream: Any) -> None:
    # The outer context restores the stream, which torch.cuda.graph does not after a failure.
    capturing = torch.cuda.graph(graph, pool=pool, stream=stream, capture_error_mode="thread_local")
    try:
        with LOAD_LOCK, CAPTURE_LOCK, _gc_disabled(), torch.cuda.stream(stream), capturing:
            step()
    except RuntimeError:
        # After a failed capture, PyTorch 2.11's allocator stays in capture mode, frees nothing and may abort.
        # If the capture did end properly, this call raises, which is harmless.
        with contextlib.suppress(AttributeError, RuntimeError):
            torch._C._cuda_endAllocateToPool(torch.cuda.current_device(), pool)
        raise


@contextlib.contextmanager
def _gc_disabled() -> Iterator[None]:
    """Pause garbage collection, because destroying an unloaded model's graph would invalidate a capture."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


def _restore(state: Sequence[Tensor], values: Sequence[Tensor]) -> None:
    for tensor, value in zip(state, values, strict=True):
        tensor.copy_(value)


def _relative_error(found: Sequence[Tensor], expected: Sequence[Tensor]) -> float:
    """Return the worst relative error. NaN and infinity count as 0, since very loud audio can cause them."""
    errors = []
    for pair in zip(found, expected, strict=True):
        ours, theirs = (tensor.float().nan_to_num(0, 0, 0) for tensor in pair)
        errors.append((ours - theirs).norm() / theirs.norm().clamp(min=1e-20))
    return float(torch.stack(errors).max())
