"""A stand-in for the Hugging Face Hub and NGC on loopback, with the faults of a bad network."""

import hashlib
import json
import re
import threading
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

COMMIT = "c0ffee" + "0" * 34


class Hub:
    def __init__(self):
        self.repositories = {}  # id -> {file name: bytes}
        self.commit = COMMIT
        self.requests = []  # (method, path, headers)
        self.sent = 0  # bytes of files
        self.cuts = []  # for each coming download, after how many bytes it breaks off
        self.status = {}  # a pattern of paths -> the status that they get, or "hang"
        self.ranges, self.corrupt = True, False
        self.closing = threading.Event()

    def file_url(self, repository, name):
        return f"{self.storage_url}/storage/{repository}/{name}"

    def downloads(self):
        return [path.rpartition("/")[2] for _, path, _ in self.requests if path.startswith("/storage")]


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        hub, path = self.server.hub, self.path.partition("?")[0]
        hub.requests.append((self.command, path, self.headers))
        status = next((status for pattern, status in hub.status.items() if re.search(pattern, path)), None)
        if status == "hang":
            return hub.closing.wait()
        if status:
            return self._reply(status, b"<html>a proxy's page</html>")
        route = re.fullmatch(r"/(api/models/|storage/)?([^/]+/[^/]+)(?:/resolve/\w+)?/?(.*)", path)
        kind, repository, name = route.groups()
        if (files := hub.repositories.get(repository)) is None:
            return self._reply(401, headers={"X-Error-Code": "RepoNotFound"})
        if kind == "api/models/":
            listing = {"id": repository, "sha": hub.commit, "siblings": [{"rfilename": n} for n in files]}
            return self._reply(200, json.dumps(listing).encode())
        if kind == "storage/":
            return self._send_file(hub, files[name])
        facts = {"X-Linked-Etag": hashlib.sha256(files[name]).hexdigest(), "X-Linked-Size": len(files[name])}
        place = {"Location": hub.file_url(repository, name), "X-Repo-Commit": hub.commit}
        return self._reply(302, headers=facts | place)

    do_HEAD = do_GET

    def _send_file(self, hub, data):
        asked = re.fullmatch(r"bytes=(\d+)-", self.headers.get("Range", "")) if hub.ranges else None
        start = int(asked[1]) if asked else 0
        if start >= len(data):
            return self._reply(416)
        body = (data[::-1] if hub.corrupt else data)[start:]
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
    """As on the real Hub, files come by a redirect from another origin."""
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
