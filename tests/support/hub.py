"""A stand-in for the Hugging Face Hub, NGC and ModelScope on loopback, with the faults of a bad network."""

import hashlib
import json
import re
import threading
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import unquote

_ROUTE = re.compile(r"/(api/models/|models/|storage/)?([^/]+/[^/]+)(?:/(?:resolve|revision)/([^/]+))?/?(.*)")


class Hub:
    def __init__(self):
        self.repositories = {}  # id, or id@revision -> {file name: bytes}
        self.requests = []  # (method, path, headers)
        self.sent = 0  # bytes of file content sent so far
        self.cuts = []  # for each of the next downloads, the number of bytes after which it is cut off
        self.faults = {}  # a pattern of paths -> a status, "hang" or "drop"; in a list, each is used once
        self.delay = 0  # seconds before a file begins
        self.closing = threading.Event()

    def file_url(self, repository, name):
        return f"{self.storage_url}/storage/{repository}/{name}"

    def downloads(self):
        return [path.rpartition("/")[2] for _, path, _ in self.requests if path.startswith("/storage")]

    def fault(self, path):
        fault = next((fault for pattern, fault in self.faults.items() if re.search(pattern, path)), None)
        return fault.pop(0) if fault and isinstance(fault, list) else fault


def commit_of(version):
    return hashlib.sha1(version.encode()).hexdigest()


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        hub, path = self.server.hub, self.path.partition("?")[0]
        hub.requests.append((self.command, path, self.headers))
        if (fault := hub.fault(path)) in ("hang", "drop"):
            return fault == "hang" and hub.closing.wait()
        if fault:
            return self._reply(fault, b"<html>a proxy's page</html>")
        kind, repository, revision, name = _ROUTE.fullmatch(path).groups()
        if repository not in hub.repositories:
            return self._reply(401, headers={"X-Error-Code": "RepoNotFound"})
        version = repository if revision in (None, "main") else f"{repository}@{unquote(revision)}"
        version = {commit_of(each): each for each in hub.repositories}.get(revision, version)
        if (files := hub.repositories.get(version)) is None:
            return self._reply(404, headers={"X-Error-Code": "RevisionNotFound"})
        if kind == "api/models/":
            listing = {"sha": commit_of(version), "siblings": [{"rfilename": name} for name in files]}
            return self._reply(200, json.dumps(listing).encode())
        if kind == "storage/":
            return self._send_file(hub, files[name])
        facts = {"X-Linked-Etag": hashlib.sha256(files[name]).hexdigest(), "X-Linked-Size": len(files[name])}
        location = hub.file_url(f"{repository}/resolve/{commit_of(version)}", name)
        return self._reply(302, headers=facts | {"Location": location, "X-Repo-Commit": commit_of(version)})

    do_HEAD = do_GET

    def _send_file(self, hub, data):
        hub.closing.wait(hub.delay)
        asked = re.fullmatch(r"bytes=(\d+)-", self.headers.get("Range", ""))
        start = int(asked[1]) if asked else 0
        body = memoryview(data)[start:]
        headers = {"Content-Length": len(body)}
        if asked:
            headers["Content-Range"] = f"bytes {start}-{len(data) - 1}/{len(data)}"
        body = body[: hub.cuts.pop(0)] if hub.cuts else body
        hub.sent += len(body)
        return self._reply(206 if asked else 200, body, headers)

    def _reply(self, status, body=b"", headers=None):
        self.send_response(status)
        for name, value in ({"Content-Length": len(body)} | (headers or {})).items():
            self.send_header(name, value)
        with suppress(ConnectionError):
            self.end_headers()
            self.wfile.write(body if self.command == "GET" else b"")

    def log_message(self, *_):
        pass


@contextmanager
def local_hub():
    """Run the hub. As on the real one, a file's URL redirects to another origin."""
    hub, servers = Hub(), [ThreadingHTTPServer(("127.0.0.1", 0), _Handler) for _ in range(2)]
    hub.url = f"http://127.0.0.1:{servers[0].server_port}"
    hub.storage_url = f"http://localhost:{servers[1].server_port}"
    for server in servers:
        server.hub = hub
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
    try:
        yield hub
    finally:
        hub.closing.set()
        for server in servers:
            server.shutdown()
            server.server_close()
