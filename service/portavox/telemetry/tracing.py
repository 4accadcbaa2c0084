"""Exports OpenTelemetry spans if the environment names a collector, and otherwise does nothing.

Like the log, spans never hold audio, text, a form field, a query or an exception's message.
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

MAX_FLUSH_SECONDS = 5  # how long a slow collector may delay the end of the process
_NO_SPAN = nullcontext()
# Either option would copy an exception's message into the span.
_WITHOUT_EXCEPTIONS: dict[str, Any] = {"record_exception": False, "set_status_on_exception": False}
_ATTRIBUTE_NAMES = {  # OpenTelemetry's standard names for the fields of a request's log line
    "method": "http.request.method",
    "route": "http.route",
    "status": "http.response.status_code",
    "code": "error.type",
}

_tracer: "Tracer | None" = None


@contextmanager
def exporting() -> Iterator[None]:
    """Export spans within the block.

    A bad OTEL_ variable gives only a warning, since a platform may set these for every pod.
    """
    global _tracer
    try:
        provider = _provider() if _is_wanted() else None
    except (ValueError, ImportError) as error:  # the exporter is not installed in the device kit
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
        flushing.join(MAX_FLUSH_SECONDS)


def is_on() -> bool:
    return _tracer is not None


def request(name: str, headers: Iterable[tuple[bytes, bytes]] = ()) -> AbstractContextManager[object]:
    """Open a request's root span, in the trace that its headers name or else in a new one."""
    if _tracer is None:
        return _NO_SPAN
    from opentelemetry import context, propagate, trace

    carrier: dict[str, list[str]] = {}
    for header, value in headers:
        carrier.setdefault(header.decode("latin-1"), []).append(value.decode("latin-1"))
    caller = propagate.extract(carrier, context.Context())
    return _tracer.start_as_current_span(name, caller, trace.SpanKind.SERVER, **_WITHOUT_EXCEPTIONS)


def annotate_request(request_id: str, fields: Mapping[str, Any]) -> dict[str, str]:
    """Copy the fields of a request's log line to its span, and return the `trace_id` field for that line."""
    if _tracer is None:
        return {}
    from opentelemetry import trace

    current = trace.get_current_span()
    if not current.is_recording():
        return {}
    current.set_attributes(
        {standard: fields[name] for name, standard in _ATTRIBUTE_NAMES.items() if name in fields}
    )
    current.set_attribute("portavox.request_id", request_id)
    failed_while_streaming = fields["status"] < 400 and "code" in fields
    if fields["status"] >= 500 or failed_while_streaming:
        current.set_status(trace.StatusCode.ERROR)
    return {"trace_id": trace.format_trace_id(current.get_span_context().trace_id)}


def span(name: str) -> AbstractContextManager[object]:
    """Open a child of the current span."""
    return _NO_SPAN if _tracer is None else _tracer.start_as_current_span(name, **_WITHOUT_EXCEPTIONS)


def record(
    name: str, start: float, end: float, attributes: Mapping[str, Any] | None = None, failed: bool = False
) -> None:
    """Record a span that is already over, between two readings of `time.monotonic`."""
    if _tracer is None:
        return
    from opentelemetry import trace

    clock_offset_ns = time.time_ns() - time.monotonic_ns()
    named = {f"portavox.{key}": value for key, value in (attributes or {}).items()}
    past = _tracer.start_span(name, attributes=named, start_time=clock_offset_ns + round(start * 1e9))
    if failed:
        past.set_status(trace.StatusCode.ERROR)
    past.end(clock_offset_ns + round(end * 1e9))


def _is_wanted() -> bool:
    """Return whether the environment asks for tracing. Raise ValueError for an unsupported setting."""
    exporter = os.getenv("OTEL_TRACES_EXPORTER", "").strip().lower()
    endpoint = _otlp_variable("ENDPOINT")
    is_disabled = os.getenv("OTEL_SDK_DISABLED", "").strip().lower() == "true"
    if is_disabled or exporter == "none" or not (exporter or endpoint):
        return False
    if exporter not in ("", "otlp"):
        raise ValueError("OTEL_TRACES_EXPORTER must be otlp or none")
    if _otlp_variable("PROTOCOL") not in ("", "http/protobuf"):
        raise ValueError("OTEL_EXPORTER_OTLP_PROTOCOL must be http/protobuf, which is usually on port 4318")
    if endpoint and urlsplit(endpoint).scheme not in ("http", "https"):
        raise ValueError("OTEL_EXPORTER_OTLP_ENDPOINT must begin with http:// or https://")
    return True


def _otlp_variable(option: str) -> str:
    """Read an OTLP variable. The one for traces wins over the general one."""
    return (
        os.getenv(f"OTEL_EXPORTER_OTLP_TRACES_{option}") or os.getenv(f"OTEL_EXPORTER_OTLP_{option}", "")
    ).strip()


def _provider() -> "TracerProvider":
    """Build a private provider. Through the global one, libraries would add spans with paths and queries."""
    from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
    from opentelemetry.sdk.resources import OTELResourceDetector, Resource
    from opentelemetry.sdk.trace import TracerProvider
    from opentelemetry.sdk.trace.export import BatchSpanProcessor

    ours = Resource.create({"service.name": "portavox", "service.version": version("portavox")})
    provider = TracerProvider(resource=ours.merge(OTELResourceDetector().detect()), shutdown_on_exit=False)
    provider.add_span_processor(BatchSpanProcessor(OTLPSpanExporter()))
    return provider
