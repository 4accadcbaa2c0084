"""Does the server's memory grow during an hour-long session? A tiny model hears it as fast as it can.

python benchmarks/live_memory.py [--minutes 60]
"""

import argparse

import numpy as np
import psutil
from live_sessions import live, serve

from portavox_models.starter import sample

MOST_GROWTH_MB = 10  # an hour of samples is 230 MB


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--minutes", type=int, default=60)
    minutes = parser.parse_args().minutes
    minute = live.pcm(np.resize(np.concatenate([sample.waveform(), live.silence(1)]), 60 * live.RATE))

    with serve() as server, live.session(server, detect=True) as client:
        process, resident = psutil.Process(server.process.pid), []
        for _ in range(minutes):
            client.append(minute)
            client.sync()
            resident.append(process.memory_info().rss / 1e6)
        turns = len(client.texts(len(client.seen(live.COMMITTED))))
    tenth = max(1, minutes // 10)
    early, late = max(resident[:tenth]), max(resident[-tenth:])
    print(f"{turns} turns; {early:.0f} MB in the first {tenth} minutes, {late:.0f} MB in the last")
    raise SystemExit(late - early > MOST_GROWTH_MB)


if __name__ == "__main__":
    main()
