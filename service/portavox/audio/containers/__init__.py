"""Parses the structure of audio files without decoding them.

FFmpeg and libsndfile stop or skip silently where a file is cut short, damaged or joined to another.
These parsers find such positions, so that the rest is decoded and every loss gets a warning.
"""
