"""Stands in for ModelScope while an image is built: prints its URL, and then serves the speaker model."""

from http.server import BaseHTTPRequestHandler, HTTPServer

from portavox_models.checkpoints.speaker_model import FILE, REPOSITORY, REVISION
from support.speaker_model import speaker_model


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        if self.path != f"/models/{REPOSITORY}/resolve/{REVISION}/{FILE}":
            self.send_error(404)
            return
        self.send_response(200)
        self.end_headers()
        self.wfile.write(speaker_model().read_bytes())


if __name__ == "__main__":
    speaker_model()  # fetched now, so that a build does not wait for it
    server = HTTPServer(("127.0.0.1", 0), Handler)
    print(f"http://127.0.0.1:{server.server_port}", flush=True)
    server.serve_forever()
