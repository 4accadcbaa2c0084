"""Speech as it is spoken: from samples to turns, and from turns to settled words."""
