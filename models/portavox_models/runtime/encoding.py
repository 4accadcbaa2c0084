"""Runs the encoder on a batch: a layer at a time on a CPU, and as a graph on an accelerator."""

from collections.abc import Iterator, Sequence

import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from portavox_models.accelerator import shapes
from portavox_models.accelerator.graphs import ENCODING, Graphs
from portavox_models.accelerator.placement import Placement
from portavox_models.nn.encoder import Encoder
from portavox_models.runtime.batch import Clip
from portavox_models.steps import Steps


class BatchEncoder:
    """Gives each row of a batch its frames, from the encoder or from an earlier result."""

    def __init__(self, encoder: Encoder, placement: Placement, graphs: Graphs):
        self._encoder = encoder
        self._placement = placement
        self._graphs = graphs
        # For an accelerator, encoding a few clips again is cheaper than downloading every clip's frames.
        self.reuses_frames = placement.device.type == "cpu" and not placement.fixed_shapes

    def encode(
        self, rows: Sequence[Clip], audio: Tensor, samples: Tensor, preemptible: bool
    ) -> Steps[Tensor]:
        """Return [rows, frames, dim], which the next call may overwrite."""
        new_rows = [row for row, clip in enumerate(rows) if clip.frames is None]
        if len(new_rows) == len(rows) or not self.reuses_frames:
            return (yield from self._encode_all(audio, samples, preemptible))
        new_frames: Iterator[Tensor] = iter(())
        if new_rows:
            samples = samples[new_rows]
            audio = audio[new_rows, : int(samples.max())]
            new_frames = iter((yield from self._encode_all(audio, samples, preemptible)))
        frames = [
            next(new_frames).float() if clip.frames is None else torch.from_numpy(clip.frames)
            for clip in rows
        ]
        return pad_sequence(frames, batch_first=True)

    def _encode_all(self, audio: Tensor, samples: Tensor, preemptible: bool) -> Steps[Tensor]:
        # Only a CPU yields between layers: an accelerator finishes within one time slice.
        if preemptible and not self._placement.fixed_shapes:
            return (yield from self._encoder.encode(audio, samples))
        return self._encode_at_once(audio, samples)

    def _encode_at_once(self, audio: Tensor, samples: Tensor) -> Tensor:
        """Replay the graph for this shape, or capture it first. Run eagerly where no graph is allowed."""
        encoder, graphs = self._encoder, self._graphs
        rows, length = audio.shape
        key = "encoder", rows, length
        if key in graphs.cache:
            audio_buffer, samples_buffer, encoded, run = graphs.cache[key]
        elif length > shapes.MAX_WARM_UP_SAMPLES or not graphs.allows(ENCODING):
            # Clips that are too long for the warm-up are also too rare to be worth a graph.
            eager: Tensor = encoder(audio, samples)
            return eager
        else:
            audio_buffer = graphs.buffer("audio", audio.shape, audio.dtype)
            samples_buffer = graphs.buffer("samples", samples.shape, samples.dtype)
            output_shape = rows, encoder.frames(length), encoder.dim
            encoded = graphs.buffer("encoded", output_shape, torch.float32).zero_()
            run = None
        audio_buffer.copy_(audio)
        samples_buffer.copy_(samples)
        if run is None:
            run = graphs.capture(
                ENCODING, lambda: encoded.copy_(encoder(audio_buffer, samples_buffer)), [encoded]
            )
            graphs.cache[key] = audio_buffer, samples_buffer, encoded, run
        run()
        result: Tensor = encoded
        return result
