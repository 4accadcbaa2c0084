"""Before PyTorch 2.13, a capture that fails must be ended in the allocator by hand."""

from unittest.mock import MagicMock

import pytest
import torch

from portavox_models.accelerator import graphs


@pytest.mark.parametrize("answer", [None, RuntimeError("not currently recording to mempool_id")])
def test_the_allocator_leaves_the_capture_and_the_first_error_stands(monkeypatch, answer):
    cuda, end = MagicMock(), MagicMock(side_effect=answer)
    cuda.graph.return_value.__exit__.side_effect = RuntimeError("capture invalidated")
    monkeypatch.setattr(torch, "cuda", cuda)
    monkeypatch.setattr(torch._C, "_cuda_endAllocateToPool", end, raising=False)
    with pytest.raises(RuntimeError, match="invalidated"):
        graphs.record(lambda: None)
    end.assert_called_once_with(cuda.current_device(), cuda.graph.call_args.kwargs["pool"])
