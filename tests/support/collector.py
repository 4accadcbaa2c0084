"""An OpenTelemetry collector on a free loopback port, which speaks OTLP over HTTP."""

import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest

from support.server import wait_until


def attributes(holder):
    return {each.key: getattr(each.value, each.value.WhichOneof("value")) for each in holder.attributes}


class Collector(ThreadingHTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.bodies = []
        self.env = {
            "OTEL_EXPORTER_OTLP_ENDPOINT": f"http://127.0.0.1:{self.server_port}",
            "OTEL_BSP_SCHEDULE_DELAY": "20",
            "no_proxy": "127.0.0.1",
        }

    def exports(self):
        requests = map(ExportTraceServiceRequest.FromString, list(self.bodies))
        return [each for request in requests for each in request.resource_spans]

    def spans(self):
        return [span for each in self.exports() for scope in each.scope_spans for span in scope.spans]

    def trace(self, trace_id):
        """Wait for the server's span of a trace, which ends last. Return it and the other spans."""

        def own():
            return [span for span in self.spans() if span.trace_id.hex() == trace_id]

        [root] = wait_until(
            lambda: [span for span in own() if span.kind == span.SPAN_KIND_SERVER], "the trace"
        )
        return root, [span for span in own() if span != root]


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        body = self.rfile.read(int(self.headers["Content-Length"]))
        if is_traces := self.path == "/v1/traces":
            self.server.bodies.append(body)
        self.send_response(200 if is_traces else 404)
        self.send_header("Content-Length", "0")
        self.end_headers()

    def log_message(self, *_):
        pass


@contextmanager
def collecting():
    with Collector() as collector:
        threading.Thread(target=collector.serve_forever, args=[0.02], daemon=True).start()
        try:
            yield collector
        finally:
            collector.shutdown()
