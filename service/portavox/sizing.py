"""How much work suits a device. These stand in for the settings of the same names that nobody gave."""

import os
from dataclasses import dataclass
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from portavox_models.accelerator.report import DeviceReport

_GIB = 2**30
_CORES = max(4, os.cpu_count() or 1)


@dataclass(frozen=True)
class Sizing:
    max_batch_size: int
    max_batch_seconds: float
    max_queue_seconds: float
    max_requests: int
    max_decodes: int
    start_seconds: float  # no setting: the audio that takes about as long as starting another batch


CPU = Sizing(32, 120, 1_800, 256, 4, 2)
# By the least memory, which cards report a little under their label. The budgets are products of the shape
# buckets. Requests and queue hold a batch in each stage and more to choose from.
_GPUS = {
    30 * _GIB: Sizing(256, 1_536, 12_288, 1_024, min(16, _CORES), 64),
    14 * _GIB: Sizing(128, 512, 4_096, 512, min(8, _CORES), 24),
    7 * _GIB: Sizing(64, 256, 2_048, 256, 4, 12),
}


def sizing_for(device: "DeviceReport") -> Sizing:
    if device.backend in ("cpu", "mps"):  # their memory is the host's, and says nothing of their speed
        return CPU
    return next((sizing for least, sizing in _GPUS.items() if device.memory_bytes >= least), CPU)
