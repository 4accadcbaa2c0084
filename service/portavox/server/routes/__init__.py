"""The HTTP routes, and how they read their forms."""
