"""Puts a real clip into most generated requests, because random bytes would never reach the model."""

import schemathesis

from support import NEMO

CLIP = (NEMO / "clips/clip1.flac").read_bytes()


@schemathesis.hook
def before_call(context, case, kwargs):
    if isinstance(case.body, dict) and "file" in case.body and len(repr(case.body)) % 4:
        case.body["file"] = CLIP
