"""Measures what the multi-device router costs. Linux only.

It compares two workers behind the router with two servers that have half of the clients each. Every process
has one thread. The default model is the tests' tiny one, whose requests are so cheap that the router weighs
most. Clients send a 10 s WAV, and the two set-ups are timed alternately.
"""

import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from statistics import median

import numpy as np
import psutil
import typer
from common import RATE

import support
from support.server import TINY, serve
from support.traffic import connect, multipart, post, wav

CLIENTS = 16
BODY = multipart(wav(np.concatenate([clip["audio"] for clip in support.clips()])[: 10 * RATE]))


def load(servers, seconds):
    """Send requests for `seconds`. Return how many were answered, and how many that is a second."""

    def send(number):
        count = 0
        with closing(connect(servers[number % len(servers)].url)) as connection:
            while time.monotonic() < start + seconds:
                assert post(connection, BODY)[0] == 200
                count += 1
        return count

    with ThreadPoolExecutor(CLIENTS) as pool:
        start = time.monotonic()
        count = sum(pool.map(send, range(CLIENTS)))
    return count, count / (time.monotonic() - start)


def main(model: str = str(TINY), precision: str = "fp32", seconds: float = 5, rounds: int = 5):
    flags = ["--precision", precision, "--queue-timeout", 3600]
    with (
        serve(*flags, "--device", "cpu,cpu", model=model, ready=False) as multi_device,
        serve(*flags, model=model, ready=False) as first,
        serve(*flags, model=model) as second,
    ):
        multi_device.wait_ready()
        first.wait_ready()
        setups = [multi_device], [first, second]
        router = psutil.Process(multi_device.process.pid)
        for servers in setups:
            load(servers, 1)
        before = sum(router.cpu_times()[:2])
        behind, direct = zip(*([load(each, seconds) for each in setups] for _ in range(rounds)), strict=True)
        spent = (sum(router.cpu_times()[:2]) - before) / sum(count for count, _ in behind)
        memory = router.memory_info().rss
    ratios = [ours / theirs for (_, ours), (_, theirs) in zip(behind, direct, strict=True)]
    print(
        f"{median(rate for _, rate in behind):.1f} requests a second behind the router, and "
        f"{median(rate for _, rate in direct):.1f} without: {median(ratios):.3f} times "
        f"({min(ratios):.3f} to {max(ratios):.3f})\n"
        f"The router takes {1000 * spent:.2f} ms of CPU a request, and {memory / 1e6:.0f} MB"
    )


if __name__ == "__main__":
    typer.run(main)
