"""The devices that `--device` names."""

from contextlib import suppress
from multiprocessing.connection import Connection

from portavox.server.multi_device.child import Child
from portavox_models.errors import DeviceError, PortavoxError


def is_all(name: str) -> bool:
    return name.strip().lower() == "all"


def devices_of(name: str) -> list[str]:
    """At least one. `rocm:0,1` is `rocm:0,rocm:1`, and a device that is named twice gets two processes."""
    if is_all(name):
        return _every_card()
    first, *others = map(str.strip, name.split(","))
    devices = [first]
    for other in others:
        if not (first and other):
            raise DeviceError(f"--device {name!r} has an empty entry.")
        devices.append(f"{devices[-1].partition(':')[0]}:{other}" if other.isdigit() else other)
    return devices


def explain(error: PortavoxError, device: str) -> str:
    """Among several, a device's own failure must say whose it is."""
    return f"{device}: {error}" if isinstance(error, DeviceError) else str(error)


def _every_card() -> list[str]:
    """Only PyTorch knows them, and it would stay in this process for good."""
    child, cards = Child(_send_cards), None
    with suppress(EOFError, ConnectionError):
        cards = child.link.recv()
    ending = child.end()
    if cards is None:
        raise DeviceError(f"--device all: the process that looks for cards {ending}.")
    return cards if len(cards) > 1 else ["auto"]


def _send_cards(link: Connection) -> None:
    from portavox_models.accelerator import detection

    link.send([card.label for card in detection.cards()])
