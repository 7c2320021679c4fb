import jax
import numpy as np
import pandas as pd
import pytest
from scipy.spatial.distance import cdist, pdist
from sklearn.metrics.pairwise import rbf_kernel

from sdrm import kernels
from sdrm._ridge.dataset import prepare

RNG = np.random.default_rng(0)
X, Y = RNG.normal(size=(7, 12)), RNG.normal(size=7)


def with_entry(array, index, value):
    changed = array.copy()
    changed[index] = value
    return changed


def test_named_kernels_take_the_median_distance():
    kernel = prepare(X, Y, "RBF").kernel
    assert isinstance(kernel, kernels.RBF)
    assert kernel.lengthscale == pytest.approx(np.median(pdist(X)), rel=1e-12)
    traced = jax.jit(lambda x: prepare(x, Y, "laplace").kernel)(X)
    assert traced.lengthscale == pytest.approx(np.median(pdist(X)), rel=1e-12)


def test_mostly_equal_rows_still_get_a_length_scale():
    x = with_entry(np.zeros_like(X), 0, 1.0)
    assert prepare(x, Y, "rbf").kernel.lengthscale == pytest.approx(pdist(x).mean())
    assert prepare(0 * X, Y, "rbf").kernel.lengthscale == 1


def test_uint8_images_are_flattened_floats():
    images = RNG.integers(0, 256, (7, 3, 4), dtype=np.uint8)
    flat = images.reshape(7, 12).astype(float)
    np.testing.assert_array_equal(prepare(images, Y).gram(), flat @ flat.T)


@pytest.mark.parametrize(
    ("labels", "classes"),
    [
        (list("bacabca"), False),
        (pd.Series(list("bacabca")), False),
        (pd.Series(list("bacabca"), dtype="category"), False),
        ([5, -1, 9, -1, 5, 9, -1], True),
        (pd.Series([5, -1, 9, -1, 5, 9, -1], dtype="category"), False),
        (np.array([[1], [0], [2], [0], [1], [2], [0]]), 3),
    ],
)
def test_labels_become_one_hot_in_sorted_order(labels, classes):
    data = prepare(X, labels, classes=classes)
    assert data.classes
    np.testing.assert_array_equal(data.y, np.eye(3)[[1, 0, 2, 0, 1, 2, 0]])


def test_a_numpy_function_and_a_precomputed_matrix_give_the_same_blocks():
    rows, columns = np.array([4, 0]), np.array([1, 2, 6])
    for data in prepare(X, Y, rbf_kernel), prepare(rbf_kernel(X), Y, "precomputed"):
        np.testing.assert_allclose(data.gram(rows, columns), rbf_kernel(X[rows], X[columns]))


@pytest.mark.parametrize(
    ("x", "y", "options", "message"),
    [
        (with_entry(X, (3, 5), np.nan), Y, {}, "x must be finite, got nan at row 3, column 5"),
        (pd.DataFrame({"age": with_entry(Y, 2, np.inf)}), Y, {}, "row 2, column 'age'"),
        (pd.DataFrame({"age": Y, "town": "Oslo"}), Y, {}, "got 'Oslo' at row 0, column 'town'"),
        (X, with_entry(Y, 6, np.nan), {}, "y must be finite, got nan at row 6"),
        (X, pd.Series([*"ababab", None]), {}, "label in every row, got .* at row 6"),
        (X, Y[:5], {}, "7 and 5 rows"),
        (X[:1], Y[:1], {}, "at least 2 rows"),
        (X, np.arange(7), {"classes": 3}, "labels 0 to 2, got 3 at row 3"),
        (X, np.zeros((7, 4)), {"classes": 3}, "one label or one one-hot code"),
        (np.ones(40), np.arange(40.0), {"classes": True}, "40 distinct labels"),
        (X, Y, {"kernel": "gauss"}, "one of linear, rbf"),
        (X, Y, {"kernel": kernels.RBF}, r"pass RBF\(\.\.\.\)"),
        (X, Y, {"kernel": "precomputed"}, "square Gram matrix"),
        (X, Y, {"kernel": lambda a, b: (a * b).sum()}, "one value for each pair"),
        (X, Y, {"kernel": lambda a, b: np.full((7, 7), np.nan)}, "kernel must be finite"),
        (X[:, :7], Y, {"kernel": "precomputed"}, "must be symmetric"),
        (X, Y, {"kernel": cdist}, "positive semi-definite"),
    ],
)
def test_bad_data_are_refused_with_the_cause(x, y, options, message):
    with pytest.raises(ValueError, match=message):
        prepare(x, y, **options).ridge_path()
