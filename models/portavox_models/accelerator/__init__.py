"""Facts about the hardware. The only package that names a vendor."""
