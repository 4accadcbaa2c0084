"""Computes what every architecture must agree on. As a program, it saves this machine's results to a file."""

import sys

import numpy as np
import torch

from portavox_models.kernels.cpu import native
from portavox_models.kernels.cpu.native.panels import Int8Panels

# Rows, inputs and outputs, with every remainder of a tile's rows and both parities of its depth.
SHAPES = [(rows, 61 + 3 * rows, 70) for rows in range(1, 14)] + [(40, 1024, 129), (3, 1, 1)]


def int8_products(library):
    """Return the results of INT8 products, in which one differing integer would change some bits."""
    generator = np.random.default_rng(0)  # PyTorch's random numbers depend on the architecture

    def noise(*shape):
        return torch.from_numpy(generator.random(shape, dtype=np.float32) - 0.4)

    return [
        Int8Panels(library, noise(outputs, inputs), None, None, noise(inputs) + 1)(noise(rows, inputs))
        for rows, inputs, outputs in SHAPES
    ]


if __name__ == "__main__":
    torch.save(int8_products(native.choose()[0]), sys.argv[1])
