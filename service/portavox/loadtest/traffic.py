"""Sends requests from a fixed number of clients (closed loop) or at a fixed rate (open loop)."""

import asyncio
import contextlib
import functools
import itertools
import math
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import httpx

from portavox.loadtest.clips import Clip
from portavox_models.errors import PortavoxError

FAILURE_PAUSE_SECONDS = 0.1  # after a failed request, so that clients do not spin on a server that is down


@dataclass(frozen=True)
class Outcome:
    """The result of one request. `status` is the HTTP status, or "timeout", "connection" or "malformed".

    In a live stream it is that of one clip, whose `latency` is the longest delay of a word.
    """

    clip: Clip
    status: str
    due: float  # when it should have been sent, by time.monotonic
    latency: float  # seconds from `due` to the reply
    text: str = ""
    audio_seconds: float = 0.0
    retry_after: float = 0.0
    word_delays: Sequence[float] | None = None  # live only: from the end of each word until it first showed
    final_delays: Sequence[float] = ()  # live only: from the end of each turn to its final result

    @property
    def ok(self) -> bool:
        return self.status == "200"

    @property
    def latencies(self) -> Sequence[float]:
        """Return what it adds to the percentiles: a request's latency, or a live clip's word delays."""
        return [self.latency] if self.word_delays is None else self.word_delays


@dataclass(frozen=True)
class Run:
    """Every request of one level of load, and the time until the last was answered."""

    outcomes: Sequence[Outcome]
    seconds: float


class Target:
    """A server under test, and the clips that are sent to it in rotation."""

    def __init__(self, url: str, clips: Sequence[Clip], api_key: str | None = None, timeout: float = 120):
        # People paste the base URL that they give to an OpenAI client, or the whole route.
        self.url = url.rstrip("/").removesuffix("/audio/transcriptions").removesuffix("/v1")
        self._clips = itertools.cycle(clips)
        self._headers = {"Authorization": f"Bearer {api_key}"} if api_key else {}
        self._timeout = timeout
        self._tls = httpx.create_ssl_context()
        self._read = functools.lru_cache(maxsize=256)(Path.read_bytes)
        self._durations: dict[Path, float] = {}
        self._idle: list[httpx.AsyncClient] = []

    async def __aenter__(self) -> "Target":
        return self

    async def __aexit__(self, *_: object) -> None:
        while self._idle:
            await self._idle.pop().aclose()

    async def describe(self) -> Any:
        """Return the server's /v1/backends reply. Fetching it also checks the address and the key."""
        try:
            with self._connection() as client:
                reply = await client.get(f"{self.url}/v1/backends", timeout=self._timeout)
            return reply.raise_for_status().json()
        except httpx.HTTPStatusError as error:
            hints = {401: ": pass the right --api-key", 503: ": it is not ready"}
            status = error.response.status_code
            raise PortavoxError(f"{error.request.url} answered {status}{hints.get(status, '')}") from None
        except (httpx.HTTPError, httpx.InvalidURL, ValueError) as error:
            raise PortavoxError(f"no Portavox at {self.url}: {str(error) or type(error).__name__}") from None

    async def run_clients(self, clients: int, seconds: float = math.inf, requests: int | None = None) -> Run:
        """Run clients that each send their next request once their last is answered.

        They obey Retry-After.
        """
        start = time.monotonic()
        outcomes: list[Outcome] = []
        request_numbers = itertools.islice(itertools.count(), requests)

        async def client() -> None:
            pause = 0.0
            while time.monotonic() + pause < start + seconds and next(request_numbers, None) is not None:
                await asyncio.sleep(pause)
                outcome = await self._send(time.monotonic())
                outcomes.append(outcome)
                pause = 0.0 if outcome.ok else max(outcome.retry_after, FAILURE_PAUSE_SECONDS)

        await asyncio.gather(*(client() for _ in range(clients)))
        return Run(outcomes, time.monotonic() - start)

    async def run_rate(self, rate: float, seconds: float = math.inf, requests: int | None = None) -> Run:
        """Send requests on a schedule, whatever the server does, and time each from when it was due."""
        start = time.monotonic()
        tasks = []
        for index in itertools.islice(itertools.count(), requests):
            due = start + index / rate
            await asyncio.sleep(min(due, start + seconds) - time.monotonic())
            if index / rate >= seconds:
                break
            tasks.append(asyncio.create_task(self._send(due)))
        return Run(await asyncio.gather(*tasks), time.monotonic() - start)

    async def _send(self, due: float) -> Outcome:
        clip = next(self._clips)
        outcome = functools.partial(Outcome, clip, due=due)
        try:
            async with asyncio.timeout(self._timeout):
                reply = await self._post(clip)
        except (TimeoutError, httpx.HTTPError) as error:
            status = "timeout" if isinstance(error, TimeoutError) else "connection"
            return outcome(status, latency=time.monotonic() - due)
        latency = time.monotonic() - due
        if reply.status_code != 200:
            wait = reply.headers.get("Retry-After", "")
            retry_after = int(wait) if wait.isdecimal() else 0
            return outcome(str(reply.status_code), latency=latency, retry_after=retry_after)
        try:
            text = self._text_of(clip, reply)
        except (ValueError, KeyError, TypeError):
            return outcome("malformed", latency=latency)
        return outcome("200", latency=latency, text=text, audio_seconds=self._durations[clip.path])

    def _text_of(self, clip: Clip, reply: httpx.Response) -> str:
        """Return a reply's text, and remember the clip's duration if this is its first reply."""
        body = reply.json()
        if not isinstance(text := body["text"], str):
            raise TypeError("the text is not a string")
        if clip.path not in self._durations:
            self._durations[clip.path] = float(body["duration"])
        return text

    async def _post(self, clip: Clip) -> httpx.Response:
        # The load test cannot decode audio, so it learns each clip's duration from one verbose_json reply.
        reply_format = "json" if clip.path in self._durations else "verbose_json"
        with self._connection() as client:
            return await client.post(
                f"{self.url}/v1/audio/transcriptions",
                files={"file": ("clip", self._read(clip.path))},
                data={"response_format": reply_format},
            )

    @contextlib.contextmanager
    def _connection(self) -> Iterator[httpx.AsyncClient]:
        """Lend a client that has one connection.

        httpx scans its whole pool on each request, which is slow.
        """
        if not self._idle:
            # Drop idle connections before the server does: reusing one as it closes would count as an error.
            limits = httpx.Limits(keepalive_expiry=2)
            self._idle.append(
                httpx.AsyncClient(headers=self._headers, verify=self._tls, timeout=None, limits=limits)
            )
        client = self._idle.pop()
        try:
            yield client
        finally:
            self._idle.append(client)
