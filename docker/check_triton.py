"""Fail a GPU image's build unless Triton could build its launchers there. This needs no GPU."""

import os
import tempfile

import triton
from triton.runtime.build import compile_module_from_src

SOURCE = """
#include <Python.h>
static PyModuleDef definition = {PyModuleDef_HEAD_INIT, "probe"};
PyMODINIT_FUNC PyInit_probe(void) { return PyModule_Create(&definition); }
"""

with tempfile.TemporaryDirectory() as cache:
    os.environ["TRITON_CACHE_DIR"] = cache
    compile_module_from_src(SOURCE, "probe")
print(f"Triton {triton.__version__} has a C compiler and Python's headers")
