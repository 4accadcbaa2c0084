"""Forced alignment and scoring: lay a given text over a recording of any length.

forced_alignment  finds when each word of a script was spoken
scoring           finds how likely a text is for a recording
archive           keeps each chunk's encoder frames while the recording is transcribed
passages          divides the recording, and the text with it, into parts that fit a lattice
"""
