"""Stand-ins for a node's workers, which spare a test the import of PyTorch.

Run as a module, this is the real command line, with `idle` in place of the first worker.
"""

import os
import signal
import time
from types import SimpleNamespace


def hanging(link, *_):
    """Its device hangs as soon as it has loaded."""
    link.send(SimpleNamespace(status="ready", detail="a model"))
    link.send(SimpleNamespace(status="device_hung", detail=""))
    time.sleep(300)


def slow_download_then_hang(link, settings, *_):
    """The real worker, whose model downloads until the file `downloaded` appears, and then hangs."""
    from portavox.server import process as server
    from portavox.server.multi_device.worker import _Inlet
    from portavox_models.progress import load_progress

    def load(settings):
        with load_progress.downloading():
            (settings.spool_dir / "started").touch()
            while not (settings.spool_dir / "downloaded").exists():
                time.sleep(0.05)
        time.sleep(300)

    server.load_recognizer = load
    _Inlet(link).run(settings)


def frozen_while_loading(link, *_):
    """As in a driver that holds the GIL: it neither reports nor obeys SIGTERM."""
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
    link.send(SimpleNamespace(status="loading", detail=""))
    time.sleep(300)


def silent(*_):
    time.sleep(300)


def crashing(*_):
    os.kill(os.getpid(), signal.SIGKILL)


def idle(link):
    """It has loaded, but takes no requests."""
    link.send(SimpleNamespace(status="down", detail="a model"))
    link.recv()


def first_is_idle(link, settings, number, workers):
    if number == 0:
        idle(link)
    else:
        from portavox.server.multi_device.worker import work

        work(link, settings, number, workers)


if __name__ == "__main__":
    from portavox.cli import main
    from portavox.server.multi_device import supervisor
    from support import workers  # by a name that the children can import

    supervisor.work = workers.first_is_idle
    main()
