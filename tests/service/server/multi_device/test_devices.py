"""Which devices `--device` names."""

import pickle

import pytest

from portavox.engine import UnavailableError
from portavox.server.multi_device.devices import devices_of
from portavox.server.multi_device.pool import picklable_error
from portavox_models.errors import DeviceError


@pytest.mark.parametrize(
    ("name", "devices"),
    [
        ("auto", ["auto"]),
        ("cpu,cpu", ["cpu", "cpu"]),
        ("rocm:0, rocm:3", ["rocm:0", "rocm:3"]),
        ("cuda:0,1,2,cpu", ["cuda:0", "cuda:1", "cuda:2", "cpu"]),
    ],
)
def test_lists(name, devices):
    assert devices_of(name) == devices


@pytest.mark.parametrize("name", ["cpu,", ",cpu", "cpu,,cpu"])
def test_an_empty_entry_is_a_mistake(name):
    with pytest.raises(DeviceError, match="empty entry"):
        devices_of(name)


def test_a_device_that_fails_during_a_command_is_named():
    sent = pickle.dumps(picklable_error(UnavailableError("The device has failed.", "device_lost"), "rocm:3"))
    assert str(pickle.loads(sent)) == "rocm:3: The device has failed."
