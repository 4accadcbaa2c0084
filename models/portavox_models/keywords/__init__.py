"""Keyword boosting: compiling a list of keywords, and finding them in hypotheses."""
