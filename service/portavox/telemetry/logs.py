"""Writes one line for each event to standard error, with the id of the request that caused it."""

import json
import logging
import sys
import traceback
from contextvars import ContextVar
from datetime import UTC, datetime

request_id: ContextVar[str | None] = ContextVar("request_id", default=None)


def configure(level: str, style: str, **fields: object) -> None:
    """Set up logging for the process. `fields` are added to every line."""
    as_json = style == "json" or (style == "auto" and not sys.stderr.isatty())
    threshold = logging.getLevelNamesMapping()[level.upper()]
    handler = logging.StreamHandler()
    handler.setFormatter(_Formatter(as_json, fields))
    # Libraries stay at warnings: below that they log paths, queries and headers, which may hold keys.
    logging.basicConfig(level=max(logging.WARNING, threshold), handlers=[handler], force=True)
    logging.captureWarnings(True)
    sys.unraisablehook = _log_unraisable
    # No line shows its thread, process or source line, so save the time that looking them up takes.
    logging.logThreads = logging.logProcesses = logging.logMultiprocessing = False
    logging._srcfile = None  # the logging HOWTO gives this switch under "Optimization"
    for package in ("portavox", "portavox_models"):
        logging.getLogger(package).setLevel(threshold)
    logging.getLogger("python_multipart").setLevel(logging.CRITICAL)  # its warnings quote the body


def _log_unraisable(event: "sys.UnraisableHookArgs") -> None:
    """Log an exception from a finaliser, whose raw traceback Python would print between the log's lines."""
    logging.getLogger(__name__).error("Error during a clean-up", exc_info=event.exc_value)


class _Formatter(logging.Formatter):
    """Adds `extra={"fields": {...}}` to the line. Values are JSON-escaped in both styles."""

    def __init__(self, as_json: bool, fields: dict[str, object]) -> None:
        super().__init__()
        self._as_json, self._fields = as_json, fields

    def format(self, record: logging.LogRecord) -> str:
        moment = datetime.fromtimestamp(record.created, UTC)
        fields = self._fields | _fields(record)
        if self._as_json:
            head = {"time": moment.isoformat(timespec="milliseconds"), "level": record.levelname.lower()}
            return json.dumps(head | {"message": record.getMessage()} | fields)
        pairs = (f"{name}={json.dumps(value)}" for name, value in fields.items())
        return " ".join([f"{moment.astimezone():%H:%M:%S} {record.levelname:7}", record.getMessage(), *pairs])


def _fields(record: logging.LogRecord) -> dict[str, object]:
    """Return a record's fields: the request's id, its own, and any exception's type and traceback."""
    fields: dict[str, object] = {"request_id": request_id.get()} if request_id.get() else {}
    fields |= getattr(record, "fields", {})
    if record.exc_info and (error := record.exc_info[1]):
        # An exception's message is left out, since it may quote a transcript or a form field.
        frames = traceback.walk_tb(error.__traceback__)
        fields["exception"] = type(error).__name__
        fields["traceback"] = [f"{frame.f_code.co_filename}:{line}" for frame, line in frames]
    return fields
