"""What every encoder offers."""

from collections.abc import Sequence

from torch import Tensor, nn

from portavox_models.accelerator.placement import Placement


class Encoder(nn.Module):
    dim: int  # of each output frame
    frame_seconds: float
    placement = Placement()

    def frames(self, samples: int) -> int:
        """How many frames a clip of this length gives: 0 if it is too short for one."""
        raise NotImplementedError

    def forward(self, audio: Tensor, samples: Sequence[int]) -> Tensor:
        """[batch, samples] in FP32, padded with zeros -> [batch, frames(audio.shape[1]), dim].

        Every clip is long enough for one frame. Frames past a clip's end are finite and mean nothing.
        Lengths stay on the host, so that nothing here waits for the device.
        """
        raise NotImplementedError
