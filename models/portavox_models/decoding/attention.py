"""Batched greedy decoding for an attention head, with a KV cache. It works with any encoder.

Each row has its own language, prompt and position. The decoder detects the languages from the first token,
reads the prompts in one pass, and then writes one token for every row in each step.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import partial

import torch
from torch import Tensor

from portavox_models.accelerator.graphs import DECODING, Graphs, Step
from portavox_models.accelerator.placement import full_precision
from portavox_models.accelerator.shapes import bucket
from portavox_models.accelerator.transfer import fetch, send
from portavox_models.capabilities import Capabilities
from portavox_models.decoding.decoder import (
    Decoder,
    DecoderInput,
    DecodingOptions,
    PendingHypotheses,
    decoder_for,
)
from portavox_models.decoding.hypothesis import Generation, Hypothesis
from portavox_models.decoding.repetition import AttendedFrames, looped_tokens
from portavox_models.decoding.token_times import EXTRA_STEPS, PendingTimes, attended_frames, time_tokens
from portavox_models.nn.attention_head import AttentionHead, KvCache
from portavox_models.steps import Steps, at_once

# An accelerator takes this many steps between two checks for the end, since each check makes the host wait.
STEPS_PER_RUN = 8
MIN_AUDIO_FRAMES = 16  # a shorter clip is timed as if it were this long, so that it has room for a word


@decoder_for.register(AttentionHead)
class AttentionDecoder(Decoder[AttentionHead]):
    """Writes the most likely token at each step, until the text ends, loops or runs out of room."""

    def capabilities(self, languages: tuple[str, ...]) -> Capabilities:
        prompt_format = self.head.prompt_format
        return Capabilities(
            languages,
            scoring=True,
            language_detection=bool(prompt_format.languages),
            prompts=True,
            translation=prompt_format.translate is not None,
            generative=True,
        )

    def decode_in_steps(self, batch: DecoderInput) -> Steps[PendingHypotheses]:
        steps = self._decode(batch)
        return at_once(steps) if self.graphs else (yield from steps)

    def exercise_kernels(self, encoded: Tensor) -> Tensor:
        """Read a few made-up tokens, the last one alone as in a decoding step."""
        head = self.head
        cache = head.new_cache(1, encoded.shape[1])
        at_once(head.read_audio(encoded, cache))
        prompt = [head.prompt_format.start, *range(7)]
        read_tokens(head, cache, [prompt[:-1]])
        return head.logits(head(torch.tensor([prompt[-1:]]), torch.tensor([[len(prompt) - 1]]), cache))

    def _decode(self, batch: DecoderInput) -> Steps[PendingHypotheses]:
        head = self.head
        row_count, frames, _ = batch.encoded.shape
        loop = self._loop_for(row_count, frames)
        yield from head.read_audio(batch.encoded, loop.cache)
        options = batch.options or [DecodingOptions()] * row_count
        rows = [
            _Row.start(head, own, detected, frames)
            for own, detected in zip(options, detect_languages(head, loop.cache), strict=True)
        ]
        if not all(row.is_done for row in rows):
            yield
            loop.reset([row.prompt for row in rows])
            yield from self._write(loop, rows)
        return lambda: [row.hypothesis() for row in rows]

    def _write(self, loop: "_Loop", rows: list["_Row"]) -> Steps[None]:
        """Take steps until every row is done. A CPU drops each row that is, while a graph keeps its shape."""
        while unfinished := [index for index, row in enumerate(rows) if not row.is_done]:
            yield
            if self.graphs is None and len(unfinished) < len(rows):
                loop.keep(unfinished)
                rows = [rows[index] for index in unfinished]
            tokens, logprobs = loop.run(self.graphs)
            for index, row in enumerate(rows):
                if not row.is_done:
                    head, first, frames = self.head, len(row.prompt) - 1, row.audio_frames
                    attended = partial(attended_frames, head, loop.cache, index, first, frames)
                    row.extend(tokens[index], logprobs[index], head.prompt_format.end, attended)
                    if row.is_done:
                        row.times = time_tokens(head, loop.cache, index, first, len(row.ids), frames)

    def _loop_for(self, rows: int, frames: int) -> "_Loop":
        """Return a new loop on a CPU. On an accelerator, one loop serves all batches with as many rows."""
        head, graphs = self.head, self.graphs
        if graphs is None:
            return _Loop(head, head.new_cache(rows, frames), steps=1)
        key = "decoder", rows, frames
        if key not in graphs.cache:
            graphs.cache[key] = _Loop(head, head.new_cache(rows, frames, graphs.buffer), STEPS_PER_RUN)
        loop: _Loop = graphs.cache[key]
        return loop


def detect_languages(head: AttentionHead, cache: KvCache) -> list[Generation]:
    """Return each row's language and its chance of holding no speech, from the audio alone."""
    prompt_format = head.prompt_format
    codes = list(prompt_format.languages)
    logits = head.logits(read_tokens(head, cache, [[prompt_format.start]] * len(cache[0].audio))[:, 0])
    language_ids = send(torch.tensor(list(prompt_format.languages.values()), dtype=torch.long), logits.device)
    by_language = logits.index_select(1, language_ids).softmax(1)
    all_languages, all_no_speech = fetch(by_language, logits.softmax(1)[:, prompt_format.no_speech])()
    detected = []
    for probabilities, no_speech in zip(all_languages.tolist(), all_no_speech.tolist(), strict=True):
        ranked = dict(sorted(zip(codes, probabilities, strict=True), key=lambda pair: -pair[1]))
        detected.append(Generation(prompt_format.default_language or next(iter(ranked)), ranked, no_speech))
    return detected


