"""Expands `--device` into a list of devices."""

from contextlib import suppress
from multiprocessing.connection import Connection

from portavox.server.multi_device.child import Child
from portavox_models.errors import DeviceError, PortavoxError


def is_all(name: str) -> bool:
    return name.strip().lower() == "all"


def devices_of(name: str) -> list[str]:
    """Return the devices that `name` lists, at least one.

    `rocm:0,1` means `rocm:0,rocm:1`. A device that is named twice gets two processes.
    """
    if is_all(name):
        return _detect_all()
    first, *others = map(str.strip, name.split(","))
    devices = [first]
    for other in others:
        if not (first and other):
            raise DeviceError(f"--device {name!r} has an empty entry.")
        devices.append(f"{devices[-1].partition(':')[0]}:{other}" if other.isdigit() else other)
    return devices


def explain(error: PortavoxError, device: str) -> str:
    """Return an error's message, with the device's name in front if the device is at fault."""
    return f"{device}: {error}" if isinstance(error, DeviceError) else str(error)


def _detect_all() -> list[str]:
    """Return every accelerator. A child process looks for them, so that this one never imports PyTorch."""
    child = Child(_send_detected)
    cards = None
    with suppress(EOFError, ConnectionError):
        cards = child.link.recv()
    ending = child.wait()
    if cards is None:
        raise DeviceError(f"--device all: the process that looks for cards {ending}.")
    return cards if len(cards) > 1 else ["auto"]


def _send_detected(link: Connection) -> None:
    from portavox_models.accelerator import detection

    link.send([card.label for card in detection.cards()])
