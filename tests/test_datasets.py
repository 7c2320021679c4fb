import numpy as np
from sklearn.datasets import load_digits

import sdrm


def test_digits_are_scikit_learns():
    pixels, digits = load_digits(return_X_y=True)
    raw = sdrm.load_digits(raw=True)
    np.testing.assert_array_equal(raw[0], pixels)
    np.testing.assert_array_equal(raw[1], digits)

    x, y = sdrm.load_digits()
    np.testing.assert_allclose(x, pixels / 16 - (pixels / 16).mean(axis=0), atol=1e-14)
    np.testing.assert_array_equal(y, (digits[:, None] == np.arange(10)) - 0.1)
