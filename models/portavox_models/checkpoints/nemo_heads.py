"""Builds CTC and transducer heads from NeMo's options and weights."""

import logging
from collections.abc import Sequence
from typing import Annotated, Literal

from pydantic import Field

from portavox_models.checkpoints.options import Count, Frames, Options, Size, SomeOptions, unsupported
from portavox_models.kernels.linear import Linear
from portavox_models.kernels.transducer import Prediction
from portavox_models.nn.heads import CtcHead, JointActivation, TransducerHead
from portavox_models.nn.weights import Weights

DEFAULT_MAX_SYMBOLS = 100  # tokens in one frame where the config sets no limit, so that decoding ends

logger = logging.getLogger(__name__)


class CtcOptions(Options):
    """The options of NeMo's `ConvASRDecoder`."""

    harmless = "_target_ feat_in num_classes vocabulary init_mode"

    add_blank: Literal[True] = True


class _Prednet(Options):
    harmless = "dropout forget_gate_bias t_max weights_init_scale hidden_hidden_bias_scale"

    pred_hidden: Size
    pred_rnn_layers: Count
    rnn_hidden_size: int = -1


class PredictionOptions(Options):
    """The options of NeMo's `RNNTDecoder`, the prediction network."""

    harmless = "_target_ vocab_size random_state_sampling"

    prednet: _Prednet
    blank_as_pad: bool = True
    normalization_mode: None = None


class _Jointnet(Options):
    harmless = "encoder_hidden pred_hidden"

    joint_hidden: Size
    activation: JointActivation
    dropout: float | None = 0.0


class JointOptions(Options):
    """The options of NeMo's `RNNTJoint`."""

    harmless = """
        _target_ num_classes vocabulary log_softmax preserve_memory masking_prob
        fuse_loss_wer experimental_fuse_loss_wer fused_batch_size
    """

    jointnet: _Jointnet
    num_extra_outputs: Frames = 0


class _Boosting(SomeOptions):
    model_path: None = None
    key_phrases_file: None = None
    key_phrases_list: None = None
    key_phrase_items_list: None = None


class _Greedy(SomeOptions):
    max_symbols: Frames | None = None
    max_symbols_per_step: Frames | None = None
    ngram_lm_model: None = None
    boosting_tree: _Boosting | None = None


class _Durations(SomeOptions):
    durations: list[Frames] | None = None
    big_blank_durations: list[Count] | None = None


class DecodingOptions(_Durations):
    """The `decoding` section. Options about beam search or extra outputs are ignored."""

    strategy: Literal["greedy", "greedy_batch", "greedy_batched"] = "greedy_batch"
    greedy: _Greedy | None = None
    temperature: Annotated[float, Field(ge=1, le=1)] = 1.0


class LossOptions(SomeOptions):
    """The `loss` section, which may hold the durations."""

    loss_name: str = "default"
    tdt_kwargs: _Durations | None = None
    multiblank_rnnt_kwargs: _Durations | None = None


def ctc_head(weights: Weights, dim: int, tokens: int) -> CtcHead:
    weight, bias = weights.take("weight", tokens + 1, dim, 1), weights.take("bias", tokens + 1)
    return CtcHead(Linear(weight[:, :, 0], bias, sensitive=True), blank=tokens)


def transducer_head(
    weights: Weights,
    dim: int,
    tokens: int,
    prediction: PredictionOptions,
    joint: JointOptions,
    decoding: DecodingOptions,
    loss: LossOptions,
) -> TransducerHead:
    durations, big_blanks = _durations(decoding, loss, joint.num_extra_outputs)
    width = joint.jointnet.joint_hidden
    outputs = tokens + 1 + joint.num_extra_outputs
    # A dropout layer shifts the index of the output layer in NeMo's `nn.Sequential`.
    output = weights / "joint.joint_net" / (2 if joint.jointnet.dropout else 1)
    greedy = decoding.greedy or _Greedy()
    if durations and decoding.strategy == "greedy":
        logger.warning(
            "decoding.strategy = 'greedy' runs as greedy_batch, which differs only at max_symbols."
        )
    return TransducerHead(
        project=Linear(weights.take("joint.enc.weight", width, dim), weights.take("joint.enc.bias", width)),
        prediction=_prediction(weights, prediction, tokens, width),
        output=Linear(output.take("weight", outputs, width), output.take("bias", outputs), stepwise=True),
        blank=tokens + len(big_blanks),
        activation=joint.jointnet.activation,
        durations=durations,
        big_blanks=big_blanks,
        max_symbols=greedy.max_symbols or greedy.max_symbols_per_step or DEFAULT_MAX_SYMBOLS,
    )


def _durations(
    decoding: DecodingOptions, loss: LossOptions, count: int
) -> tuple[Sequence[int], Sequence[int]]:
    """Return TDT's durations and the big blanks' durations. As in NeMo, `loss` overrules `decoding`."""
    durations, big_blanks = decoding.durations or [], decoding.big_blank_durations or []
    if loss.loss_name == "tdt" and loss.tdt_kwargs:
        durations = loss.tdt_kwargs.durations or durations
    if loss.loss_name == "multiblank_rnnt" and loss.multiblank_rnnt_kwargs:
        big_blanks = loss.multiblank_rnnt_kwargs.big_blank_durations or big_blanks
    if durations and (big_blanks or max(durations) == 0):
        raise unsupported("decoding.durations", durations, "one must be positive, and big blanks absent")
    if len(durations) + len(big_blanks) != count:
        raise unsupported("joint.num_extra_outputs", count, "it must count the durations or the big blanks")
    return durations, big_blanks


def _prediction(weights: Weights, options: PredictionOptions, tokens: int, width: int) -> Prediction:
    hidden = options.prednet.pred_hidden
    lstm = weights / "decoder.prediction.dec_rnn.lstm"
    if 0 < options.prednet.rnn_hidden_size != hidden:
        size = options.prednet.rnn_hidden_size
        raise unsupported("decoder.prednet.rnn_hidden_size", size, "it must equal pred_hidden")
    layers = [
        (
            lstm.take(f"weight_ih_l{layer}", 4 * hidden, hidden),
            lstm.take(f"weight_hh_l{layer}", 4 * hidden, hidden),
            lstm.take(f"bias_ih_l{layer}", 4 * hidden) + lstm.take(f"bias_hh_l{layer}", 4 * hidden),
        )
        for layer in range(options.prednet.pred_rnn_layers)
    ]
    rows = tokens + 1 if options.blank_as_pad else tokens
    embedding = weights.take("decoder.prediction.embed.weight", rows, hidden)
    projection = weights.take("joint.pred.weight", width, hidden), weights.take("joint.pred.bias", width)
    # Decoding starts from the blank's embedding, if any. NeMo keeps it at zero, but transformers trains it.
    start_embedding = embedding[tokens] if options.blank_as_pad else None
    return Prediction(embedding[:tokens], layers, *projection, start_embedding)
