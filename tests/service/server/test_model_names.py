"""GET /v1/models/{id}, with which clients check a key and a model before they open a session."""

import pytest
from openai import NotFoundError, OpenAI

from support import clips
from support.live import session


def test_a_model_is_found_by_its_name_or_by_one_of_openais(server):
    with OpenAI(api_key="unused", base_url=server.url + "/v1") as client:
        [listed] = client.models.list()
        for name in (listed.id, "whisper-1", "gpt-4o-mini-transcribe", "gpt-realtime-whisper"):
            assert client.models.retrieve(name) == listed
        with pytest.raises(NotFoundError, match="nvidia/absent") as caught:
            client.models.retrieve("nvidia/absent")
    assert caught.value.code == "model_not_found"


def test_with_one_model_every_name_means_it(server):
    clip = clips()[4]
    assert server.transcribe(clip["path"], model="nvidia/absent").json()["text"] == clip["written"]
    with session(server, query="?model=absent") as client:
        assert (
            client.update(transcription={"model": "other"})["transcription"]["model"] == "fastconformer_tdt"
        )
