"""Turns the bytes of one recording into blocks of samples, at the recording's own sample rate."""
