"""Runs a function in a new process that has a pipe to its parent.

`multiprocessing.Process` would import the parent's main module again, and start a resource tracker too.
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
    """A child process, and `link`, the parent's end of the pipe to it."""

    def __init__(
        self,
        function: Callable[Concatenate[Connection, Arguments], None],
        *args: Arguments.args,
        **kwargs: Arguments.kwargs,
    ) -> None:
        """Start a process that calls `function` with its end of the pipe, and exits when that returns."""
        self.link, child_end = Pipe()
        with child_end:
            os.set_inheritable(child_end.fileno(), True)
            self.process = subprocess.Popen(
                [sys.executable, "-P", "-m", __name__, str(child_end.fileno())],
                env=os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)},  # import the code that we run
                close_fds=False,  # an input path may be a descriptor, from a shell's <(...)
                start_new_session=True,  # so that only the parent gets Ctrl-C
            )
        self.link.send((function, args, kwargs))

    def wait(self) -> str:
        """Close the pipe, wait for the process to exit, and return in words how it did."""
        self.link.close()
        status = self.process.wait()
        return f"exited with status {status}" if status >= 0 else f"was killed by signal {-status}"


def exit_on_error(function: Callable[..., object], *args: object) -> None:
    """Call `function` in a child, on any thread, and exit the process if it raises. The parent sees the pipe
    close.
    """
    try:
        function(*args)
    except (EOFError, ConnectionError, SystemExit):  # the parent is gone, or already has the error
        os._exit(1)
    except BaseException:
        sys.excepthook(*sys.exc_info())
        os._exit(1)


def _main() -> None:
    link = Connection(int(sys.argv[1]))
    os.set_inheritable(link.fileno(), False)
    function, args, kwargs = link.recv()
    function(link, *args, **kwargs)
    os._exit(0)  # do not wait for threads: one may be in a download or a hung driver


if __name__ == "__main__":
    exit_on_error(_main)
