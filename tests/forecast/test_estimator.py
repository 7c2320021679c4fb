import numpy as np
import pandas as pd
import pytest
from scipy.sparse import csr_array
from scipy.special import expit
from sklearn.kernel_ridge import KernelRidge
from sklearn.linear_model import Ridge
from sklearn.utils.estimator_checks import check_estimator

import sdrm
from sdrm._ridge import predictor


def logistic(rows, seed=0):
    rng = np.random.default_rng(seed)
    x = rng.normal(size=(rows, 3))
    chances = expit(2 * x[:, 0] - 2)
    return x, rng.random(rows) < chances, chances


@pytest.fixture(scope="module")
def classifier():
    return sdrm.forecast(*logistic(600)[:2], classes=True, intercept=True).estimator(4000)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("classes", [False, True])
def test_scikit_learns_checks_pass(classes):
    x, y, _ = logistic(40)
    model = sdrm.forecast(x, y, classes=classes, intercept=True).estimator(40, ridge=1e-3)
    results = check_estimator(model, on_fail=None)
    # A vector is one column, as it is to `forecast`.
    assert [each["check_name"] for each in results if each["status"] == "failed"] == ["check_fit1d"]


def test_chances_are_near_the_true_ones(classifier):
    x, _, chances = logistic(2000, 2)
    found = classifier.fit(*logistic(4000, 1)[:2]).predict_proba(x)[:, 1]
    assert np.mean(abs(found - chances)) < 0.03


def test_balanced_classes_and_column_names(classifier):
    x, y, _ = logistic(300)
    table = pd.DataFrame(x, columns=list("abc"))
    weighted = classifier.fit(x, y, np.where(y, 1 / y.sum(), 1 / (~y).sum())).decision_function(x)
    balanced = type(classifier)(**classifier.get_params() | {"class_weight": "balanced"})
    np.testing.assert_allclose(balanced.fit(table, y).decision_function(table), weighted)
    assert list(balanced.feature_names_in_) == list("abc")
    assert not hasattr(balanced.fit(x, y), "feature_names_in_")


@pytest.mark.parametrize("solver", ["dense", "sparse", "factored", "iterative"])
def test_weighted_fits_are_scikit_learns(monkeypatch, solver):
    x, _, y = logistic(90)
    weights = np.random.default_rng(0).integers(0, 5, 90)
    if linear := solver in ("dense", "sparse"):
        expected = Ridge(0.02 * weights.sum())
    else:
        expected = KernelRidge(0.02 * weights.sum(), kernel="rbf", gamma=0.5)
    kernel = "linear" if linear else sdrm.kernels.RBF(1.0)
    model = sdrm.forecast(x, y, kernel=kernel, intercept=linear).estimator(90, 0.02)
    monkeypatch.setattr(predictor, "_MOST_FACTORED", 10 if solver == "iterative" else 100)
    found = model.fit(csr_array(x) if solver == "sparse" else x, y, weights).predict(x)
    tolerance = 0.01 if solver == "iterative" else 1e-8
    np.testing.assert_allclose(found, expected.fit(x, y, weights).predict(x), atol=tolerance)
