"""Heads turn encoder frames into scores over tokens."""

from collections.abc import Sequence
from typing import Literal

import torch
from torch import Tensor, nn

from portavox_models.kernels.fusion import Fusible, SearchParts
from portavox_models.kernels.linear import Linear
from portavox_models.kernels.transducer import Advance, BestLabel, Prediction
from portavox_models.results import LossType
from portavox_models.steps import Steps, at_once

JointActivation = Literal["relu", "tanh", "sigmoid"]

_ACTIVATE_IN_PLACE = {"relu": torch.relu_, "tanh": torch.tanh_, "sigmoid": torch.sigmoid_}


class Head(nn.Module):
    """The part of a model after its encoder. Its type selects the decoder: see `decoding/decoder.py`."""

    loss_type: LossType
    labels: int  # how many tokens and blanks it scores
    blank: int  # the label that emits no token
    width: int  # how many values it computes for each encoder frame, which limits the size of a batch
    max_prompt_tokens = 0  # of the user's text, if it reads any before it writes


class CtcHead(Head):
    """One linear layer that gives each frame a distribution over the tokens and the blank."""

    loss_type: LossType = "ctc"

    def __init__(self, output: Linear, blank: int):
        super().__init__()
        self.output, self.blank = output, blank
        self.labels = len(output.weight)
        self.width = self.labels

    def log_probs(self, encoded: Tensor) -> Tensor:
        """[batch, frames, dim] -> [batch, frames, outputs] in FP32."""
        logits: Tensor = self.output(encoded)
        return logits.float().log_softmax(-1)


class TransducerHead(Head, Fusible):
    """RNN-T, TDT (with `durations`) or multi-blank (with `big_blanks`, the frames that each one skips).

    The outputs are the tokens, the big blanks in reverse, the blank at index `blank`, then the durations.
    A plain RNN-T may have its blank anywhere. `project` must not look at later frames, which may be padding.
    """

    def __init__(
        self,
        project: nn.Module,
        prediction: Prediction,
        output: Linear,
        blank: int,
        activation: JointActivation = "relu",
        durations: Sequence[int] = (),
        big_blanks: Sequence[int] = (),
        max_symbols: int = 10,
    ):
        super().__init__()
        self.project, self.prediction, self.output = project, prediction, output
        self.blank, self.activation, self.max_symbols = blank, activation, max_symbols
        self.durations, self.big_blanks = tuple(durations), tuple(big_blanks)
        self.labels = len(output.weight) - len(durations)  # tokens and blanks
        self.width = output.weight.shape[1]
        self.best = BestLabel(self.labels)
        self.advance = Advance(self.labels, blank, durations, big_blanks, max_symbols)
        self.loss_type = "rnnt"
        if durations:
            self.loss_type = "tdt"
        elif big_blanks:
            self.loss_type = "multiblank"

    def parts(self) -> SearchParts:
        return SearchParts(self.prediction, self.activation, self.output, self.best, self.advance)

    def predict_all(self, tokens: Tensor) -> Tensor:
        """Run the prediction network on every prefix: [batch, tokens] -> [batch, tokens + 1, joint]."""
        return at_once(self.predict_in_steps(tokens))

    def predict_in_steps(self, tokens: Tensor) -> Steps[Tensor]:
        """Compute `predict_all` as a generator that yields after each token."""
        start = tokens.new_full((len(tokens), 1), self.prediction.start_token)
        state, steps = self.prediction.initial_state(len(tokens)), []
        for column in torch.cat([start, tokens], 1).unbind(1):
            step, state = self.prediction(column, state)
            steps.append(step)
            yield
        return torch.stack(steps, 1)

    def join(self, frames: Tensor, predictions: Tensor) -> Tensor:
        """Run the joint network on projected frames and predictions, which broadcast. Return its logits."""
        logits: Tensor = self.output(_ACTIVATE_IN_PLACE[self.activation](frames + predictions))
        return logits
