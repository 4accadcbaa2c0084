"""Models of the published sizes, with random weights, against NeMo."""

import json

import pytest

from support import NEMO
from support.references import assert_matches
from support.server import serve

NAMES = ["jasper10x5dr", "parakeet-tdt-0.6b", "parakeet-tdt-110m"]


@pytest.fixture(scope="module")
def recorded(peer_tool, full_size):
    return peer_tool("reference.py", *(full_size / f"{name}.nemo" for name in NAMES))


@pytest.mark.parametrize("name", NAMES)
def test_encoder_output_and_text_match_nemo(name, full_size, recorded):
    error = assert_matches(full_size / f"{name}.nemo", recorded / name)
    print(f"{name}: relative error {error:.1e}")


@pytest.mark.parametrize("name", NAMES)
def test_serves_nemos_text_over_http(name, full_size, recorded):
    with serve(model=full_size / f"{name}.nemo") as server:
        for result in json.loads((recorded / f"{name}.json").read_text()):
            reply = server.transcribe(NEMO / "clips" / result["file"])
            assert (reply.status_code, reply.headers["X-Portavox-Model"]) == (200, name)
            assert reply.json()["text"].split() == result["text"].split()
