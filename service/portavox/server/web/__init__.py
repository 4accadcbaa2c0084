"""Serves the web page at `/` and the API reference at `/docs`. Neither loads anything from another host."""

from importlib.resources import files
from pathlib import Path

from fastapi import APIRouter
from starlette.exceptions import HTTPException
from starlette.responses import FileResponse

router = APIRouter(include_in_schema=False)

_STATIC = Path(__file__).with_name("static")
_SWAGGER = Path(str(files("fastapi_swagger.resources")))
# Only these are ever served, so no client's path reaches the file system.
_FILES = {path.name: path for path in _STATIC.iterdir()} | {
    "swagger-ui-bundle.js": _SWAGGER / "swagger-ui-bundle.js",
    "swagger-ui.css": _SWAGGER / "swagger-ui.css",
    "sample.wav": Path(str(files("portavox_models") / "starter" / "sample.wav")),
}
# Not from `mimetypes`: on some systems it calls a script plain text, which browsers refuse to run.
_MEDIA_TYPES = {
    ".css": "text/css",
    ".html": "text/html",
    ".js": "text/javascript",
    ".svg": "image/svg+xml",
    ".wav": "audio/wav",
}
_HEADERS = {
    "Cache-Control": "no-cache",  # so that a browser never mixes the scripts of two releases
    "Content-Security-Policy": (
        "default-src 'self'; img-src 'self' data:; media-src 'self' blob:; "
        "base-uri 'none'; form-action 'none'; frame-ancestors 'none'"
    ),
    "X-Content-Type-Options": "nosniff",
}


@router.api_route("/", methods=["GET", "HEAD"])
async def page() -> FileResponse:
    return await static("index.html")


@router.api_route("/docs", methods=["GET", "HEAD"])
async def docs() -> FileResponse:
    return await static("docs.html")


@router.api_route("/static/{name}", methods=["GET", "HEAD"])
async def static(name: str) -> FileResponse:
    if (path := _FILES.get(name)) is None or path.suffix not in _MEDIA_TYPES:
        raise HTTPException(404)
    return FileResponse(path, headers=_HEADERS, media_type=_MEDIA_TYPES[path.suffix])
