"""Compares the batched decoders with plain loops over one clip, on random heads that reach every rule."""

import itertools
from types import SimpleNamespace

import pytest
import torch

from portavox_models.accelerator.graphs import Graphs
from portavox_models.decoding import transducer
from portavox_models.decoding.ctc import CtcDecoder
from portavox_models.decoding.transducer import TransducerDecoder
from portavox_models.kernels.linear import Linear
from portavox_models.kernels.transducer import Prediction
from portavox_models.nn.heads import CtcHead, TransducerHead

TOKENS, SIZE = 6, 12
LENGTHS = [37, 1, 0, 20, 36]
KINDS = {
    "rnnt": {},
    "tdt": {"durations": (0, 1, 2, 3, 4)},
    "tdt with long skips": {"durations": (0, 1, 11)},
    "multiblank": {"big_blanks": (2, 4, 9)},
}


def random_head(blank_bias, durations=(), big_blanks=()):
    blank = TOKENS + len(big_blanks)
    outputs = blank + 1 + len(durations)
    bias = torch.zeros(outputs)
    bias[TOKENS : blank + 1] = blank_bias
    layers = [(torch.randn(4 * SIZE, SIZE), torch.randn(4 * SIZE, SIZE) / 4, torch.randn(4 * SIZE))] * 2
    prediction = Prediction(torch.randn(TOKENS, SIZE), layers, torch.randn(SIZE, SIZE), torch.zeros(SIZE))
    output = Linear(torch.randn(outputs, SIZE) / 3, bias)
    return TransducerHead(
        Linear(torch.eye(SIZE)), prediction, output, blank, "tanh", durations, big_blanks, 3
    )


def eager_graphs():
    return Graphs(torch.device("cpu"), SimpleNamespace(graphs=False, fallbacks=[]))


def hypotheses(decoder, encoded, lengths):
    return decoder.decode(encoded, torch.tensor(lengths))


@torch.no_grad()
def plain_greedy_decode(head, frames):
    found, time, symbols = [], 0, 0
    prediction, state = head.prediction(torch.tensor([TOKENS]), head.prediction.initial_state(1))
    while time < len(frames):
        logits = head.join(frames[time], prediction[0])
        logprob, label = logits[: head.labels].log_softmax(0).max(0)
        skip = head.durations[logits[head.labels :].argmax()] if head.durations else 0
        if label == head.blank:
            skip = max(skip, 1)
        elif label >= TOKENS:
            skip = head.big_blanks[head.blank - 1 - label]
        else:
            found.append((int(label), time, time + (skip if head.durations else 1), float(logprob)))
            prediction, state = head.prediction(label[None], state)
            symbols += 1
            if symbols == head.max_symbols:
                skip = max(skip, 1)
        if skip:
            time += skip
            symbols = 0
    return found


@pytest.mark.parametrize("kind", KINDS)
def test_transducer_decoding_equals_a_plain_loop(monkeypatch, kind):
    monkeypatch.setattr(transducer, "CPU_WINDOW_LOGITS", 0)
    torch.manual_seed(0)
    tokens = 0
    for blank_bias, window in [(-1.0, 3), (1.0, 2), (2.0, 5)]:
        monkeypatch.setattr(transducer, "MIN_CPU_WINDOW_FRAMES", window)
        head = random_head(blank_bias, **KINDS[kind])
        decoders = TransducerDecoder(head), TransducerDecoder(head, eager_graphs())
        for lengths in ([2] * 5, LENGTHS, [9] * 5):  # the cached loop grows, then serves a shorter batch
            encoded = 2 * torch.randn(len(lengths), max(lengths), SIZE)
            found = [hypotheses(decoder, encoded, lengths) for decoder in decoders]
            for frames, length, *paths in zip(encoded, lengths, *found, strict=True):
                expected = plain_greedy_decode(head, frames[:length])
                for path in paths:
                    assert list(zip(*path[:3], strict=True)) == [token[:3] for token in expected]
                    assert path.logprobs == pytest.approx([token[3] for token in expected], abs=1e-3)
                tokens += len(expected)
    assert tokens > 50


def test_a_model_that_never_says_blank_stops_at_the_cap():
    (path,) = hypotheses(TransducerDecoder(random_head(-100.0)), torch.randn(1, 4, SIZE), [4])
    assert path.starts == [0, 0, 0, 1, 1, 1, 2, 2, 2, 3, 3, 3]


def test_ctc_decoding_merges_runs_and_drops_blanks():
    torch.manual_seed(0)
    encoded = torch.randn(len(LENGTHS), max(LENGTHS), 3)
    paths = hypotheses(CtcDecoder(CtcHead(Linear(torch.eye(3)), blank=1)), encoded, LENGTHS)
    for path, frames, length in zip(paths, encoded, LENGTHS, strict=True):
        labels = frames[:length].argmax(1).tolist()
        runs = [(label, list(times)) for label, times in itertools.groupby(range(length), labels.__getitem__)]
        expected = [(label, times[0], times[-1] + 1) for label, times in runs if label != 1]
        assert list(zip(*path[:3], strict=True)) == expected


def test_prediction_network_equals_torch_lstm():
    torch.manual_seed(0)
    lstm, embedding = (
        torch.nn.LSTM(SIZE, SIZE, 2, batch_first=True).requires_grad_(False),
        torch.randn(5, SIZE),
    )
    layers = [(ih, hh, bias_ih + bias_hh) for ih, hh, bias_ih, bias_hh in lstm.all_weights]
    prediction = Prediction(embedding, layers, torch.eye(SIZE), torch.zeros(SIZE))
    head = TransducerHead(Linear(torch.eye(SIZE)), prediction, Linear(torch.eye(6, SIZE)), 5)
    tokens = torch.randint(5, (3, 7))
    expected = lstm(torch.cat([torch.zeros(3, 1, SIZE), embedding[tokens]], 1))[0]
    torch.testing.assert_close(head.predict_all(tokens), expected)
