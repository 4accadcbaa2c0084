"""Runs the `portavox` command on the simulated GPU. The file at FAULT_FILE selects the current fault."""

import os
import time
from pathlib import Path

from portavox.cli import main
from support import device_faults, simulated_device

FAULTS = {
    "no layer norm": device_faults.missing("native_layer_norm"),
    "garbage": device_faults.between_kernels(),
    "out of memory": device_faults.out_of_memory(above_rows=2),
    "dead": device_faults.dead(),
}


wanted = ""


def fault(name, args, result):
    global wanted
    if wanted != "dead" and name not in ("convolution", "_convolution", "native_layer_norm", "where"):
        return result
    while (wanted := Path(os.environ["FAULT_FILE"]).read_text()) == "busy":
        time.sleep(0.01)
    return FAULTS[wanted](name, args, result) if wanted else result


if __name__ == "__main__":
    with simulated_device.watch(fault):
        main()
