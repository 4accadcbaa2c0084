"""Decodes a live stream, whose bytes arrive in messages of any size, to 16 kHz samples for each channel.

`pcm` or `container` turns the bytes into blocks, and `resampler` brings those to the model's rate.
"""
