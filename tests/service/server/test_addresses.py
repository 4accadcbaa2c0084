"""Client ids and allow lists, for IPv4 and IPv6."""

import pytest

from portavox.server.addresses import client_at, is_in_networks


def test_an_ipv6_machine_is_one_client():
    assert client_at("2001:db8::1") == client_at("2001:db8::2:3") != client_at("2001:db8:0:1::1")
    assert client_at("::ffff:192.0.2.1") == client_at("192.0.2.1") != client_at("::ffff:192.0.2.2")


@pytest.mark.parametrize(
    ("host", "is_allowed"),
    [("10.1.2.3", True), ("::ffff:10.1.2.3", True), ("fe80::1%eth0", True), ("11.0.0.1", False), ("", False)],
)
def test_addresses_of_both_families_are_matched(host, is_allowed):
    assert is_in_networks(host, ["10.0.0.0/8", "fe80::/10"]) == is_allowed
