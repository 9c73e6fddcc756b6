"""The data that the example classifier is trained on: noisy pictures of four figures."""

import numpy as np

CLASSES = ("ring", "square", "triangle", "cross")
SIZE = 24


def pictures(count: int, seed: int) -> tuple[np.ndarray, np.ndarray]:
    """Pictures of shape (count, 1, 24, 24), each of a figure at a random place, size and tilt, and their classes."""
    rng = np.random.default_rng(seed)
    labels = rng.integers(len(CLASSES), size=count)

    def uniform(low: float, high: float) -> np.ndarray:
        return rng.uniform(low, high, (count, 1, 1))

    rows, columns = np.mgrid[:SIZE, :SIZE] - (SIZE - 1) / 2
    down, across, tilt, radius = rows - uniform(-3, 3), columns - uniform(-3, 3), uniform(-0.3, 0.3), uniform(5, 8)
    x, y = across * np.cos(tilt) - down * np.sin(tilt), across * np.sin(tilt) + down * np.cos(tilt)
    extent = np.maximum(abs(x), abs(y))
    distances_to_outline = [
        np.hypot(x, y) - radius,
        extent - 0.85 * radius,
        np.maximum(0.866 * abs(x) - 0.5 * y, y) - 0.55 * radius,
        np.maximum(np.minimum(abs(x), abs(y)), extent - radius),
    ]
    distance = np.choose(labels[:, None, None], distances_to_outline)
    ink = np.clip(1.5 - abs(distance), 0, 1) * uniform(0.6, 1) + rng.normal(0, 0.08, distance.shape)
    return ink[:, None].astype(np.float32), labels
