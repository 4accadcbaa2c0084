"""Serves the Wyoming protocol, which Home Assistant speaks: events over plain TCP, on a port of their own."""
