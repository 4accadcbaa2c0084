"""Adds the native kernels to the wheel, where they can be built. Without them it is pure Python."""

import platform
import runpy
import sys
import tempfile
from pathlib import Path

from hatchling.builders.hooks.plugin.interface import BuildHookInterface

PACKAGE = "portavox_models/kernels/cpu/native"


class NativeKernels(BuildHookInterface):
    def initialize(self, version, build_data):
        if sys.platform != "linux":
            return
        source = Path(self.root, "models", PACKAGE)
        build_all = runpy.run_path(str(source / "build.py"))["build_all"]
        if version == "editable":
            build_all(source)
            return
        self.scratch = tempfile.TemporaryDirectory()  # an image's build may not write beside the source
        for library in build_all(Path(self.scratch.name)):
            build_data["force_include"][str(library)] = f"{PACKAGE}/{library.name}"
            build_data.update(pure_python=False, tag=f"py3-none-linux_{platform.machine()}")
