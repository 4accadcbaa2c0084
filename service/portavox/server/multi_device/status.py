"""Merges the workers' /metrics and /v1/backends into one reply each."""

import asyncio
import json
from collections.abc import Awaitable, Callable, Iterable, Iterator, Sequence
from contextlib import closing, suppress
from dataclasses import dataclass
from itertools import chain
from typing import TypeVar

from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4, Counter, Metric, ProcessCollector, generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily
from starlette.responses import JSONResponse, Response
from starlette.types import Scope

from portavox.server.multi_device.channel import METRICS, Channel
from portavox.server.multi_device.supervisor import DOWN, Supervisor

# Half of Prometheus's scrape timeout, so that one stuck worker does not hide the others.
_ANSWER_TIMEOUT_SECONDS = 5
_SHARED_LABELS = ("backend", "precision", "model")
_Answer = TypeVar("_Answer")


async def _ask_all(
    workers: Sequence[Supervisor], question: Scope, read: Callable[[Channel], Awaitable[_Answer]]
) -> dict[int, _Answer]:
    """Send `question` to every worker that is up, and return the timely answers by worker number."""
    answers: dict[int, _Answer] = {}

    async def ask(worker: Supervisor) -> None:
        with suppress(EOFError, OSError):
            async with asyncio.timeout(_ANSWER_TIMEOUT_SECONDS):
                with closing(await worker.connect()) as channel:
                    await channel.send(question)
                    answers[worker.number] = await read(channel)

    await asyncio.gather(*(ask(worker) for worker in workers if worker.status != DOWN))
    return dict(sorted(answers.items()))


async def backends(workers: Sequence[Supervisor], scope: Scope) -> Response | None:
    """Return the merged /v1/backends reply, or None if no worker answers. The workers check the API key."""

    async def read(channel: Channel) -> Response:
        start, body = await channel.receive(), await channel.receive()
        headers = {name.decode(): value.decode("latin-1") for name, value in start["headers"]}
        return Response(body["body"], start["status"], headers)

    replies = await _ask_all(workers, scope, read)
    if not (good := {number: reply for number, reply in replies.items() if reply.status_code == 200}):
        return next(iter(replies.values()), None)
    lists = {number: json.loads(bytes(reply.body))["data"] for number, reply in good.items()}
    data = [entry | {"worker": number} for number, entries in lists.items() for entry in entries]
    headers = good[min(good)].headers
    del headers["content-length"]
    return JSONResponse({"object": "list", "data": data}, headers=headers)


class MergedMetrics:
    """Every worker's metrics and the router's, told apart by the label `worker` ("front" for the router)."""

    def __init__(self, workers: Sequence[Supervisor]) -> None:
        self.requests = Counter("portavox_requests", "Requests answered.", ["route", "status"], registry=None)
        self._process = ProcessCollector(registry=None)
        self._workers = workers
        self._labels: dict[str, str] = {}

    async def scrape(self) -> Response:
        answers = await _ask_all(self._workers, {"type": METRICS}, Channel.receive)
        sources = {str(number): answer["metrics"] for number, answer in answers.items()}
        self._labels = self._labels or _shared_labels(sources.values())
        sources["front"] = list(self._router_metrics(answered=answers.keys()))
        text = await asyncio.to_thread(generate_latest, _MergingCollector(sources))
        return Response(text, media_type=CONTENT_TYPE_PLAIN_0_0_4)

    def _router_metrics(self, answered: Iterable[int]) -> Iterator[Metric]:
        yield from self._process.collect()
        # Give the router's errors the workers' labels, so that a query by backend or model includes them.
        for requests in self.requests.collect():
            requests.samples = [each._replace(labels=self._labels | each.labels) for each in requests.samples]
            yield requests
        labels = ["worker", "device"]
        ready = GaugeMetricFamily("portavox_ready", "1 while /readyz answers 200.", labels=labels)
        restarts = CounterMetricFamily("portavox_worker_restarts", "Times a worker has ended.", labels=labels)
        for worker in self._workers:
            restarts.add_metric([str(worker.number), worker.device], worker.restarts)
            if worker.number not in answered:
                ready.add_metric([str(worker.number), worker.device], 0)
        yield from (ready, restarts)


def _shared_labels(workers: Iterable[list[Metric]]) -> dict[str, str]:
    """Return the backend, precision and model labels of the first worker that is ready."""
    for metric in chain.from_iterable(workers):
        if metric.name == "portavox_ready" and metric.samples[0].value:
            return {name: metric.samples[0].labels[name] for name in _SHARED_LABELS}
    return {}


@dataclass
class _MergingCollector:
    """A Prometheus collector that groups all sources' samples by metric, as the text format requires."""

    sources: dict[str, list[Metric]]

    def collect(self) -> Iterator[Metric]:
        joined: dict[str, Metric] = {}
        for worker, metrics in self.sources.items():
            for metric in metrics:
                whole = joined.setdefault(metric.name, Metric(metric.name, metric.documentation, metric.type))
                whole.samples += [
                    sample._replace(labels={"worker": worker} | sample.labels)
                    for sample in metric.samples
                    if not sample.name.endswith("_created")
                ]
        yield from joined.values()
