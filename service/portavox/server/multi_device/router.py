"""The router of a multi-device server holds the port, and gives each request to the least loaded worker."""

import asyncio
import logging
from collections import Counter
from collections.abc import Callable, Sequence

from starlette.responses import JSONResponse, Response
from starlette.types import ASGIApp, Receive, Scope, Send

from portavox.engine import State, UnavailableError
from portavox.server.api_keys import Keys
from portavox.server.app import PATHS
from portavox.server.errors import as_api_error
from portavox.server.middleware.cors import Cors
from portavox.server.middleware.request_context import RequestContext
from portavox.server.multi_device import status
from portavox.server.multi_device.devices import is_all
from portavox.server.multi_device.relay import BASE_LOAD, Relay, WorkerLostError
from portavox.server.multi_device.supervisor import DOWN, Supervisor
from portavox.server.port import Port
from portavox.server.process import run_loop, stop_signal
from portavox.settings import Settings
from portavox_models.errors import DeviceError

log = logging.getLogger(__name__)

# If the two least loaded workers refuse a request, the rest would too, and each refusal costs them time.
_MAX_HTTP_ATTEMPTS = 2
# Ready workers are tried first, and then draining ones. The others come last, only to say why they refuse.
_STATUS_RANK = {State.READY.value: 0, "draining": 1}


