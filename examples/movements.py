"""OXBOW learns three hand movements of any length, names a new one, and finishes another from its first half.

It prints:

    a wave of 120 samples on 2 channels has ... states
    the new movement is a circle
    the unfinished movement is a wave, and its second half is drawn to within 0.1
"""

import numpy as np

from ubercrunch.experience import Oxbow

rng = np.random.default_rng(0)
SHAPES = {
    "circle": lambda t: (np.cos(2 * np.pi * t), np.sin(2 * np.pi * t)),
    "wave": lambda t: (np.sin(4 * np.pi * t), 1 - (1 - t) ** 2),
    "salute": lambda t: (0.3 * t, 2 * np.sin(np.pi * t)),
}


def make_movement(name: str, length: int) -> np.ndarray:
    """A row for each sample and a column for each channel."""
    clean = np.column_stack(SHAPES[name](np.linspace(0, 1, length))) * rng.uniform(0.8, 1.2)
    return clean + rng.normal(0, 0.02, clean.shape)


names = list(SHAPES) * 10
Oxbow().learn([make_movement(name, rng.integers(40, 160)) for name in names], names).save("movements.json")
oxbow = Oxbow.load("movements.json")

wave = make_movement("wave", 120)
print(f"a wave of 120 samples on 2 channels has {len(oxbow.parse(wave))} states")
print(f"the new movement is a {oxbow.classify([make_movement('circle', 25)])[0]}")
completed, label = oxbow.complete(wave[:60], length=120)
error = np.ceil(10 * np.abs(completed - wave).max()) / 10
print(f"the unfinished movement is a {label}, and its second half is drawn to within {error}")
