"""Faults for the simulated GPU. Each takes an operation's name, arguments and result."""

import torch


def missing(operation):
    def fault(name, args, result):
        if name == operation and args[0].dtype == torch.bfloat16:
            raise torch.AcceleratorError("HIP error: invalid device function")
        return result

    return fault


def noisy(operation, snr_db, when=lambda args: True, dtypes=(torch.bfloat16,)):
    def fault(name, args, result):
        if name != operation or result.dtype not in dtypes or not when(args):
            return result
        noise = torch.randn(result.shape, generator=torch.Generator().manual_seed(0))
        return result.copy_(result + noise * result.float().square().mean().sqrt() * 10 ** (-snr_db / 20))

    return fault


def between_kernels():
    """Corrupt the subsampling's masks. No check of one operation covers them, only that of the encoder."""
    return noisy("where", -20, lambda args: args[0].shape[2:] == (1, 1))


def not_finite(operation):
    return noisy(operation, float("nan"))


def out_of_memory(above_rows):
    def fault(name, args, result):
        if name.endswith("convolution") and len(result) > above_rows:
            raise torch.OutOfMemoryError("HIP out of memory. Tried to allocate 2.00 GiB.")
        return result

    return fault


def dead(at=None):
    """Make every operation fail, from the first one named `at` onwards."""

    def fault(name, args, result):
        nonlocal at
        if at not in (None, name):
            return result
        at = None
        raise torch.AcceleratorError("HIP error: an illegal memory access was encountered")

    return fault
