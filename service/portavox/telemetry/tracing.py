"""OpenTelemetry spans, for a server whose environment names a collector. Any other makes none.

Spans hold what the log holds: never audio, text, a form field, a query or an exception's message.
"""

import logging
import os
import threading
import time
from collections.abc import Iterable, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager, nullcontext
from importlib.metadata import version
from typing import TYPE_CHECKING, Any
from urllib.parse import urlsplit

if TYPE_CHECKING:
    from opentelemetry.sdk.trace import TracerProvider
    from opentelemetry.trace import Tracer

log = logging.getLogger(__name__)

_LAST_EXPORT = 5  # seconds for which a collector may hold up the end of the process
_NOTHING = nullcontext()
_PRIVATE: dict[str, Any] = {"record_exception": False, "set_status_on_exception": False}  # both quote it
_CONVENTIONS = {  # the standard names of a log line's fields
    "method": "http.request.method",
    "route": "http.route",
    "status": "http.response.status_code",
    "code": "error.type",
}

_tracer: "Tracer | None" = None


@contextmanager
def exporting() -> Iterator[None]:
    """Trace within the block. A platform may set these variables for every pod, so a bad one only warns."""
    global _tracer
    try:
        provider = _provider() if _is_wanted() else None
    except (ValueError, ImportError) as error:  # the device kit has no exporter
        log.warning("Tracing is off: %s", error)
        provider = None
    if provider is None:
        yield
        return
    _tracer = provider.get_tracer("portavox", version("portavox"))
    log.info("Tracing is on")
    try:
        yield
    finally:
        _tracer = None
        flushing = threading.Thread(target=provider.shutdown, daemon=True)
        flushing.start()
        flushing.join(_LAST_EXPORT)


def is_on() -> bool:
    return _tracer is not None


def request(name: str, headers: Iterable[tuple[bytes, bytes]] = ()) -> AbstractContextManager[object]:
    """A server's span, in the trace that the headers name or else in a new one."""
    if _tracer is None:
        return _NOTHING
    from opentelemetry import context, propagate, trace

    carrier: dict[str, list[str]] = {}
    for header, value in headers:
        carrier.setdefault(header.decode("latin-1"), []).append(value.decode("latin-1"))
    caller = propagate.extract(carrier, context.Context())
    return _tracer.start_as_current_span(name, caller, trace.SpanKind.SERVER, **_PRIVATE)


def conclude(request_id: str, fields: Mapping[str, Any]) -> dict[str, str]:
    """Describe the request's span by the fields of its log line. Returns those that lead back to the span."""
    if _tracer is None:
        return {}
    from opentelemetry import trace

    if not (current := trace.get_current_span()).is_recording():
        return {}
    current.set_attributes(
        {standard: fields[name] for name, standard in _CONVENTIONS.items() if name in fields}
    )
    current.set_attribute("portavox.request_id", request_id)
    if fields["status"] >= 500 or (fields["status"] < 400 and "code" in fields):  # a stream that broke off
        current.set_status(trace.StatusCode.ERROR)
    return {"trace_id": trace.format_trace_id(current.get_span_context().trace_id)}


def span(name: str) -> AbstractContextManager[object]:
    return _NOTHING if _tracer is None else _tracer.start_as_current_span(name, **_PRIVATE)


def record(
    name: str, start: float, end: float, attributes: Mapping[str, Any] | None = None, failed: bool = False
) -> None:
    """A span that is already over, between two readings of `time.monotonic`."""
    if _tracer is None:
        return
    from opentelemetry import trace

    epoch = time.time_ns() - time.monotonic_ns()
    named = {f"portavox.{key}": value for key, value in (attributes or {}).items()}
    past = _tracer.start_span(name, attributes=named, start_time=epoch + round(start * 1e9))
    if failed:
        past.set_status(trace.StatusCode.ERROR)
    past.end(epoch + round(end * 1e9))


def _is_wanted() -> bool:
    """Raises ValueError for a wish that cannot be met."""
    exporter, endpoint = os.getenv("OTEL_TRACES_EXPORTER", "").strip().lower(), _otlp("ENDPOINT")
    is_disabled = os.getenv("OTEL_SDK_DISABLED", "").strip().lower() == "true"
    if is_disabled or exporter == "none" or not (exporter or endpoint):
        return False
    if exporter not in ("", "otlp"):
        raise ValueError("OTEL_TRACES_EXPORTER must be otlp or none")
    if _otlp("PROTOCOL") not in ("", "http/protobuf"):
        raise ValueError("OTEL_EXPORTER_OTLP_PROTOCOL must be http/protobuf, which is usually on port 4318")
    if endpoint and urlsplit(endpoint).scheme not in ("http", "https"):
        raise ValueError("OTEL_EXPORTER_OTLP_ENDPOINT must begin with http:// or https://")
    return True


def _otlp(option: str) -> str:
    return (
        os.getenv(f"OTEL_EXPORTER_OTLP_TRACES_{option}") or os.getenv(f"OTEL_EXPORTER_OTLP_{option}", "")
    ).strip()


def _provider() -> "TracerProvider":
    """Not the global one, through which libraries would add spans of their own, with paths and queries."""
    from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
    from opentelemetry.sdk.resources import OTELResourceDetector, Resource
    from opentelemetry.sdk.trace import TracerProvider
    from opentelemetry.sdk.trace.export import BatchSpanProcessor

    ours = Resource.create({"service.name": "portavox", "service.version": version("portavox")})
    provider = TracerProvider(resource=ours.merge(OTELResourceDetector().detect()), shutdown_on_exit=False)
    provider.add_span_processor(BatchSpanProcessor(OTLPSpanExporter()))
    return provider
