"""The error and warning codes that a single upload can cause."""

import numpy as np

from support.live import RATE
from support.recordings import with_ffmpeg
from surface.facts.common import CLIP, LONG_CLIP, wav

AUDIO = wav(CLIP["audio"])
M4A = with_ffmpeg(CLIP["audio"], "ipod", "aac")
FLAC = LONG_CLIP["path"].read_bytes()

# The cause, and the file and the fields that are sent.
UPLOADS = {
    "no bytes": (b"", {}),
    "a text file": (b"Dear Anna,\n" * 100, {}),
    "an absent track": (AUDIO, {"track": 1}),
    "an M4A without its index": (M4A[: len(M4A) // 2], {}),
    "a NaN": (wav(np.full(RATE, np.nan), subtype="FLOAT"), {}),
    "a long recording": (wav(np.zeros(21 * RATE)), {}),
    "a low sample rate": (wav(CLIP["audio"][:500], rate=500), {}),
    "three channels": (wav(CLIP["audio"], channels=3), {}),
    "a large file": (bytes(1_100_000), {}),
    "many fields": (AUDIO, {"keywords[]": ["bee"] * 40}),
    "a long field": (AUDIO, {"prompt": "a" * 5_000}),
    "four keywords": (AUDIO, {"keywords[]": ["one", "two", "three", "four"]}),
    "a long keyword": (AUDIO, {"keywords[]": "a" * 21}),
    "a language that the model lacks": (AUDIO, {"model": "jasper", "language": "fr"}),
    "an unknown format": (AUDIO, {"response_format": "doc"}),
    "a file that is cut short": (AUDIO[:-10_000], {}),
    "a file with a hole": (FLAC[:30_000] + bytes(500) + FLAC[30_500:], {}),
    "a keyword in another script": (AUDIO, {"keywords[]": "北京"}),
}


def facts(server):
    for cause, (audio, fields) in UPLOADS.items():
        yield from codes(cause, server.transcribe(audio, **fields))
    yield from codes("a wrong key", server.transcribe(AUDIO, headers={"Authorization": "Bearer wrong"}))
    yield from codes("a score with no text", server.client.post("/v1/audio/scores", files={"file": AUDIO}))
    yield from codes("an absent model's page", server.client.get("/v1/models/absent"))


def codes(cause, response):
    body = response.json()
    if error := body.get("error"):
        yield f"code: {cause} gets {response.status_code} {error['type']} {error['code']}"
    for warning in body.get("warnings", ()):
        yield f"code: {cause} gets the warning {warning['code']}"
