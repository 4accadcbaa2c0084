"""The cache-aware streaming FastConformer (Noroozi et al., 2024), the encoder of Nemotron's speech models.

Its convolutions are causal, and a frame attends only to its own chunk and a few before it. So a stream can be
encoded chunk by chunk, each once, with the same result as the whole recording gives.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple, cast

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from portavox_models.errors import CheckpointError
from portavox_models.kernels.chunk_attention import ChunkAttention
from portavox_models.kernels.fusion import ChunkParts, Fusible
from portavox_models.nn.conformer import ConformerConfig, ConformerEncoder, ConformerLayer
from portavox_models.nn.language_prompt import LanguagePrompt
from portavox_models.nn.packing import ceil_div
from portavox_models.nn.weights import Weights
from portavox_models.steps import Steps

Context = tuple[int, int]  # the frames that attention sees to the left and to the right
SELF_TEST_CONTEXT = 4, 15  # one chunk with enough frames to test attention, however short the model's are


def can_stream(config: ConformerConfig) -> bool:
    """Return whether no frame depends on audio after its chunk, or on an unlimited amount before it."""
    is_causal = config.causal_subsampling and config.conv_left == config.conv_kernel - 1
    is_chunked = config.chunked and min(config.context) >= 0
    # With a wider FFT the end of a stream would take more than one step.
    has_short_fft = config.features.n_fft <= 4 * config.features.hop
    return is_causal and is_chunked and has_short_fft and config.features.normalize is None


@dataclass(frozen=True)
class ChunkLayout:
    """How a stream is divided into chunks, and which window of its audio each one is computed from.

    The windows overlap, so the features and the subsampling need no cache.
    """

    frames: int  # in a chunk
    left_frames: int  # before a chunk, which its attention sees
    frame_samples: int
    hop_samples: int  # between mel frames
    lead_samples: int  # from the start of a window to the centre of its first frame
    window_samples: int

    @classmethod
    def of(cls, config: ConformerConfig, context: Context) -> "ChunkLayout":
        left, right = context
        hop, half_fft, factor = config.features.hop, config.features.n_fft // 2, config.subsampling_factor
        # Pre-emphasis reads one sample more than the FFT.
        lead_samples = (_earlier_mels(factor) + ceil_div(half_fft + 1, hop)) * hop
        window_samples = lead_samples + right * factor * hop + max(half_fft, hop)
        return cls(right + 1, left - left % (right + 1), factor * hop, hop, lead_samples, window_samples)

    def total_frames(self, samples: int) -> int:
        """Return how many frames a stream has if it ends after this many samples."""
        mels, factor = samples // self.hop_samples, self.frame_samples // self.hop_samples
        return (mels + _earlier_mels(factor)) // factor if mels else 0


class _ChunkLayers(Fusible):
    """The encoder's layers as a step runs them: each with an attention kernel that reads a cache."""

    def __init__(self, layers: list[ConformerLayer]):
        super().__init__()
        self.layers = layers  # a plain list, since they are the encoder's modules
        attends = (layer.attention.attend for layer in layers)
        self.attentions = nn.ModuleList(ChunkAttention(each.key_bias, each.distance_bias) for each in attends)

    def parts(self) -> ChunkParts:
        pairs = zip(self.layers, self.attentions, strict=True)
        return ChunkParts([layer.parts()._replace(attend=attention) for layer, attention in pairs])


class StreamingConformerEncoder(ConformerEncoder):
    """A Conformer that was trained for streaming, at one latency or several. `ChunkEncoder` streams it."""

    def __init__(
        self,
        config: ConformerConfig,
        weights: Weights,
        contexts: Sequence[Context],
        language_prompt: LanguagePrompt | None = None,
    ):
        """`contexts` are all those that it was trained with, and `config.context` is the default."""
        super().__init__(config, weights)
        self._contexts = {self._latency_ms_of(each): each for each in [*contexts, config.context]}
        self.chunk_layers = _ChunkLayers(cast(list[ConformerLayer], list(self.layers)))
        self.language_prompt = language_prompt
        if language_prompt:
            self.dim += language_prompt.size

    @property
    def layout(self) -> ChunkLayout:
        return ChunkLayout.of(self.config, self.config.context)

    @property
    def latency_ms(self) -> int:
        """The length of a chunk, which is the longest that a sound waits before it is encoded."""
        return self._latency_ms_of(self.config.context)

    def choose_latency(self, latency_ms: int) -> None:
        """Use the context with chunks of this length, for streams and whole clips alike."""
        if latency_ms not in self._contexts:
            choices = ", ".join(map(str, sorted(self._contexts)))
            raise CheckpointError(f"It was not trained for a latency of {latency_ms} ms, only for {choices}.")
        self.config = replace(self.config, context=self._contexts[latency_ms])

    def encode(self, audio: Tensor, samples: Tensor) -> Steps[Tensor]:
        return self.with_prompt((yield from super().encode(audio, samples)))

    def with_prompt(self, frames: Tensor) -> Tensor:
        return self.language_prompt.append_auto(frames) if self.language_prompt else frames

    def exercise_kernels(self, sample: Tensor) -> Tensor:
        layout = ChunkLayout.of(self.config, SELF_TEST_CONTEXT)
        chunks = ChunkEncoder(self, layout)
        window = F.pad(sample, (layout.lead_samples, layout.window_samples))[: layout.window_samples]
        return chunks(window[None], *torch.tensor([Position(SPARE_SLOT, 0, 0, len(sample))]).T)

    def _latency_ms_of(self, context: Context) -> int:
        return round((context[1] + 1) * self.frame_seconds * 1000)


