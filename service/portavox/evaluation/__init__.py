"""Runs over data sets: manifests, their rows, and what is measured on them."""
