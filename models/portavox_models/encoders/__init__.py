"""Encoders: waveforms in, frames out."""
