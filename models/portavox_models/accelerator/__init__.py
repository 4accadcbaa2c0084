"""Detects and drives the hardware. Vendor-specific calls belong in this package."""
