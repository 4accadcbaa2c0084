"""Which code an upload enters, with the application in this process and the fake model."""

import asyncio
import re
import sys
import threading

import httpx

from portavox.server.api_keys import Keys
from portavox.server.app import create_app
from portavox.server.service import Service
from portavox.settings import Settings
from support import ROOT, clips
from support.fake_model import FakeModel
from support.traffic import TRANSCRIPTIONS, wav

OPTIONAL_FEATURES = re.compile("keyword|diariz|speaker|scor|ensemble")


def functions_entered(**fields):
    """Post a clip, and return the file and name of each function of the service that ran."""
    entered, package = set(), f"{ROOT}/service/portavox/"

    def record(frame, event, _):
        if event == "call" and frame.f_code.co_filename.startswith(package):
            entered.add(f"{frame.f_code.co_filename.removeprefix(package)}:{frame.f_code.co_name}")

    async def scenario():
        service = Service(Settings())
        await service.load(FakeModel)
        engine = asyncio.create_task(service.engine.run())
        transport = httpx.ASGITransport(create_app(service, Keys(service.settings)))
        async with httpx.AsyncClient(transport=transport, base_url="http://localhost") as client:
            threading.setprofile(record)
            sys.setprofile(record)
            try:
                return await client.post(
                    TRANSCRIPTIONS, files={"file": wav(clips()[4]["audio"])}, data=fields
                )
            finally:
                sys.setprofile(None)
                threading.setprofile(None)
                engine.cancel()

    return asyncio.run(scenario()).status_code, entered


def test_a_plain_upload_enters_no_optional_feature():
    status, entered = functions_entered()
    assert status == 200 and "server/routes/transcriptions.py:transcribe" in entered
    assert [name for name in entered if OPTIONAL_FEATURES.search(name)] == []


def test_an_upload_with_a_known_speaker_enters_that_code():
    _, entered = functions_entered(known_speaker_names="Ann")
    assert "server/uploads/known_speakers.py:known_speakers" in entered
