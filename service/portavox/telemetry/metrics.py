"""Every Prometheus metric. Dashboards depend on these names: add freely, rename nothing."""

from collections.abc import Iterator
from typing import TYPE_CHECKING

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, Metric, ProcessCollector

if TYPE_CHECKING:
    from portavox_models.accelerator.report import DeviceReport

_SECONDS = (0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60, 300, 1800)
_FACTORS = (0.0001, 0.00025, 0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5)
_SIZES = (1, 2, 4, 8, 16, 32, 64, 128, 256)


class ModelMetrics:
    """What is counted for each model. The labels that name it are added at each scrape, once it is loaded."""

    def __init__(self) -> None:
        self._registry = CollectorRegistry()
        self._labels: dict[str, str] = {}
        self._backend: DeviceReport | None = None

        self.audio = self._counter("audio_seconds", "Audio transcribed or scored.")
        self.compute = self._counter("compute_seconds", "Time the device spent on batches.")
        self.padding = self._counter("padding_seconds", "Padding that was computed beside the audio.")
        self.heard_again = self._counter("heard_again_seconds", "Audio run again, since it lacked words.")
        self.missed = self._counter("missed_speech_seconds", "Voice that got no words even so.")
        self.voice_prints = self._counter("speaker_seconds", "Speech run through the speaker model.")
        self.wins = self._counter("ensemble_wins", "Pieces for which the ensemble chose a model.", "winner")
        self.requests = self._counter("requests", "Requests answered.", "route", "status")

        self.real_time_factor = self._histogram("real_time_factor", "Compute over audio time.", _FACTORS)
        self.batch_size = self._histogram("batch_size", "Clips in a batch.", _SIZES)
        self.queue_wait = self._histogram("queue_wait_seconds", "A clip's wait for the device.", _SECONDS)
        self.latency = self._histogram("request_duration_seconds", "Time to answer.", _SECONDS, "route")

        self.loaded = self._gauge("model_loaded", "1 while the model is in memory.")
        self.batch_budget = self._gauge("batch_budget_seconds", "Most padded audio in a batch.")
        self._fallbacks = self._gauge("fallbacks", "1 for each fallback in force.", "operation")
        self._fallbacks.labels("")  # a series at 0, so that a sum has a value on a healthy device

    def _label(self, model: str, backend: "DeviceReport") -> None:
        self._labels = {
            "backend": backend.backend,
            "device": backend.device,
            "precision": backend.precision,
            "model": model,
        }
        self._backend = backend

    def _labelled(self) -> Iterator[Metric]:
        for fallback in self._backend.fallbacks if self._backend else ():  # a late graph capture can add one
            self._fallbacks.labels(fallback.operation).set(1)
        for metric in self._registry.collect():
            metric.samples = [
                sample._replace(labels=self._labels | sample.labels)
                for sample in metric.samples
                if not sample.name.endswith("_created")
            ]
            yield metric

    def _counter(self, name: str, meaning: str, *labels: str) -> Counter:
        return Counter(f"portavox_{name}", meaning, labels, registry=self._registry)

    def _gauge(self, name: str, meaning: str, *labels: str) -> Gauge:
        return Gauge(f"portavox_{name}", meaning, labels, registry=self._registry)

    def _histogram(self, name: str, meaning: str, buckets: tuple[float, ...], *labels: str) -> Histogram:
        return Histogram(f"portavox_{name}", meaning, labels, registry=self._registry, buckets=buckets)


class Metrics(ModelMetrics):
    """A collector. What all models share is counted once, under the default model's labels."""

    def __init__(self) -> None:
        super().__init__()
        self._process = ProcessCollector(registry=None)
        self._models: dict[str, ModelMetrics] = {}

        self.dropped_jobs = self._counter("dropped_jobs", "Clips that left the queue unrun.", "reason")
        for reason in ("abandoned", "expired", "partial"):
            self.dropped_jobs.labels(reason)  # `rate` misses the first event of a series that was absent

        self.ready = self._gauge("ready", "1 while /readyz answers 200.")
        self.in_flight = self._gauge("requests_in_flight", "Uploads being received or answered.")
        self.sessions = self._gauge("sessions", "Live sessions that are open.")
        self.queue_depth = self._gauge("queue_depth", "Clips waiting for the device.")
        self.queue_audio = self._gauge("queue_audio_seconds", "Audio waiting for the device.")
        self.memory_used = self._gauge("device_memory_used_bytes", "Device memory this process uses.")
        self._memory_capacity = self._gauge("device_memory_capacity_bytes", "The device's memory.")

    def describe(self, model: str, backend: "DeviceReport") -> None:
        """The first model to be described is the default."""
        if model not in self._models:
            self._models[model] = ModelMetrics() if self._models else self
        self._models[model]._label(model, backend)
        self._memory_capacity.set(backend.memory_bytes)

    def of(self, model: str) -> ModelMetrics:
        return self._models[model]

    def collect(self) -> Iterator[Metric]:
        yield from self._process.collect()
        families = {metric.name: metric for metric in self._labelled()}
        for extra in list(self._models.values())[1:]:
            for metric in extra._labelled():
                families[metric.name].samples += metric.samples
        yield from families.values()
