"""Greedy search, keyword boosting and word grouping."""
