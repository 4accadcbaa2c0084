"""Proves Portavox on a borrowed card, offline, within minutes. docs/guides/device-kit.md is its manual."""
