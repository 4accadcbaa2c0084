"""What the protocols of `realtime/` and `listen/` share: the limits on frames, and a session's life."""
