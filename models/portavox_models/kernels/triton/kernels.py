"""Registers the Triton kernels. Each imports its source at first launch, since Triton may be absent."""

from collections.abc import Callable, Sequence
from typing import Any, ClassVar

from torch import Tensor

from portavox_models.accelerator.faults import is_out_of_memory
from portavox_models.accelerator.placement import Placement
from portavox_models.kernels.attention import NO_GLOBAL_TOKENS, RelativeAttention
from portavox_models.kernels.convolution import GatedConv
from portavox_models.kernels.norm import ResidualNorm
from portavox_models.kernels.registry import (
    OptimisedKernel,
    Reference,
    copy_optional,
    copy_weight,
    implementations,
    implements,
    inference_copy,
)
from portavox_models.kernels.transducer import Advance, BestLabel, LstmCell

MAX_HEAD_SIZE = 128  # larger tiles would not fit in an MI300's 64 KiB of shared memory


class TritonKernel(OptimisedKernel[Reference]):
    """The base class of the Triton kernels. One applies only if it won its trial at start-up.

    If a launch raises, the operation is turned off in the whole model and the reference's code runs instead.
    """

    operation: ClassVar[str]  # its name in reports
    launch: Callable[..., Any]  # takes the reference's arguments, and changes none of them

    @classmethod
    def supports(cls, reference: Reference, placement: Placement) -> bool:
        return placement.triton is not None and placement.triton.is_on(cls.operation)

    def __init__(self, reference: Reference, placement: Placement):
        super().__init__(reference, placement)
        self.fallback = inference_copy(reference, placement)  # `launch` reads its weights too
        self.switch = placement.triton

    def can_launch(self, *args: Any) -> bool:
        """Return whether the Triton source handles these arguments."""
        return True

    def forward(self, *args: Any) -> Any:
        if self.switch is not None and self.switch.is_on(self.operation):
            try:
                if self.can_launch(*args):
                    return self.launch(*args)
            except Exception as error:  # Triton's importer, compiler and launcher share no narrower type
                if is_out_of_memory(error):
                    raise
                self.switch.turn_off(self.operation, error)
        return self.fallback.forward(*args)


def triton_kernels() -> list[type[TritonKernel[Any]]]:
    """Return every registered Triton kernel."""
    return [each for each in implementations() if issubclass(each, TritonKernel)]


@implements(RelativeAttention, backend="triton")
class TritonRelativeAttention(TritonKernel[RelativeAttention]):
    operation = "relative_attention"

    def arrange_distances(self, distances: Tensor) -> Tensor:
        return self.fallback.arrange_distances(distances)

    def can_launch(self, *args: Any) -> bool:
        qkv, distances, mask = args[:3]
        global_tokens = args[3] if len(args) > 3 else NO_GLOBAL_TOKENS
        is_dense = all(tensor is None or tensor.stride(-1) == 1 for tensor in (qkv, distances, mask))
        return is_dense and qkv.shape[-1] <= MAX_HEAD_SIZE and not global_tokens

    def launch(
        self, qkv: Tensor, distances: Tensor, mask: Tensor | None, global_tokens: range = NO_GLOBAL_TOKENS
    ) -> Tensor:
        from portavox_models.kernels.triton.relative_attention import relative_attention

        return relative_attention(self.fallback, qkv, distances, mask)


@implements(GatedConv, backend="triton")
class TritonGatedConv(TritonKernel[GatedConv]):
    operation = "gated_convolution"

    def __init__(self, reference: GatedConv, placement: Placement):
        super().__init__(reference, placement)
        conv = reference.conv1d.conv2d
        self.taps = copy_weight(conv.weight.flatten(1).T.contiguous(), placement.device, self.dtype)
        self.bias = copy_optional(conv.bias, placement.device, self.dtype)

    def can_launch(self, *args: Any) -> bool:
        _, clip_rows, _ = args
        return clip_rows is not None and len(set(clip_rows)) == 1

    def launch(self, x: Tensor, clip_rows: Sequence[int], valid: Tensor | None) -> Tensor:
        from portavox_models.kernels.triton.gated_convolution import gated_convolution

        return gated_convolution(self.fallback, self.taps, self.bias, x, clip_rows[0], valid)


@implements(ResidualNorm, backend="triton")
class TritonResidualNorm(TritonKernel[ResidualNorm]):
    operation = "residual_norm"

    def __init__(self, reference: ResidualNorm, placement: Placement):
        super().__init__(reference, placement)
        # The fallback's own LayerNorm may be any optimised kernel, whose weights cannot be read.
        self.norm = inference_copy(reference.norm, placement)

    def launch(self, x: Tensor, update: Tensor) -> tuple[Tensor, Tensor]:
        from portavox_models.kernels.triton.residual_norm import residual_norm

        return residual_norm(self.norm, self.fallback.step, x, update)


@implements(BestLabel, backend="triton")
class TritonBestLabel(TritonKernel[BestLabel]):
    operation = "best_label"

    def launch(
        self, logits: Tensor, bonus: Tensor | None = None, bias: Tensor | None = None
    ) -> tuple[Tensor, Tensor, Tensor]:
        from portavox_models.kernels.triton.best_label import best_label

        return best_label(self.fallback.labels, logits, bonus, bias)


@implements(LstmCell, backend="triton")
class TritonLstmCell(TritonKernel[LstmCell]):
    operation = "lstm_cell"

    def launch(self, gates: Tensor, cell: Tensor) -> tuple[Tensor, Tensor]:
        from portavox_models.kernels.triton.lstm_cell import lstm_cell

        return lstm_cell(gates, cell)


@implements(Advance, backend="triton")
class TritonAdvance(TritonKernel[Advance]):
    operation = "search_advance"

    def launch(self, *args: Tensor) -> tuple[Tensor, ...]:
        from portavox_models.kernels.triton.search_advance import search_advance

        return search_advance(self.fallback, *args)
