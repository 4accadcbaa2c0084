"""A function called in a new process, which is linked to its parent.

`multiprocessing` would import the parent's main module again, and keep a further process running.
"""

import os
import subprocess
import sys
from collections.abc import Callable
from multiprocessing import Pipe
from multiprocessing.connection import Connection
from typing import Concatenate, ParamSpec

Arguments = ParamSpec("Arguments")


class Child:
    def __init__(
        self,
        function: Callable[Concatenate[Connection, Arguments], None],
        *args: Arguments.args,
        **kwargs: Arguments.kwargs,
    ) -> None:
        """`function` gets the other end of `link`. The process ends with it, and waits for no thread."""
        self.link, theirs = Pipe()
        with theirs:
            os.set_inheritable(theirs.fileno(), True)
            self.process = subprocess.Popen(
                [sys.executable, "-P", "-m", __name__, str(theirs.fileno())],
                env=os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)},  # the same code as ours
                close_fds=False,  # a shell's <(...) names one
                start_new_session=True,  # Ctrl-C is for the parent, which knows what to do
            )
        self.link.send((function, args, kwargs))

    def end(self) -> str:
        """Wait for the process, once its link has closed, and say how it went."""
        self.link.close()
        status = self.process.wait()
        return f"exited with status {status}" if status >= 0 else f"was killed by signal {-status}"


def exit_on_error(function: Callable[..., object], *args: object) -> None:
    """In a child, from any thread. The parent learns of it when the link closes."""
    try:
        function(*args)
    except (EOFError, ConnectionError, SystemExit):  # the parent has gone, or has been told why
        os._exit(1)
    except BaseException:
        sys.excepthook(*sys.exc_info())
        os._exit(1)


def _main() -> None:
    link = Connection(int(sys.argv[1]))
    os.set_inheritable(link.fileno(), False)
    function, args, kwargs = link.recv()
    function(link, *args, **kwargs)
    os._exit(0)  # the device's thread may be in a download or a hung driver


if __name__ == "__main__":
    exit_on_error(_main)
