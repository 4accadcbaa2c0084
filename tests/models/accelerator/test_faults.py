import pytest
import torch

from portavox_models.accelerator import faults


@pytest.mark.parametrize(
    ("error", "out_of_memory", "lost"),
    [
        (torch.OutOfMemoryError("HIP out of memory. Tried to allocate 2.00 GiB"), True, False),
        (torch.AcceleratorError("CUDA error: out of memory"), True, False),
        (RuntimeError("CUDA error: CUBLAS_STATUS_ALLOC_FAILED when calling cublasCreate"), True, False),
        (RuntimeError("MPS backend out of memory (MPS allocated: 8.00 GB)"), True, False),
        (RuntimeError("UR error: 39 (UR_RESULT_ERROR_OUT_OF_DEVICE_MEMORY)"), True, False),
        (MemoryError(), True, False),
        (torch.AcceleratorError("HIP error: an illegal memory access was encountered"), False, True),
        (RuntimeError("cuDNN error: CUDNN_STATUS_EXECUTION_FAILED"), False, True),
        (RuntimeError("UR error: 20 (UR_RESULT_ERROR_DEVICE_LOST)"), False, True),
        (RuntimeError("mat1 and mat2 shapes cannot be multiplied"), False, False),
        (ValueError("the text 'out of memory' cannot be spelled"), False, False),
    ],
)
def test_errors_are_told_apart(error, out_of_memory, lost):
    assert (faults.is_out_of_memory(error), faults.is_device_lost(error)) == (out_of_memory, lost)


def test_cpu_allocator_refusing():
    with pytest.raises(RuntimeError) as refusal:
        torch.empty(1 << 55)
    assert faults.is_out_of_memory(refusal.value)
