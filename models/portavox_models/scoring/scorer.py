"""How likely is a text for some audio, and when is each of its words spoken?"""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from itertools import accumulate, groupby, product
from typing import NamedTuple, TypeVar

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from portavox_models.accelerator.shapes import bucket
from portavox_models.accelerator.transfer import send
from portavox_models.decoding.hypothesis import Hypothesis
from portavox_models.decoding.words import transcript_of
from portavox_models.losses.ctc import ctc_lattice
from portavox_models.losses.lattice import Lattice
from portavox_models.losses.transducer import Topology, frame_slices
from portavox_models.nn.heads import CtcHead, TransducerHead
from portavox_models.nn.model import Model
from portavox_models.results import Candidate, Style, Word
from portavox_models.scoring import style_invariant as lenient
from portavox_models.scoring.limits import ScoreLimits
from portavox_models.scoring.restyling import Label, marks, restyle
from portavox_models.steps import Steps, at_once
from portavox_models.text import verbalising as spoken
from portavox_models.text.normalising import normalize, normalize_spoken

check_limits = ScoreLimits().check

_CPU_SLICE, _ACCELERATOR_SLICE = 1 << 20, 1 << 25  # joint activations that exist at one time
_GROUP_NODES = 1 << 21  # short candidates share one sweep, up to this many lattice nodes

Ids = tuple[int, ...]
Labels = tuple[Label, ...]
Spelling = TypeVar("Spelling", Ids, Labels)
Rounding = Callable[[int], int]


class Text(NamedTuple):
    written: str
    normalized: str
    ids: Ids


class Alignment(NamedTuple):
    loss: float
    hypothesis: Hypothesis


_IMPOSSIBLE = Alignment(math.inf, Hypothesis([], [], [], []))


def score_candidates(
    model: Model, encoded: Tensor, texts: Sequence[str], duration: float = math.inf
) -> tuple[Candidate, ...]:
    """Score each text against one clip's encoder frames [frames, dim]. No word ends after `duration`."""
    return at_once(score(model, encoded, spell(model, texts), duration))


def normalized_in(model: Model, text: str, style: Style) -> str:
    """What is scored, unless the model heard it in another style. Raises InputError as `normalize` does."""
    if style == "exact":
        return normalize(model.vocabulary, text)
    words = filter(spoken.letters, text.split())
    return normalize(
        model.vocabulary,
        " ".join(normalize_spoken(model.vocabulary, word, model.languages) for word in words),
    )


def spell(model: Model, texts: Sequence[str], style: Style = "exact") -> list[Text]:
    normalized = [normalized_in(model, text, style) for text in texts]
    return [
        Text(*pair, tuple(model.vocabulary.encode(pair[1]))) for pair in zip(texts, normalized, strict=True)
    ]


def score(
    model: Model, encoded: Tensor, texts: Sequence[Text], duration: float
) -> Steps[tuple[Candidate, ...]]:
    distinct = sorted({text.ids for text in texts}, key=lambda ids: (len(ids), ids))
    found = dict(zip(distinct, (yield from _align(model, encoded, distinct)), strict=True))
    alignments = [found[text.ids] for text in texts]
    words = [transcript_of(model, hypothesis, duration).words for _, hypothesis in alignments]
    return _candidates(texts, alignments, words)


