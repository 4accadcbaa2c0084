"""Metrics, the request's log line, and spans."""

from prometheus_client.parser import text_string_to_metric_families

from support.collector import attributes
from support.server import wait_until
from surface.facts.common import CLIP, fields

TRACE_ID = "0af7651916cd43dd8448eb211c80319c"
NAMED_LABELS = ("reason", "route")  # whose values are names too


def facts(server, collector):
    headers = {"traceparent": f"00-{TRACE_ID}-b7ad6b7169203331-01", "X-Request-Id": "mine"}
    server.transcribe(CLIP["path"], headers=headers)
    yield from log_line(server)
    yield from spans(collector)
    yield from metrics(server)


def log_line(server):
    [line] = wait_until(lambda: [line for line in server.records() if line.get("request_id") == "mine"])
    yield from fields("log: request", line)


def spans(collector):
    root, children = collector.trace(TRACE_ID)
    for span in (root, *children):
        yield f"span {span.name} is sent"
        yield from (f"span {span.name} has {name}" for name in attributes(span))
    yield from (
        f"spans come from {attributes(each.resource)['service.name']}" for each in collector.exports()
    )
    for span in collector.spans():
        if span.kind == span.SPAN_KIND_SERVER:
            yield f"span {span.name} is sent"


def metrics(server):
    for family in text_string_to_metric_families(server.client.get("/metrics").text):
        for sample in family.samples:
            if not sample.name.startswith("portavox_"):
                continue
            yield f"metric {sample.name} is a {family.type}"
            for label, value in sample.labels.items():
                yield f"metric {sample.name} has the label {label}"
                if family.type == "counter" and label in NAMED_LABELS:
                    yield f"metric {sample.name} has {label}={value}"
