"""Scoring a given text against audio with the model's loss."""