def score_words(
    model: Model, encoded: Tensor, texts: Sequence[str], heard: Sequence[Word], duration: float
) -> Steps[tuple[Candidate, ...]]:
    """As `score`, but whatever the style. `heard` is the clip's transcript."""
    variants = []
    for text in texts:
        variants.append((yield from restyle(model, text, heard)))
        yield
    distinct = sorted(
        {each.labels for own in variants for each in own}, key=lambda labels: (len(labels), labels)
    )
    found = dict(zip(distinct, (yield from _align_leniently(model, encoded, distinct)), strict=True))
    restyled = [min(own, key=lambda each: found[each.labels].loss) for own in variants]
    alignments = [
        found[best.labels]._replace(loss=_together([found[each.labels].loss for each in own]))
        for best, own in zip(restyled, variants, strict=True)
    ]
    words = [
        tuple(each.words(path, model.encoder.frame_seconds, duration)) if loss < math.inf else ()
        for each, (loss, path) in zip(restyled, alignments, strict=True)
    ]
    spellings = [_ids(each.labels) for each in restyled]
    spelled = [
        Text(text, model.vocabulary.decode(ids), ids) for text, ids in zip(texts, spellings, strict=True)
    ]
    return tuple(
        replace(candidate, unscripted=each.unscripted)
        for candidate, each in zip(_candidates(spelled, alignments, words), restyled, strict=True)
    )


def _candidates(
    texts: Sequence[Text], alignments: Sequence[Alignment], words: Sequence[tuple[Word, ...]]
) -> tuple[Candidate, ...]:
    losses, scored = [loss for loss, _ in alignments], []
    for text, loss, posterior, own in zip(texts, losses, _posteriors(losses), words, strict=True):
        total, per_token = (loss, loss / max(1, len(text.ids))) if loss < math.inf else (None, None)
        scored.append(Candidate(text.written, text.normalized, total, per_token, posterior, own))
    return tuple(scored)


def _together(losses: list[float]) -> float:
    """The loss of any one of them."""
    return max(0.0, -float(np.logaddexp.reduce(np.negative(losses))))


def _posteriors(losses: list[float]) -> list[float]:
    least = min(losses, default=math.inf)
    if least == math.inf:
        return [0.0] * len(losses)
    odds = [math.exp(least - loss) for loss in losses]
    return [odd / sum(odds) for odd in odds]


def _align(model: Model, encoded: Tensor, texts: list[Ids]) -> Steps[list[Alignment]]:
    """With fixed shapes the head sees only powers of two. A lattice has no kernel to plan."""
    head, count = model.head, len(encoded)
    if not count:
        return [_IMPOSSIBLE if ids else _IMPOSSIBLE._replace(loss=0.0) for ids in texts]
    found: list[Alignment] = []
    rounded = bucket if model.encoder.placement.fixed_shapes else int
    encoded = F.pad(encoded, (0, 0, 0, rounded(count) - count))[None]
    if isinstance(head, CtcHead):
        log_probs = head.log_probs(encoded)[0, :count]
        for group in _groups(texts, count):
            found += yield from _align_ctc(log_probs, head.blank, group)
    else:
        frames = head.project(encoded)[0]
        for group in _groups(texts, count):
            found += yield from _align_transducer(head, frames, count, group, rounded)
    return found


