"""`make test-device` qualifies the device that `auto` finds, or the one that PORTAVOX_DEVICE names."""

import os

import pytest

from portavox_models.accelerator import detection
from portavox_models.errors import DeviceError
from portavox_models.runtime.selftest import plan

NAME = os.environ.get("PORTAVOX_DEVICE") or "auto"


def pytest_report_header():
    try:
        found = detection.choose(NAME).device
    except DeviceError as error:
        return f"device: {error}"
    return f"device: {found.label} ({found.name}, {found.architecture}); {found.runtime}"


@pytest.fixture(scope="session")
def device():
    choice = detection.choose(NAME)
    assert not choice.warnings, "a pass on the CPU would say nothing of this machine's GPU"
    plan.clear_cache()
    return choice.device
