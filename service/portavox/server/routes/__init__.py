"""The HTTP routes, one module for each endpoint."""
