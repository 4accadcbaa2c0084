"""The reference operations of a transducer's decoding step: prediction network, argmax and bookkeeping."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from portavox_models.kernels.linear import Linear
from portavox_models.kernels.registry import Kernel

MAX_WINDOW_FRAMES = 8  # the most frames that one step of the greedy search looks at


class LstmCell(Kernel):
    """Applies an LSTM's gates to its cell state, always in FP32."""

    kind = "prediction"

    def forward(self, gates: Tensor, cell: Tensor) -> tuple[Tensor, Tensor]:
        """Return the new hidden and cell states. `gates` is [batch, 4 * size] and `cell` [batch, size]."""
        input_gate, forget_gate, candidate, output_gate = gates.float().chunk(4, 1)
        cell = torch.addcmul(forget_gate.sigmoid() * cell, input_gate.sigmoid(), candidate.tanh())
        return output_gate.sigmoid() * cell.tanh(), cell


class Prediction(Kernel):
    """The prediction network: an embedding, LSTM layers, and the projection into the joint network.

    Each of `layers` is (input weight, hidden weight, bias). A sequence starts from `start_embedding`, or
    else from zeros. The LSTM is built from linear layers because vendor LSTM kernels are unreliable: some
    ignore the autocast type, and some have returned wrong numbers without an error.
    """

    kind = "prediction"

    def __init__(
        self,
        embedding: Tensor,
        layers: Sequence[tuple[Tensor, Tensor, Tensor]],
        output_weight: Tensor,
        output_bias: Tensor,
        start_embedding: Tensor | None = None,
    ):
        super().__init__()
        if start_embedding is None:
            start_embedding = torch.zeros_like(embedding[0])
        self.start_token = len(embedding)
        self.embedding = nn.Parameter(torch.cat([embedding, start_embedding[None]]))
        self.hidden = layers[0][1].shape[1]
        gates = [Linear(torch.cat([ih, hh], 1), bias, stepwise=True) for ih, hh, bias in layers]
        self.linears = nn.ModuleList([*gates, Linear(output_weight, output_bias, stepwise=True)])
        self.cell = LstmCell()

    def initial_state(self, batch: int) -> Tensor:
        """Return zeros of [layers, hidden or cell, batch, size], in FP32 because the cell accumulates."""
        return torch.zeros(len(self.linears) - 1, 2, batch, self.hidden, device=self.embedding.device)

    def forward(self, tokens: Tensor, state: Tensor) -> tuple[Tensor, Tensor]:
        """Consume one token for each row: [batch] -> [batch, joint], and the next state."""
        *gates, output = self.linears
        x, states = self.embedding.index_select(0, tokens), []
        for layer, (hidden, cell) in zip(gates, state, strict=True):
            x, cell = self.cell(layer(torch.cat([x, hidden], 1)), cell)
            states += [x, cell]
        return output(x), torch.stack(states).view_as(state)


class BestLabel(Kernel):
    """Takes the argmax of the joint network's logits, always in FP32.

    The first `labels` logits are tokens and blanks, and any others are TDT's durations.
    """

    kind = "normalization"

    def __init__(self, labels: int):
        super().__init__()
        self.labels = labels

    def forward(
        self, logits: Tensor, bonus: Tensor | None = None, bias: Tensor | None = None
    ) -> tuple[Tensor, Tensor, Tensor]:
        """Return the best label, its log-probability and the best duration's index, each [batch, frames].

        `logits` is [batch, frames, outputs]. Ties go to the lowest index; without durations the index is 0.
        The keyword `bonus` and the language `bias`, both [batch, labels], change which label is chosen but
        not its log-probability. The bias applies only where the label that would have won has a finite bias.
        """
        scores, durations = logits[..., : self.labels].float(), logits[..., self.labels :]
        boosted = scores if bonus is None else scores + bonus[:, None]
        label = boosted.argmax(2)
        if bias is not None:
            label = torch.where(bias.gather(1, label).isneginf(), label, (boosted + bias[:, None]).argmax(2))
        logprob = scores.log_softmax(2).gather(2, label[..., None])[..., 0]
        duration = durations.argmax(2) if durations.shape[2] else torch.zeros_like(label)
        return label, logprob, duration


class Advance(Kernel):
    """Advances the greedy search over a window of frames, to the next token or to the blank that leaves it.

    The rules are stored as tables, because a look-up is one operator. Labels are laid out as in
    `TransducerHead`. A label's kind is 0 for a token, 1 for the blank, and 2 and up for the big blanks.
    """

    kind = "prediction"
    kinds: Tensor  # [labels]
    skips: Tensor  # [frames left in the window, kind, duration]: frames that a blank skips; 0 if it leaves
    moves: Tensor  # [symbols, offset, kind, duration, 2]: the frames to move by, and the new count of symbols
    offsets: Tensor  # [window]: each frame's offset in the window
    frames_left: Tensor  # [window]: how many frames of the window follow each frame

    def __init__(
        self, labels: int, blank: int, durations: Sequence[int], big_blanks: Sequence[int], max_symbols: int
    ):
        super().__init__()
        kinds = torch.zeros(labels, dtype=torch.long)
        kinds[blank - len(big_blanks) : blank + 1] = torch.arange(len(big_blanks) + 1, 0, -1)
        duration_frames = torch.tensor(durations or [0])
        skips = torch.tensor([0, 1, *big_blanks])[:, None] * duration_frames.clamp(min=1)
        offsets, is_token = torch.arange(MAX_WINDOW_FRAMES), skips == 0
        offset = offsets[:, None, None]
        # The count of symbols emitted at one frame starts again when the search has moved to a later frame.
        earlier_symbols = torch.where(offset == 0, torch.arange(max_symbols)[:, None, None, None], 0)
        symbols = earlier_symbols + is_token.long()
        forced_move = (symbols >= max_symbols).long()
        move = torch.where(is_token, torch.maximum(duration_frames, forced_move), skips)
        self.register_buffer("kinds", kinds)
        self.register_buffer("skips", torch.where(skips <= offset, skips, 0))
        self.register_buffer("moves", torch.stack([offset + move, torch.where(move == 0, symbols, 0)], 4))
        self.register_buffer("offsets", offsets)
        self.register_buffer("frames_left", offsets.flip(0))

    def forward(
        self,
        labels: Tensor,
        logprobs: Tensor,
        durations: Tensor,
        time: Tensor,
        symbols: Tensor,
        token: Tensor,
        lengths: Tensor,
    ) -> tuple[Tensor, ...]:
        """Take one step, given `BestLabel`'s three outputs for the frames from `time` on.

        The other arguments are [batch]. Returns the new time, the count of tokens at that time and the last
        token; whether that token is new; and the label at which the step stopped, with its offset in the
        window, its duration and its log-probability.
        """
        window, kinds = labels.shape[1], self.kinds[labels]
        # Pointer jumping: each frame points at the next to read, or at itself. Each round doubles the hops.
        hops = self.offsets[:window] + self.skips[self.frames_left[-window:], kinds, durations]
        for _ in range(max(0, window - 2).bit_length()):
            hops = hops.gather(1, hops)
        label, kind, duration, logprob = (
            each.gather(1, hops[:, :1])[:, 0] for each in (labels, kinds, durations, logprobs)
        )
        offset, emitted = hops[:, 0], kind == 0
        move, symbols = self.moves[symbols, offset, kind, duration].unbind(1)
        time, token = torch.minimum(time + move, lengths), torch.where(emitted, label, token)
        return time, symbols, token, emitted, label, offset, duration, logprob
