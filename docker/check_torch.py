"""Fail an image's build unless torch was compiled for its back end. This needs no GPU."""

import sys

import torch

runtimes = {"rocm": torch.version.hip, "cuda": torch.version.cuda, "xpu": getattr(torch.version, "xpu", None)}
found = next((name for name, version in runtimes.items() if version), "cpu")
if found != sys.argv[1]:
    sys.exit(f"error: torch {torch.__version__} is a {found} build, not {sys.argv[1]}: check TORCH_WHEELS")
print(f"torch {torch.__version__} is a {found} build")
