#!/usr/bin/env python3
"""`portavox loadtest` from a clone. It needs httpx, and matplotlib for --chart: no torch, no install."""

import sys
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "models"))
sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "service"))

from portavox.loadtest.command import main

if __name__ == "__main__":
    sys.exit(main())
