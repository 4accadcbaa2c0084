"""Identifies clients by IP address, and checks addresses against an allow list."""

import ipaddress
from collections.abc import Iterable
from functools import lru_cache


@lru_cache(1 << 12)
def client_at(host: str) -> str:
    """A name for an address. One IPv6 machine may use any of its /64."""
    try:
        address = ipaddress.IPv6Address(host)
    except ValueError:
        return host
    return str(address.ipv4_mapped or ipaddress.IPv6Network((int(address), 64), strict=False))


def is_in_networks(host: str, networks: Iterable[str]) -> bool:
    """Return whether a peer's address is in one of these networks."""
    try:
        address = ipaddress.ip_address(host)
    except ValueError:  # a peer that has already left has none
        return False
    if isinstance(address, ipaddress.IPv6Address):
        address = address.ipv4_mapped or address  # as an IPv4 client appears on `--host ::`
    return any(address in ipaddress.ip_network(network) for network in networks)
