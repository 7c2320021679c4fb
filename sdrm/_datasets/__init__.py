"""The data sets that ship with the package; CREDIT.md gives their sources and licences."""

from pathlib import Path

import numpy as np


def load_digits(*, raw: bool = False) -> tuple[np.ndarray, np.ndarray]:
    """The UCI handwritten digits: 1,797 images of 8×8 pixels, as NumPy arrays `(x, y)`.

    By E. Alpaydin and C. Kaynak (1998), under CC BY 4.0, taken from scikit-learn. Eager.

    Args:
        raw: Give the pixel counts (0 to 16) and the digits (0 to 9) as integers. By default the
            pixels are divided by 16 and centred, and `y` is the one-hot code minus 0.1.
    """
    rows = np.loadtxt(Path(__file__).with_name("digits.csv.gz"), delimiter=",", dtype=int)
    pixels, digits = rows[:, :-1], rows[:, -1]
    if raw:
        return pixels, digits
    return (pixels - pixels.mean(axis=0)) / 16, np.eye(10)[digits] - 0.1
