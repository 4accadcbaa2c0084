"""Speech recognition models in plain PyTorch."""