class Position(NamedTuple):
    """Where one row of a step lies in the caches and in its stream."""

    slot: int
    first_frame: int  # of the chunk
    oldest_frame: int  # the first that the slot has ever held
    samples: int  # that the stream has so far; the rest of the window is padding


SPARE_SLOT = 0  # for the rows that pad a batch to its fixed shape


class RingCache:
    """Holds the last frames of each stream for each layer, in a ring that is one chunk longer than they are.

    A step overwrites only frames that it does not read. So it can be run again, even if it failed half-way.
    """

    def __init__(self, layers: int, past_frames: int, chunk_frames: int, like: Tensor):
        """`like` is one frame, which gives the size, the type and the device."""
        self.past_frames, self.ring_frames = past_frames, past_frames + chunk_frames
        self.values = like.new_zeros(layers, self.ring_frames, len(like))  # [layers, slots * ring, size]

    def grown_values(self, slots: int) -> Tensor:
        """Return a copy of `values` with room for more streams. Clear each new slot before its first use."""
        layers, rows, size = self.values.shape
        values = self.values.new_empty(layers, slots * self.ring_frames, size)
        values[:, :rows] = self.values
        return values

    def clear(self, slot: int) -> None:
        self.values[:, slot * self.ring_frames : (slot + 1) * self.ring_frames].zero_()

    def locate(self, slots: Tensor, first_frames: Tensor) -> tuple[Tensor, Tensor]:
        """Return the numbers of each stream's past and new frames, and their rows, both [streams, ring]."""
        frames = _count_from(first_frames - self.past_frames, self.ring_frames)
        return frames, slots[:, None] * self.ring_frames + frames % self.ring_frames

    def write(self, layer: int, rows: Tensor, new_frames: Tensor) -> Tensor:
        """Store [streams * chunk, size] in these rows, and return the layer's whole cache."""
        return self.values[layer].index_copy_(0, rows, new_frames.to(self.values.dtype))


