"""Print the public surface, one fact a line. A release records it:

PYTHONPATH=tests python -m surface.facts > tests/surface/released.txt
"""

import os
import sys
import tempfile
from pathlib import Path

from support.collector import collecting
from support.server import serve
from support.speaker_model import speaker_model
from surface.facts import codes, commands, files, library, realtime, routes, settings, telemetry, wyoming
from surface.facts.common import AUTHORIZATION, EXTRA_MODEL, KEY

# The limits are low so that `codes` can pass them with small requests.
SERVER_FLAGS = {
    "--extra-model": EXTRA_MODEL,
    "--api-key": KEY,
    "--wyoming-port": 0,
    "--max-upload-mb": 1,
    "--max-form-kb": 4,
    "--max-form-fields": 30,
    "--max-audio-seconds": 20,
    "--max-buffer-seconds": 10,
    "--max-channels": 2,
    "--max-keywords": 3,
    "--max-keyword-length": 20,
    "--max-sessions": 2,
}


def use_new_cache(cache):
    """Start from a cache that holds only the speaker model, where a download would have left it."""
    weights = speaker_model()
    (cache / "speakers-v1").mkdir(parents=True)
    (cache / "speakers-v1/campplus_cn_en_common.pt").symlink_to(weights)
    os.environ["PORTAVOX_CACHE_DIR"] = str(cache)
    os.environ["HF_HUB_OFFLINE"] = "1"


def collect(folder):
    use_new_cache(folder / "cache")
    flags = [part for flag in SERVER_FLAGS.items() for part in flag]
    with collecting() as collector, serve(*flags, env=collector.env, ready=False) as server:
        # These need no server, so they run while it loads.
        yield from library.facts()
        yield from settings.facts()
        yield from files.facts(folder)

        server.wait_ready()
        server.client.headers.update(AUTHORIZATION)
        for subject in (routes, realtime, wyoming, codes):
            yield from subject.facts(server)
        yield from telemetry.facts(server, collector)
        yield from commands.facts(server, folder)


def main():
    with tempfile.TemporaryDirectory() as name:
        facts = {" ".join(fact.split()) for fact in collect(Path(name))}
    sys.stdout.writelines(f"{fact}\n" for fact in sorted(facts))


if __name__ == "__main__":
    main()
