"""The ASGI middleware around every route: request context, CORS and access control."""
