"""Mixed requests on a tiny model must leave memory, threads, descriptors and temporary files flat.

    python benchmarks/soak.py [--requests 50000]

Every reply is checked too. The first quarter of the run warms the server up, and is the baseline.
"""

import argparse
import json
import random
import sys
import tempfile
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path

import numpy as np
import psutil

sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "tests"))

from support import NEMO, clips
from support.server import serve, wait_until
from support.traffic import FORM, TRANSCRIPTIONS, connect, multipart, start_upload, wav

CLIENTS = 32
ROUNDS = 8
MEMORY_SLACK_MB = 40  # how far the allocator's high-water mark may move with the luck of the batches
CLIPS = [clip | {"files": [clip["path"].read_bytes(), wav(clip["audio"])]} for clip in clips()[:4]]
SPOOLED = wav(CLIPS[0]["audio"]).ljust(2**20 + 2**17, b"\0")
LONG = wav(np.resize(CLIPS[3]["audio"], 35 * 16_000))


class Client:
    def __init__(self, url, seed):
        self.url, self.random, self.connection = url, random.Random(seed), connect(url)

    def post(self, file, fields=(), path=TRANSCRIPTIONS, expect=200):
        self.connection.request("POST", path, multipart(file, fields), FORM)
        reply = self.connection.getresponse()
        body = reply.read().decode()
        assert reply.status == expect, (reply.status, body)
        return body

    def clip(self):
        clip = self.random.choice(CLIPS)
        return clip, self.random.choice(clip["files"])

    def plain(self):
        clip, file = self.clip()
        assert json.loads(self.post(file))["text"] in (clip["text"], clip["written"])

    def options(self):
        clip, file = self.clip()
        keyword = "".join(self.random.choices("abcdefgh", k=8))  # always new, to show any cache that grows
        formats = [("response_format", name) for name in ("verbose_json", "srt", "text")]
        body = self.post(file, [self.random.choice([*formats, ("stream", "true"), ("keywords[]", keyword)])])
        assert max(clip["text"].split(), key=len) in body.lower()

    def score(self):
        clip, file = self.clip()
        body = self.post(file, [("text", clip["text"]), ("text", "hello")], "/v1/audio/scores")
        assert json.loads(body)["candidates"][0]["posterior"] > 0.5

    def spooled(self):
        assert json.loads(self.post(SPOOLED))["text"] in (CLIPS[0]["text"], CLIPS[0]["written"])

    def long(self):
        assert json.loads(self.post(LONG))["usage"]["seconds"] == 35

    def bad_file(self):
        start = self.random.choice([b"", b"RIFF", b"OggS", b"fLaC", b"\x1aE\xdf\xa3"])
        self.post(start + b"not audio " * self.random.choice([1, 10, 100, 1000, 110_000]), expect=400)

    def bad_form(self):
        self.post(self.clip()[1], [("response_format", str(self.random.random()))], expect=400)

    def wrong_path(self):
        self.post(b"", path=f"/v1/{self.random.random()}", expect=404)

    def leaves_while_sending(self):
        body = multipart(SPOOLED)
        start_upload(self.url, body, self.random.randrange(len(body))).close()

    def leaves_while_waiting(self):
        file = LONG if self.random.random() < 0.02 else self.clip()[1]
        with closing(start_upload(self.url, multipart(file, [("stream", self.random.choice(["0", "1"]))]))):
            time.sleep(self.random.uniform(0, 0.1))


MIX = {
    Client.plain: 45,
    Client.options: 14,
    Client.score: 5,
    Client.spooled: 3,
    Client.long: 0.2,
    Client.bad_file: 12,
    Client.bad_form: 4,
    Client.wrong_path: 2,
    Client.leaves_while_sending: 7,
    Client.leaves_while_waiting: 8,
}


def send(url, seed, count):
    client = Client(url, seed)
    kinds = client.random.choices(list(MIX), list(MIX.values()), k=count)
    with closing(client.connection):
        for kind in kinds:
            kind(client)
    return Counter(kind.__name__ for kind in kinds)


def warm_up(url, pool):
    """The largest batch and every kind of request, so that the baseline holds what they load once."""

    def once(kind):
        client = Client(url, 0)
        with closing(client.connection):
            kind(client)

    list(pool.map(once, [Client.long] * 4 + list(MIX)))


def resources(server, spool):
    process = psutil.Process(server.process.pid)
    wait_until(lambda: server.metric("portavox_requests_in_flight") == 0, "requests to end")
    wait_until(lambda: len(process.net_connections()) <= 2, "connections to close", timeout=60)
    open_files = [
        file for file in Path(f"/proc/{process.pid}/fd").iterdir() if spool in file.resolve().parents
    ]
    return {
        "memory_mb": round(process.memory_info().rss / 2**20),
        "threads": process.num_threads(),
        "descriptors": process.num_fds(),
        "temporary_files": len(open_files) + len(list(spool.iterdir())),
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--requests", type=int, default=50_000)
    each = -(-parser.parse_args().requests // (ROUNDS * CLIENTS))
    sent, readings = Counter(), []
    with tempfile.TemporaryDirectory() as folder, ThreadPoolExecutor(CLIENTS) as pool:
        spool = Path(folder).resolve()
        with serve("--spool-dir", spool, model=NEMO / "fastconformer_rnnt.nemo") as server:
            warm_up(server.url, pool)
            for index in range(ROUNDS):
                seeds = range(index * CLIENTS, (index + 1) * CLIENTS)
                sent += sum(pool.map(lambda seed: send(server.url, seed, each), seeds), Counter())
                readings.append(resources(server, spool))
                print(f"{sent.total():6} requests: {readings[-1]}", flush=True)
            complaints = [line for line in server.logs().splitlines() if '"level": "info"' not in line]
    print(dict(sent))

    first, last = readings[: ROUNDS // 4], readings[-ROUNDS // 4 :]
    # Threads that write uploads to disk start when needed, at most one for each client.
    slack = {"memory_mb": MEMORY_SLACK_MB, "threads": CLIENTS, "descriptors": 0}
    # One reading of memory swings with what the allocator happens to keep. A leak raises all the late ones.
    growth = {name: min(late[name] for late in last) - max(early[name] for early in first) for name in slack}
    grown = [name for name, allowed in slack.items() if growth[name] > allowed]
    grown += ["temporary_files"] if any(reading["temporary_files"] for reading in readings) else []
    if grown or complaints:
        sys.exit(f"Not flat: {grown}. The server's complaints: {complaints[:10]}")
    print("Flat.")


if __name__ == "__main__":
    main()
