"""The CPU that a 10 s WAV costs outside the model: HTTP, parsing, decoding, queueing, logging, the reply.

    python benchmarks/http_overhead.py

It is the user and system time of every thread of a real server except the one that runs the model. Linux.
"""

import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path

import numpy as np

sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "tests"))

from support import clips
from support.server import serve
from support.traffic import connect, multipart, post, wav

TARGET_MS = 3
REQUESTS = 320
BODY = multipart(wav(np.concatenate([clip["audio"] for clip in clips()])[:160_000]), [("model", "any")])


def thread_seconds(pid):
    tasks = Path(f"/proc/{pid}/task").iterdir()
    return {int(task.name): int((task / "schedstat").read_text().split()[0]) / 1e9 for task in tasks}


def send(url, count):
    with closing(connect(url)) as connection:
        for _ in range(count):
            status, reply = post(connection, BODY)
            assert status == 200 and reply["text"] and reply["usage"]["seconds"] == 10, reply


def overhead_ms(server, clients):
    pid = server.process.pid
    before = thread_seconds(pid)
    with ThreadPoolExecutor(clients) as pool:
        list(pool.map(send, [server.url] * clients, [REQUESTS // clients] * clients))
    after = thread_seconds(pid)
    device = max(after.keys() - {pid}, key=after.get)  # it imported torch and loaded the model
    spent = {thread: 1000 * (seconds - before.get(thread, 0)) / REQUESTS for thread, seconds in after.items()}
    return sum(spent.values()) - spent[device], spent[pid]


def main():
    with serve() as server:
        send(server.url, 20)
        results = {clients: overhead_ms(server, clients) for clients in (1, 16)}
    for clients, (total, loop) in results.items():
        print(f"{clients:2} clients: {total:.2f} ms of CPU a request, {loop:.2f} ms of it on the event loop")
    sys.exit(any(total > TARGET_MS for total, _ in results.values()))


if __name__ == "__main__":
    main()
