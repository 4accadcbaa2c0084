"""Chooses the default limits on batches, the queue and requests for a device."""

import os
from dataclasses import dataclass

from portavox_models.accelerator.report import DeviceReport
from portavox_models.accelerator.shapes import SMALLEST_LIMITS, batch_limits

MAX_DECODES = max(4, os.cpu_count() or 1)


@dataclass(frozen=True)
class Sizing:
    """A device's defaults for the settings of the same names, which apply where the user gave none."""

    max_batch_size: int
    max_batch_seconds: float
    max_queue_seconds: float
    max_requests: int
    max_decodes: int
    batch_overhead_seconds: float  # not a setting: starting a batch takes about as long as this much audio


CPU = Sizing(
    *SMALLEST_LIMITS, max_queue_seconds=1_800, max_requests=256, max_decodes=4, batch_overhead_seconds=2
)


def sizing_for(device: DeviceReport) -> Sizing:
    """Return the defaults for a device. A GPU with little memory gets those of a CPU."""
    size, seconds = batch_limits(device)
    if (size, seconds) == SMALLEST_LIMITS:
        return CPU
    return Sizing(
        max_batch_size=size,
        max_batch_seconds=seconds,
        # Enough for one batch being prepared, one computed and one finished, and more clips to choose from.
        max_queue_seconds=8 * seconds,
        max_requests=4 * size,
        max_decodes=min(size // 16, MAX_DECODES),
        batch_overhead_seconds=seconds / 24,
    )
