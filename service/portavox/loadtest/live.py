"""Opens live streams on /v1/listen, speaks clips into them in real time, and times their words."""

import asyncio
import itertools
import json
import time
from bisect import bisect_left
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

import httpx
from websockets.asyncio.client import ClientConnection, connect
from websockets.exceptions import InvalidStatus, WebSocketException

from portavox.audio import AudioError, Recording
from portavox.loadtest.clips import Clip
from portavox.loadtest.traffic import Outcome, Run
from portavox_models.errors import PortavoxError
from portavox_models.results import SAMPLE_RATE

BYTES_PER_SECOND = 2 * SAMPLE_RATE
MESSAGE_BYTES = BYTES_PER_SECOND // 10
PAUSE = bytes(BYTES_PER_SECOND)  # after each clip, so that its turn ends
MAX_STAGGER_SECONDS = 3.0  # the streams start over this long, so that their turns do not all end together
_QUERY = f"encoding=linear16&sample_rate={SAMPLE_RATE}&interim_results=true"


class _Spoken(NamedTuple):
    """A clip and the pause after it, at their place in a stream."""

    clip: Clip
    start: float
    pcm: memoryview

    @property
    def end(self) -> float:
        return self.start + len(self.pcm) / BYTES_PER_SECOND


class Delays:
    """Times one stream's results. A delay runs from when audio was spoken to when its text arrived."""

    def __init__(self) -> None:
        self.words: list[tuple[dict[str, Any], float]] = []  # each final word, and the delay until it showed
        self.finals: list[tuple[float, float]] = []  # the end of each turn, and the delay of its final result
        # Each result that reached further into the audio than all before it: how far, and when it arrived.
        self._reaches: list[float] = []
        self._arrivals: list[float] = []

    def add(self, result: dict[str, Any], arrival: float) -> None:
        """Note a result that arrived so many seconds after the stream began."""
        words = result["channel"]["alternatives"][0]["words"]
        reach = max((word["end"] for word in words), default=0)
        if not self._reaches or reach > self._reaches[-1]:
            self._reaches.append(reach)
            self._arrivals.append(arrival)
        if result["is_final"]:
            for word in words:  # it showed with the first result that got past its middle, however spelled
                shown_at = self._arrivals[bisect_left(self._reaches, (word["start"] + word["end"]) / 2)]
                self.words.append((word, max(0.0, shown_at - word["end"])))
        if result["speech_final"]:
            end = result["start"] + result["duration"]
            self.finals.append((end, arrival - end))


class LiveTarget:
    """A server under test, and the clips that its streams speak in rotation."""

    def __init__(self, url: str, clips: Sequence[Clip], api_key: str | None = None, timeout: float = 120):
        self._address = f"{url.replace('http', 'ws', 1)}/v1/listen?{_QUERY}"
        self._tls = httpx.create_ssl_context() if url.startswith("https") else None
        self._clips = itertools.cycle(clips)
        self._headers = {"Authorization": f"Token {api_key}"} if api_key else {}
        self._timeout = timeout

    async def run_streams(self, streams: int, seconds: float) -> Run:
        """Speak into this many streams at once, each for so long, and return an outcome for each clip."""
        scripts = [list(self._script(seconds)) for _ in range(streams)]  # decoded before the clock starts
        stagger = min(MAX_STAGGER_SECONDS, seconds / 4) / streams
        start = time.monotonic()
        by_stream = await asyncio.gather(
            *(self._run_stream(script, index * stagger) for index, script in enumerate(scripts))
        )
        return Run([outcome for outcomes in by_stream for outcome in outcomes], time.monotonic() - start)

    def _script(self, seconds: float) -> Iterator[_Spoken]:
        """Yield the next clips, until they fill the time. One that is cut short has no reference text."""
        total_bytes = 2 * round(seconds * SAMPLE_RATE)
        position = 0
        while position < total_bytes:
            clip = next(self._clips)
            whole = memoryview(_pcm_with_pause(clip.path))
            pcm = whole[: total_bytes - position]
            is_cut = len(pcm) < len(whole) - len(PAUSE)
            yield _Spoken(replace(clip, text=None) if is_cut else clip, position / BYTES_PER_SECOND, pcm)
            position += len(pcm)

    async def _run_stream(self, script: Sequence[_Spoken], wait_seconds: float) -> list[Outcome]:
        await asyncio.sleep(wait_seconds)
        began = time.monotonic()
        delays = Delays()
        try:
            async with (
                asyncio.timeout(script[-1].end + self._timeout),
                connect(
                    self._address,
                    additional_headers=self._headers,
                    ssl=self._tls,
                    open_timeout=None,
                    ping_interval=None,
                ) as socket,
            ):
                began = time.monotonic()
                status = await _converse(socket, script, began, delays)
        except TimeoutError:
            status = "timeout"
        except InvalidStatus as error:
            status = str(error.response.status_code)
        except (OSError, WebSocketException):
            status = "connection"
        except (ValueError, KeyError, TypeError):
            status = "malformed"
        if status != "200":
            return [Outcome(each.clip, status, began + each.start, 0.0) for each in script]
        return [_outcome(each, began, delays) for each in script]


async def _converse(socket: ClientConnection, script: Sequence[_Spoken], began: float, delays: Delays) -> str:
    """Speak the script while timing the results. Return "200", or the code of the server's error."""
    speaking = asyncio.create_task(_speak(socket, script, began))
    try:
        while (message := json.loads(await socket.recv()))["type"] != "Metadata":
            if message["type"] == "Error":
                return str(message["code"])
            delays.add(message, time.monotonic() - began)
        # A server that drains also sends its Metadata, but before it has had all the audio.
        return "200" if speaking.done() else "closed"
    finally:
        speaking.cancel()
        await asyncio.gather(speaking, return_exceptions=True)


async def _speak(socket: ClientConnection, script: Sequence[_Spoken], began: float) -> None:
    """Send each message when its last sample has been spoken, as a microphone would."""
    for _, start, pcm in script:
        for offset in range(0, len(pcm), MESSAGE_BYTES):
            message = pcm[offset : offset + MESSAGE_BYTES]
            await asyncio.sleep(began + start + (offset + len(message)) / BYTES_PER_SECOND - time.monotonic())
            await socket.send(message)
    await socket.send(json.dumps({"type": "CloseStream"}))


def _outcome(spoken: _Spoken, began: float, delays: Delays) -> Outcome:
    """Return the outcome of one clip, from the words and turns that end in its part of the stream."""
    own = [(word, delay) for word, delay in delays.words if spoken.start < word["end"] <= spoken.end]
    text = "".join(
        (" " if word.get("space_before", True) else "") + word["punctuated_word"] for word, _ in own
    )
    word_delays = [delay for _, delay in own]
    return Outcome(
        spoken.clip,
        "200",
        began + spoken.end,
        max(word_delays, default=0.0),
        text.strip(),
        spoken.end - spoken.start,
        word_delays=word_delays,
        final_delays=[delay for end, delay in delays.finals if spoken.start < end <= spoken.end],
    )


@cache
def _pcm_with_pause(path: Path) -> bytes:
    try:
        with path.open("rb") as file:
            waveform = Recording(file).read()
    except AudioError as error:
        raise PortavoxError(f"{path}: {error}") from error
    pcm: bytes = (waveform.clip(-1, 1) * (2**15 - 1)).astype("<i2").tobytes()
    return pcm + PAUSE