def _align_leniently(model: Model, encoded: Tensor, texts: list[Labels]) -> Steps[list[Alignment]]:
    head, count, silent = model.head, len(encoded), marks(model.vocabulary)
    if not count:
        return (yield from _align(model, encoded, list(map(_ids, texts))))
    found: list[Alignment] = []
    rounded = bucket if model.encoder.placement.fixed_shapes else int
    encoded = F.pad(encoded, (0, 0, 0, rounded(count) - count))[None]
    if isinstance(head, CtcHead):
        log_probs = head.log_probs(encoded)[0, :count]
        for labels in texts:
            by_class, classes = lenient.ctc_classes(log_probs, head.blank, silent, labels)
            [(loss, path)] = yield from _align_ctc(by_class, 0, [classes])
            found.append(Alignment(loss, _with_marks(path, labels)))
        return found
    frames = head.project(encoded)[0]
    topology = Topology(head.blank, frames.device, head.durations, head.big_blanks)
    nodes = max(1, _slice(frames) // _per_node(head, frames, rounded))
    for group in _groups(texts, count):
        ids = list(map(_ids, group))
        predictions = yield from _predictions(head, ids, frames.device, rounded)
        shape = len(group), count + lenient.spare_frames(topology), len(ids[-1]) + 1, len(topology.steps)
        weights = frames.new_full(shape, -math.inf, dtype=torch.float32)
        for labels, own, grid in zip(group, predictions, weights, strict=False):
            yield from lenient.joint_weights(
                head, topology, frames, own, silent, labels, grid[:count], nodes, rounded
            )
        lattice = lenient.open_ended(topology, weights, count, group)
        label_logprobs = yield from _label_logprobs(topology, weights)
        found += yield from _best_emissions(head, lattice, label_logprobs, ids)
    return found


def _ids(labels: Labels) -> Ids:
    return tuple(label.id for label in labels)


def _with_marks(path: Hypothesis, labels: Labels) -> Hypothesis:
    """A CTC path holds only the sounds. Each mark stands where the sound before it does."""
    if not path.ids:
        return Hypothesis(list(_ids(labels)), [0] * len(labels), [0] * len(labels), [0.0] * len(labels))
    places = [max(count - 1, 0) for count in accumulate(1 if label.twins else 0 for label in labels)]
    starts, ends = ([frames[place] for place in places] for frames in (path.starts, path.ends))
    return Hypothesis(list(_ids(labels)), starts, ends, [path.logprobs[place] for place in places])


def _groups(texts: list[Spelling], frames: int) -> Iterator[list[Spelling]]:
    """Texts come shortest first, so each one sets the padded size of the group that it joins."""
    group: list[Spelling] = []
    for ids in texts:
        if group and (len(group) + 1) * (frames + len(ids)) * (len(ids) + 1) > _GROUP_NODES:
            yield group
            group = []
        group.append(ids)
    if group:
        yield group


def _padded(texts: list[Ids], device: torch.device) -> Tensor:
    width = max(map(len, texts))
    return send(torch.tensor([ids + (0,) * (width - len(ids)) for ids in texts], dtype=torch.long), device)


def _align_ctc(log_probs: Tensor, blank: int, texts: list[Ids]) -> Steps[list[Alignment]]:
    if min(map(len, texts)) > len(log_probs):  # each token needs a frame of its own
        return [_IMPOSSIBLE] * len(texts)
    lattice = ctc_lattice(log_probs, _padded(texts, log_probs.device), [len(ids) for ids in texts], blank)
    paths = [path or [] for path in (yield from lattice.best_paths_in_steps())]
    alignments = []
    arcs = [[(grid, *move) for move in path] for grid, path in enumerate(paths)]
    fetched = yield from _fetch(lattice, lattice.weights, arcs)
    for ids, path, (loss, logprobs) in zip(texts, paths, fetched, strict=True):
        found = Hypothesis(list(ids), [], [], [])
        for position, run in groupby(path, lambda move: move.position + lattice.steps[move.kind].positions):
            if position % 2:  # a run of one label is a token, as likely as its best frame
                frames = [move.frame for move in run]
                found.starts.append(frames[0])
                found.ends.append(frames[-1] + 1)
                found.logprobs.append(max(logprobs[frame] for frame in frames))
        alignments.append(Alignment(loss, found) if path else _IMPOSSIBLE)
    return alignments


def _align_transducer(
    head: TransducerHead, frames: Tensor, count: int, texts: list[Ids], rounded: Rounding
) -> Steps[list[Alignment]]:
    topology = Topology(head.blank, frames.device, head.durations, head.big_blanks)
    weights = yield from _joint_weights(head, topology, frames, count, texts, rounded)
    label_logprobs = yield from _label_logprobs(topology, weights)
    lattice = topology.lattice(weights, [(count, len(ids)) for ids in texts])
    return (yield from _best_emissions(head, lattice, label_logprobs, texts))


def _label_logprobs(topology: Topology, weights: Tensor) -> Steps[Tensor]:
    """Compute `Topology.label_logprobs` in slices, since all at once it would copy most of the weights."""
    logprobs = weights.new_empty(weights.shape[:-1])
    for span in frame_slices(weights.shape[1], weights[:, 0].numel(), _slice(weights)):
        logprobs[:, span] = topology.label_logprobs(weights[:, span])
        yield
    return logprobs


def _best_emissions(
    head: TransducerHead, lattice: Lattice, label_logprobs: Tensor, texts: list[Ids]
) -> Steps[list[Alignment]]:
    paths = yield from lattice.best_paths_in_steps()
    alignments = []
    emissions = [[move for move in path or [] if lattice.steps[move.kind].positions] for path in paths]
    nodes = [[(grid, move.frame, move.position) for move in moves] for grid, moves in enumerate(emissions)]
    for grid, (loss, logprobs) in enumerate((yield from _fetch(lattice, label_logprobs, nodes))):
        starts = [move.frame for move in emissions[grid]]
        lengths = [lattice.steps[move.kind].frames if head.durations else 1 for move in emissions[grid]]
        ends = [start + length for start, length in zip(starts, lengths, strict=True)]
        found = Alignment(loss, Hypothesis(list(texts[grid]), starts, ends, logprobs))
        alignments.append(found if paths[grid] else _IMPOSSIBLE)
    return alignments


def _joint_weights(
    head: TransducerHead, topology: Topology, frames: Tensor, count: int, texts: list[Ids], rounded: Rounding
) -> Steps[Tensor]:
    """[texts, count + 1, tokens + 1, arcs]. Each slice of the joint is cut down to its arcs at once."""
    predictions = yield from _predictions(head, texts, frames.device, rounded)
    outputs = topology.outputs(_padded(texts, frames.device))
    weights = frames.new_full((len(texts), count + 1, *outputs.shape[1:]), -math.inf, dtype=torch.float32)
    predictions = F.pad(predictions, (0, 0, 0, rounded(outputs.shape[1]) - outputs.shape[1]))
    budget, per_node = _slice(frames), _per_node(head, frames, rounded)
    for grid, ids in enumerate(texts):
        width = len(ids) + 1
        spans = frame_slices(len(frames), rounded(width) * per_node, budget)
        # One frame of a long text is over the budget by itself, so positions are sliced too.
        for span, positions in product(spans, frame_slices(rounded(width), per_node, budget)):
            if span.start < count and positions.start < width:
                logits = head.join(frames[span, None], predictions[grid, positions])
                logits = logits[: count - span.start, : width - positions.start]
                real = slice(positions.start, positions.start + logits.shape[1])
                arcs = topology.weights(logits, outputs[grid, real])
                weights[grid, span.start : span.start + len(arcs), real] = arcs
                yield
    return weights


def _predictions(
    head: TransducerHead, texts: list[Ids], device: torch.device, rounded: Rounding
) -> Steps[Tensor]:
    return head.predict_in_steps(_padded(texts + [()] * (rounded(len(texts)) - len(texts)), device))


def _slice(frames: Tensor) -> int:
    return _CPU_SLICE if frames.is_cpu else _ACCELERATOR_SLICE


def _per_node(head: TransducerHead, frames: Tensor, rounded: Rounding) -> int:
    return rounded(max(head.labels + len(head.durations), frames.shape[1]))


def _fetch(
    lattice: Lattice, table: Tensor, places: Sequence[Sequence[tuple[int, ...]]]
) -> Steps[list[tuple[float, list[float]]]]:
    """Each grid's loss and its entries of `table`, brought to the host in one transfer."""
    index = torch.tensor([place for grid in places for place in grid], dtype=torch.long)
    entries = table[send(index.view(-1, table.dim()), table.device).unbind(1)]
    likelihoods = yield from lattice.log_likelihood_in_steps()
    losses = likelihoods.neg().clamp(min=0)  # rounding can take a certainty just past 1
    all_losses, *by_grid = torch.cat([losses, entries]).cpu().split([len(places), *map(len, places)])
    return list(zip(all_losses.abs().tolist(), (values.tolist() for values in by_grid), strict=True))
