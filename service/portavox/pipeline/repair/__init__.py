"""Repair: drop the words that a model hallucinated, and retry the speech that it skipped."""
