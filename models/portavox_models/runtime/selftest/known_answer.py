"""The encoder's right output for a clip. The self-test records it, and the canary compares with it."""

import base64
from typing import Any, NamedTuple

import numpy as np

from portavox_models.results import Frames


class KnownAnswer(NamedTuple):
    """The frames that FP32 on the CPU gives for the start of the sample."""

    samples: int  # how much of the sample was encoded
    frames: Frames
    snr_db: float  # of the device's median frame in the self-test, where it passed

    def to_json(self) -> dict[str, Any]:
        data = base64.b64encode(self.frames.tobytes()).decode()
        return {"samples": self.samples, "shape": self.frames.shape, "data": data, "snr_db": self.snr_db}

    @classmethod
    def from_json(cls, saved: dict[str, Any]) -> "KnownAnswer":
        frames = np.frombuffer(base64.b64decode(saved["data"]), np.float32).reshape(saved["shape"])
        return cls(saved["samples"], frames.copy(), saved["snr_db"])
