"""Speech as it is spoken: from a client's events to turns, and from turns to settled words."""
