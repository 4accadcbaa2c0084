"""Builds the ASGI application from the routes and the middleware.

The middleware is plain ASGI, because Starlette's `BaseHTTPMiddleware` would slow every request.
"""

from importlib.metadata import version
from typing import NoReturn

from fastapi import FastAPI, Request
from starlette.exceptions import HTTPException

from portavox.server import web
from portavox.server.api_keys import Keys
from portavox.server.lazy_jobs import LazyJobs
from portavox.server.listen import route as listen
from portavox.server.middleware.access import AccessMiddleware
from portavox.server.middleware.cors import Cors
from portavox.server.middleware.request_context import RequestContextMiddleware
from portavox.server.middleware.shortcut import Shortcut
from portavox.server.realtime import route as realtime
from portavox.server.routes import (
    alignments,
    jobs,
    scores,
    scripts,
    status,
    subtitles,
    transcriptions,
    translations,
    usage,
)
from portavox.server.routes.job_worker import JobWorker
from portavox.server.service import Service

_ROUTERS = (
    transcriptions.router,
    translations.router,
    jobs.router,
    scores.router,
    alignments.router,
    subtitles.router,
    scripts.router,
    realtime.router,
    listen.router,
    usage.router,
    status.router,
    web.router,
)
PATHS = frozenset(getattr(route, "path", "") for router in _ROUTERS for route in router.routes)


def create_app(service: Service, keys: Keys) -> FastAPI:
    """Return the application that serves all HTTP and WebSocket routes."""
    app = FastAPI(
        title="Portavox",
        summary="Speech to text, and the likelihood of a text for a recording.",
        version=version("portavox"),
        docs_url=None,
        redoc_url=None,
        redirect_slashes=False,  # a redirect would echo the client's Host and path in a header
        # FastAPI's own telemetry would record query strings and error messages, which may hold private text.
        telemetry={"tracing": False, "metrics": False, "logs": False},
        exception_handlers={HTTPException: _reraise},
    )
    app.state.service, app.state.keys = service, keys
    app.state.jobs = LazyJobs(service, JobWorker(service))
    for router in _ROUTERS:
        app.include_router(router)
    _document_keys(app)

    # The middleware that is added last runs first. CORS runs before the key check, since a preflight request
    # has no key.
    app.add_middleware(Shortcut, transcriptions.PATH, transcriptions.transcribe)
    app.add_middleware(AccessMiddleware, service, keys)
    if origins := service.settings.cors_origin:
        app.add_middleware(Cors, origins)
    app.add_middleware(RequestContextMiddleware, service, PATHS)
    return app


async def _reraise(request: Request, error: Exception) -> NoReturn:
    """Leave the router's 404 and 405 to AccessMiddleware, which gives all errors one shape."""
    raise error


def _document_keys(app: FastAPI) -> None:
    """Add API keys to the cached OpenAPI document. FastAPI cannot see that middleware checks them."""
    document = app.openapi()
    document["components"]["securitySchemes"] = {"key": {"type": "http", "scheme": "bearer"}}
    for path, operations in document["paths"].items():
        if path.startswith("/v1"):
            for operation in operations.values():
                operation["security"] = [{"key": []}, {}]  # a server may run without keys
