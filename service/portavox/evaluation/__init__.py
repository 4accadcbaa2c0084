"""Evaluation on data sets: reading manifests, transcribing and scoring rows, and fitting an ensemble."""
