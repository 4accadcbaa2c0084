"""Checks and times Portavox on a borrowed GPU, offline. docs/guides/device-kit.md is its manual."""
