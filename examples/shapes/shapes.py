"""Noisy grey pictures of four shapes, each at a random place, size and angle."""

import numpy as np
import torch
from torch.utils.data import TensorDataset

SIDE = 32
# Whether a point is inside the shape, in coordinates where the shape's radius is 1.
SHAPES = {
    "disc": lambda x, y: np.hypot(x, y) < 0.9,
    "square": lambda x, y: np.maximum(abs(x), abs(y)) < 0.75,
    "triangle": lambda x, y: (y > -0.5) & (y < 1 - 3**0.5 * abs(x)),
    "cross": lambda x, y: (np.minimum(abs(x), abs(y)) < 0.25) & (np.hypot(x, y) < 1),
}


def generate(count: int, seed: int) -> TensorDataset:
    """Pictures and their labels. The same seed gives every attempt the same ones."""
    random = np.random.default_rng(seed)
    labels = random.integers(len(SHAPES), size=count)
    pictures = random.normal(0, 0.15, (count, 1, SIDE, SIDE)).astype(np.float32)
    rows, columns = np.mgrid[:SIDE, :SIDE]
    inside = list(SHAPES.values())
    for index, label in enumerate(labels):
        radius, angle = random.uniform(7, 12), random.uniform(0, 2 * np.pi)
        row, column = random.uniform(radius, SIDE - radius, 2)
        points = (columns - column + 1j * (rows - row)) * np.exp(1j * angle) / radius
        pictures[index, 0] += inside[label](points.real, points.imag)
    return TensorDataset(torch.from_numpy(pictures), torch.from_numpy(labels))
