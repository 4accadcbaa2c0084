"""Tokenising, normalising, verbalising and aligning text. Nothing here imports PyTorch."""
