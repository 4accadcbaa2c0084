"""The ASGI middleware: request context, CORS, access control and a shortcut past the routing."""