class ChunkEncoder:
    """Encodes the next chunk of many streams at once, and holds their caches, each stream's in a slot.

    No shape depends on a value and the host reads none, so a graph can replay a step until `resize`.
    """

    def __init__(self, encoder: StreamingConformerEncoder, layout: ChunkLayout):
        self.encoder, self.layout = encoder, layout
        self.slots = 1
        self._layers, self._attentions = encoder.chunk_layers.layers, encoder.chunk_layers.attentions
        config, device = encoder.config, encoder.placement.device

        def cache(past_frames: int, reader: nn.Module) -> RingCache:
            frame = torch.empty(2 * config.dim, dtype=cast(torch.dtype, reader.dtype), device=device)
            return RingCache(config.layers, past_frames, layout.frames, frame)

        self._keys_and_values = cache(layout.left_frames, self._attentions[0])
        self._convolution_inputs = cache(config.conv_kernel - 1, self._layers[0].convolution.depthwise)
        keys = self._keys_and_values.ring_frames
        self._distances = [
            layer.attention.distances(keys, device)[:, : keys + layout.frames - 1]
            .to(self._keys_and_values.values.dtype)
            .contiguous()
            for layer in self._layers
        ]

    @property
    def bytes_per_stream(self) -> int:
        caches = self._keys_and_values, self._convolution_inputs
        return sum(cache.values[:, : cache.ring_frames].nbytes for cache in caches)

    def resize(self, slots: int) -> None:
        """Grow the caches to this many slots. This moves them, so graphs must be captured again.

        If memory runs out, neither cache moves, and the graphs stay valid.
        """
        keys, inputs = self._keys_and_values, self._convolution_inputs
        keys.values, inputs.values = keys.grown_values(slots), inputs.grown_values(slots)
        self.slots = slots

    def clear(self, slot: int) -> None:
        """Make a slot ready for a new stream."""
        self._keys_and_values.clear(slot)
        self._convolution_inputs.clear(slot)

    def __call__(
        self, windows: Tensor, slots: Tensor, first_frames: Tensor, oldest_frames: Tensor, samples: Tensor
    ) -> Tensor:
        """Encode [streams, window_samples] to [streams, frames, dim]. The rest are `Position`'s fields."""
        encoder = self.encoder
        key_frames, key_rows = self._keys_and_values.locate(slots, first_frames)
        is_key = (key_frames >= oldest_frames[:, None]) & (key_frames < encoder.frames(samples)[:, None])
        _, input_rows = self._convolution_inputs.locate(slots, first_frames)
        x = encoder.embed(self._subsample(windows, first_frames, samples).flatten(0, 1))
        if fused := encoder.chunk_layers.fused:
            keys, inputs = self._keys_and_values.values, self._convolution_inputs.values
            x = fused(x, keys, key_rows, is_key, self._distances, inputs, input_rows)
        else:
            x = self._run_layers(x, key_rows, is_key, input_rows)
        return encoder.with_prompt(encoder.out(x).unflatten(0, (len(windows), -1)))

    def _run_layers(self, x: Tensor, key_rows: Tensor, is_key: Tensor, input_rows: Tensor) -> Tensor:
        """Do as each `ConformerLayer` does, but with the caches: [streams * frames, dim] -> the same."""
        streams, chunk = len(key_rows), self.layout.frames
        new_key_rows, new_input_rows = key_rows[:, -chunk:].flatten(), input_rows[:, -chunk:].flatten()
        clip_rows = (input_rows.shape[1],) * streams

        def attend(index: int, qkv: Tensor) -> Tensor:
            query, key_and_value = qkv.tensor_split([self.encoder.config.dim], 1)
            cache = self._keys_and_values.write(index, new_key_rows, key_and_value)
            attended: Tensor = self._attentions[index](
                query.unflatten(0, (streams, chunk)), cache, key_rows, is_key, self._distances[index]
            )
            return attended.flatten(0, 1)

        def convolve(index: int, expanded: Tensor) -> Tensor:
            inputs = self._convolution_inputs.write(index, new_input_rows, expanded)
            depthwise = self._layers[index].convolution.depthwise
            out: Tensor = depthwise(inputs.index_select(0, input_rows.flatten()), clip_rows, None)
            return out.view(streams, -1, out.shape[1])[:, -chunk:].flatten(0, 1)

        for index, layer in enumerate(self._layers):
            attention, convolution = layer.attention, layer.convolution
            x, normalized = layer.after_first(x, layer.first(layer.before_first(x)))
            x, normalized = layer.after_attention(x, attention.out(attend(index, attention.qkv(normalized))))
            convolved = convolution.rest(convolve(index, convolution.expand(normalized)))
            x, normalized = layer.after_convolution(x, convolved)
            _, x = layer.after_last(x, layer.last(normalized))
        return x

    def _subsample(self, windows: Tensor, first_frames: Tensor, samples: Tensor) -> Tensor:
        """Return each chunk's subsampled frames. Each stage sees zeros before and after the stream."""
        layout, features = self.layout, self.encoder.features
        factor = self.encoder.config.subsampling_factor
        window_starts = first_frames * layout.frame_samples - layout.lead_samples
        mels = features(windows, (samples - window_starts).clamp(max=layout.window_samples))
        skipped = layout.lead_samples // features.config.hop - _earlier_mels(factor)
        x: Tensor = mels[
            :, skipped : skipped + _earlier_mels(factor) + 1 + (layout.frames - 1) * factor, :, None
        ]
        starts, lengths = first_frames * factor - _earlier_mels(factor), features.frames(samples)
        for stage in self.encoder.subsampling.stages:
            times = _count_from(starts, x.shape[1])
            is_inside = (times >= 0) & (times < lengths[:, None])
            x = stage(F.pad(torch.where(is_inside[..., None, None], x, 0), (0, 0, 2, 1)))
            starts, lengths = starts // 2 + 1, lengths // 2 + 1
        return x.flatten(2)


def _earlier_mels(subsampling_factor: int) -> int:
    """Return how many mel frames before its own an encoder frame depends on: two more for each stage."""
    return 2 * (subsampling_factor - 1)


def _count_from(starts: Tensor, count: int) -> Tensor:
    """Return [len(starts), count] consecutive numbers."""
    return starts[:, None] + torch.arange(count, device=starts.device)
