"""Gives graphs a capture stream that no other model's graphs use.

PyTorch deals streams from a small pool, and destroying a graph frees the cuBLAS workspace of its stream.
A graph that shared a stream with an unloaded model would go on to compute in freed memory.
"""

import gc
import threading
from typing import Any
from weakref import WeakKeyDictionary

import torch

POOL_STREAMS = 32  # after this many, `torch.cuda.Stream()` returns the same streams again

_stream_of_graph: WeakKeyDictionary[Any, Any] = WeakKeyDictionary()
_lock = threading.Lock()


def reserve(graph: Any, stream: Any = None) -> Any:
    """Reserve a stream for as long as `graph` lives, and return it. Return None if all are reserved.

    Pass the `stream` of an earlier graph to share it, and then destroy those graphs together.
    """
    with _lock:
        if stream is None:
            stream = _find_free()
        if stream is None:
            gc.collect()  # a model that was dropped without being unloaded may still hold its graphs
            stream = _find_free()
        if stream is not None:
            _stream_of_graph[graph] = stream
        return stream


def _find_free() -> Any:
    reserved = set(_stream_of_graph.values())
    candidates = (torch.cuda.Stream() for _ in range(POOL_STREAMS))
    return next((stream for stream in candidates if stream not in reserved), None)
