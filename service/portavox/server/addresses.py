"""Identifies clients by IP address, and checks addresses against an allow list."""

import ipaddress
from collections.abc import Iterable
from functools import lru_cache


@lru_cache(maxsize=4096)
def client_at(host: str) -> str:
    """Return the client id for an address. All of an IPv6 /64 is one client, since one machine may use it
    all.
    """
    try:
        address = ipaddress.IPv6Address(host)
    except ValueError:
        return host
    return str(address.ipv4_mapped or ipaddress.IPv6Network((int(address), 64), strict=False))


def is_in_networks(host: str, networks: Iterable[str]) -> bool:
    """Return whether a peer's address is in one of these networks."""
    try:
        address = ipaddress.ip_address(host)
    except ValueError:  # the address is empty if the peer has already disconnected
        return False
    if isinstance(address, ipaddress.IPv6Address):
        # With `--host ::`, an IPv4 client has an IPv4-mapped IPv6 address.
        address = address.ipv4_mapped or address
    return any(address in ipaddress.ip_network(network) for network in networks)