def read_tokens(head: AttentionHead, cache: KvCache, rows: Sequence[Sequence[int]]) -> Tensor:
    """Read each row's tokens from the first position on. Return [rows, padded tokens, dim]."""
    length = max(map(len, rows))
    if head.placement.fixed_shapes:
        length = min(bucket(length), head.max_positions)
    device = head.embedding.device
    tokens = send(torch.tensor([[*row, *[0] * (length - len(row))] for row in rows]), device)
    hidden: Tensor = head(tokens, torch.arange(length, device=device).expand(len(rows), -1), cache)
    return hidden


@dataclass
class _Row:
    """One clip's prompt, and the tokens that it has been given so far."""

    generation: Generation
    prompt: list[int]
    audio_frames: int  # those before the window's padding
    max_tokens: int
    is_done: bool
    ids: list[int] = field(default_factory=list)
    logprobs: list[float] = field(default_factory=list)
    times: PendingTimes | None = None

    @classmethod
    def start(
        cls, head: AttentionHead, options: DecodingOptions | None, detected: Generation, frames: int
    ) -> "_Row":
        """Return a row with no tokens yet. Without options it is a spare row, which is done already."""
        options = options or DecodingOptions(detect_only=True)
        generation = replace(detected, language=options.language or detected.language)
        prompt = head.prompt_format.tokens(generation.language, options.context, options.translate)
        audio_frames = min(max(options.audio_frames or frames, MIN_AUDIO_FRAMES), frames)
        # No speech is faster than a token in every frame. The last position is left to rows that are done.
        max_tokens = min(head.max_positions - len(prompt) - 1, audio_frames - EXTRA_STEPS)
        return cls(generation, prompt, audio_frames, max_tokens, is_done=options.detect_only)

    def extend(
        self, tokens: Sequence[int], logprobs: Sequence[float], end: int, attended: AttendedFrames
    ) -> None:
        """Add the tokens of one run, up to the one at which the row is done."""
        for token, logprob in zip(tokens, logprobs, strict=True):
            if token == end:
                self.is_done = True
            elif len(self.ids) == self.max_tokens:
                self.is_done = True
                self.generation = replace(self.generation, cutoff="token_limit")
            else:
                self.ids.append(token)
                self.logprobs.append(logprob)
                if looped := looped_tokens(self.ids, attended):
                    del self.ids[-looped:], self.logprobs[-looped:]
                    self.is_done = True
                    self.generation = replace(self.generation, cutoff="repetition")
            if self.is_done:
                return

    def hypothesis(self) -> Hypothesis:
        starts, ends = self.times() if self.times else ([], [])
        return Hypothesis(self.ids, starts, ends, self.logprobs, self.generation)


class _Loop:
    """Holds the decoding state. It is updated in place with fixed shapes, so a graph can capture a run."""

    def __init__(self, head: AttentionHead, cache: KvCache, steps: int):
        """Each run takes `steps` steps."""
        self.head = head
        self.cache = cache
        rows, device = len(cache[0].audio), cache[0].audio.device
        # For each row: the token to read next, its position, and whether that token ends the prompt.
        self.cursor = torch.zeros(3, rows, dtype=torch.long, device=device)
        self.tokens = torch.zeros(rows, steps, dtype=torch.long, device=device)
        self.logprobs = torch.zeros(rows, steps, device=device)
        self._replay: Step | None = None

    def reset(self, prompts: Sequence[Sequence[int]]) -> None:
        """Read each row's prompt but for its last token, with which the first step begins."""
        read_tokens(self.head, self.cache, [prompt[:-1] for prompt in prompts])
        cursor = torch.tensor([[prompt[-1], len(prompt) - 1, 1] for prompt in prompts]).T.contiguous()
        self.cursor.copy_(send(cursor, self.cursor.device))

    def keep(self, rows: Sequence[int]) -> None:
        """Go on with only these rows. The cache is copied layer by layer, so it is never in memory twice."""
        kept = torch.tensor(rows)
        for index, layer in enumerate(self.cache):
            self.cache[index] = layer.select(kept)
        self.cursor, self.tokens, self.logprobs = self.cursor[:, kept], self.tokens[kept], self.logprobs[kept]

    def run(self, graphs: Graphs | None) -> tuple[list[list[int]], list[list[float]]]:
        """Take the next steps, and return each row's tokens and their log-probabilities."""
        with full_precision(self.cursor.device):  # entered once here, or each kernel would enter it
            if graphs and not self._replay:
                # The cache is not restored after a trial run: each position is written before it is read.
                state = [self.cursor, self.tokens, self.logprobs]
                self._replay = graphs.capture(DECODING, self._take_steps, state)
            (self._replay or self._take_steps)()
        tokens, logprobs = fetch(self.tokens, self.logprobs)()
        return tokens.tolist(), logprobs.tolist()

    def _take_steps(self) -> None:
        head = self.head
        token, position, is_first = self.cursor
        tokens, logprobs = [], []
        for _ in range(self.tokens.shape[1]):
            logits = head.logits(head(token[:, None], position[:, None], self.cache)[:, 0])
            logprob, token = (logits + head.decoding_masks.index_select(0, is_first)).log_softmax(1).max(1)
            position = (position + 1).clamp(max=head.max_positions - 1)
            is_first = torch.zeros_like(is_first)
            tokens.append(token)
            logprobs.append(logprob)
        torch.stack(tokens, 1, out=self.tokens)
        torch.stack(logprobs, 1, out=self.logprobs)
        self.cursor.copy_(torch.stack([token, position, is_first]))
