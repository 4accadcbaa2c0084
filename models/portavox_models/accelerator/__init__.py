"""Detection, precision policy and start-up checks. The only package that names a vendor."""
