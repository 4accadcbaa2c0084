"""Where Portavox keeps what it can rebuild."""

import os
from pathlib import Path


def cache_folder() -> Path:
    """The folder may not exist yet: whoever writes to it creates it."""
    if folder := os.environ.get("PORTAVOX_CACHE_DIR"):
        return Path(folder).expanduser()
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "portavox"
