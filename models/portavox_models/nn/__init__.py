"""The neural networks: one file for each encoder family, the heads, and `Model`, which joins them."""