class Router:
    """The parent process's ASGI application. It answers the probes itself, and relays the rest."""

    def __init__(self, settings: Settings, devices: Sequence[str]) -> None:
        self.keys = Keys(settings)
        self._port = Port(settings, self.keys)
        self.url = self._port.url
        self._settings = settings
        self._changed = asyncio.Event()
        self._workers = [
            Supervisor(settings.model_copy(update={"device": each}), number, len(devices), self._changed.set)
            for number, each in enumerate(devices)
        ]
        self._round_robin = list(self._workers)  # least recently chosen first, which breaks ties in load
        self._metrics = status.MergedMetrics(self._workers)
        self._is_stopping = False

    @property
    def description(self) -> str:
        """The workers' models, devices and precisions, in words. Identical workers are counted."""
        counts = Counter(worker.description for worker in self._workers if worker.description)
        return " and ".join(text if n == 1 else f"{text} ({n} workers)" for text, n in counts.items())

    def run(self, on_ready: Callable[[], None]) -> None:
        """Serve until a signal asks to stop. Raises if the workers cannot start, or one fails to drain."""
        run_loop(self._serve(on_ready))

    async def _serve(self, on_ready: Callable[[], None]) -> None:
        stop = asyncio.create_task(stop_signal().wait())
        http = asyncio.create_task(self._port.serve(self))
        supervising = [asyncio.create_task(worker.run()) for worker in self._workers]
        if self._port.wyoming:
            from portavox.server.multi_device import wyoming

            self._wyoming = asyncio.create_task(
                wyoming.serve(self._port.wyoming, self._by_load, self._unavailable)
            )
        starting = asyncio.create_task(self._wait_until_ready(on_ready))
        await asyncio.wait([stop, http, starting, *supervising], return_when=asyncio.FIRST_COMPLETED)

        log.info("Finishing accepted work")
        self._is_stopping = True
        for worker in self._workers:
            worker.stop()
        await asyncio.gather(*supervising)
        self._port.stop.set()
        await http
        if starting.done():
            starting.result()
        for worker in self._workers:
            if not worker.has_drained:
                raise DeviceError(f"A worker did not finish its work. {worker.failure}")
        log.info("Stopped")

    async def _wait_until_ready(self, on_ready: Callable[[], None]) -> None:
        """Call `on_ready` once the workers have loaded, and then wait for ever. Raises if they cannot load.

        Every device that was named must load. With `--device all` one is enough, and the others are retried.
        """
        while True:
            failed = [worker for worker in self._workers if worker.cannot_load and not worker.description]
            fatal_failures = len(self._workers) if is_all(self._settings.device) else 1
            if len(failed) >= fatal_failures:
                raise DeviceError(failed[0].failure)
            if all(worker.description or worker in failed for worker in self._workers):
                break
            await self._changed.wait()
            self._changed.clear()
        on_ready()
        await asyncio.Future()

    def _by_load(self) -> list[Supervisor]:
        """Return the workers that are up, in the order in which to try them for a new request."""
        workers = [worker for worker in self._round_robin if worker.status != DOWN]
        workers.sort(key=lambda worker: (_STATUS_RANK.get(worker.status, 2), worker.load // BASE_LOAD))
        if workers:
            self._round_robin.remove(workers[0])
            self._round_robin.append(workers[0])
        return workers

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        try:
            match scope.get("method"), scope["path"]:
                case "GET", "/healthz":
                    await self._reply(self._liveness(), scope, receive, send)
                case "GET", "/readyz":
                    await self._reply(self._readiness(), scope, receive, send)
                case "GET", "/metrics":
                    await self._reply(await self._metrics.scrape(), scope, receive, send)
                case "GET", "/v1/backends":
                    if not (reply := await status.backends(self._workers, scope)):
                        raise self._unavailable()
                    await reply(scope, receive, send)
                case _:
                    await self._relay(scope, receive, send)
        except UnavailableError as error:
            context = await self._reply(as_api_error(error).response(), scope, receive, send)
            self._report(scope, error.code, context.id)

    async def _relay(self, scope: Scope, receive: Receive, send: Send) -> None:
        """Offer a request to the workers in order, until one answers it."""
        relay = Relay(scope, receive, send)
        workers = self._by_load()
        if scope["type"] == "http":
            del workers[_MAX_HTTP_ATTEMPTS:]
        try:
            for worker, following in zip(workers, [*workers[1:], None], strict=False):
                if await relay.offer(worker, may_refuse=bool(following and following.status in _STATUS_RANK)):
                    return
        except WorkerLostError as lost:
            if not relay.reply:
                raise
            await relay.abort(as_api_error(lost))
            self._report(scope, lost.code, dict(relay.reply["headers"]).get(b"x-request-id", b"").decode())
        else:
            raise self._unavailable()

    def _status(self) -> str:
        if self._is_stopping:
            return "draining"
        is_ready = any(worker.status == State.READY for worker in self._workers)
        return State.READY if is_ready else State.LOADING

    def _unavailable(self) -> UnavailableError:
        if self._is_stopping:
            return UnavailableError("The server is shutting down. Try again.", "draining")
        return UnavailableError("The model is still loading. Try again shortly.", State.LOADING)

    def _liveness(self) -> Response:
        if all(worker.cannot_load for worker in self._workers):
            raise UnavailableError("No worker can be started again: restart the server.", State.LOST)
        return JSONResponse({"status": self._status()})

    def _readiness(self) -> Response:
        if self._status() != State.READY:
            raise self._unavailable()
        return JSONResponse({"status": State.READY})

    async def _reply(self, reply: ASGIApp, scope: Scope, receive: Receive, send: Send) -> RequestContext:
        """Send the router's own reply, with the request id and CORS headers that a worker would add."""
        if origins := self._settings.cors_origin:
            reply = Cors(reply, origins)
        context = RequestContext(scope, send)
        await reply(scope, receive, context.send)
        return context

    def _report(self, scope: Scope, code: str, request_id: str) -> None:
        """Log and count a 503 that no worker has seen through."""
        route = scope["path"] if scope["path"] in PATHS else "other"
        self._metrics.requests.labels(route, 503).inc()
        fields = {"request_id": request_id, "method": scope.get("method", "GET"), "route": route}
        level = logging.DEBUG if route in ("/healthz", "/readyz") else logging.INFO
        log.log(level, "request", extra={"fields": fields | {"status": 503, "code": code}})
