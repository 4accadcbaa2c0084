"""Reads and validates the multipart forms that the HTTP routes take."""
