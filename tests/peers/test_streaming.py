"""Streaming models of both kinds and sizes, written by NeMo and transformers just now, at every latency."""

import shutil

import pytest

from support.streams import assert_streams_match


@pytest.mark.parametrize("library", ["nemo", "transformers"])
@pytest.mark.parametrize("kind", ["english", "multilingual"])
@pytest.mark.parametrize("size", ["small", "full"])
def test_frames_and_tokens_match_whole_and_streamed(library, kind, size, peer_tool):
    folder = peer_tool("streaming_models.py", library, kind, size)
    record = folder / f"nemotron_{kind}"
    try:
        error = assert_streams_match(record.with_suffix(".nemo") if library == "nemo" else record, record)
    finally:
        shutil.rmtree(folder)  # a full-size model takes 2.5 GB
    print(f"{library} {kind} {size}: relative error {error:.1e}")
