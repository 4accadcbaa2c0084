"""The images' health check: succeed when the server in this container is ready."""

import http.client
import os
import ssl
import sys

host = os.environ.get("PORTAVOX_HOST") or "127.0.0.1"
host = {"0.0.0.0": "127.0.0.1", "::": "::1"}.get(host, host)
port = int(os.environ.get("PORTAVOX_PORT") or 8000)
if os.environ.get("PORTAVOX_TLS_CERT"):
    context = ssl.create_default_context()
    context.check_hostname = False  # the certificate names the service, not this container's loopback
    context.verify_mode = ssl.CERT_NONE
    connection = http.client.HTTPSConnection(host, port, timeout=5, context=context)
else:
    connection = http.client.HTTPConnection(host, port, timeout=5)
try:
    connection.request("GET", "/readyz")
    status = connection.getresponse().status
except (OSError, http.client.HTTPException) as error:
    sys.exit(f"no answer: {error}")
sys.exit(0 if status == 200 else f"not ready: {status}")
