"""The starter model's RNN-T head, the recipe that trains it, and the sample clip."""
