"""On PYTHONPATH, this gives a multi-device server's workers the faults of support/faulty_server.py."""

import os
import sys
from pathlib import Path

if "portavox.server.multi_device.child" in sys.orig_argv:
    from support.faulty_server import inject

    inject(Path(os.environ["FAULTS"]))
