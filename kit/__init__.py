"""Proves Portavox on a borrowed card, offline, within minutes. docs/device-kit.md is its manual."""
