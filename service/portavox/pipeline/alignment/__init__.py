"""Forced alignment and scoring of a given text against a recording of any length."""
