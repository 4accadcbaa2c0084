"""Echo removal between the channels of a call."""
