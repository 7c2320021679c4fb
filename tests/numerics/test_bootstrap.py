import numpy as np
import pytest

from sdrm._backend.arguments import as_key
from sdrm._numerics.bootstrap import AbstractFit, percentile_bounds, resampling_weights


class MeanFit(AbstractFit):
    mean: float
    replicates: dict
    warnings: tuple = ()


DATA = np.random.default_rng(0).normal(3, 2, 200)


@pytest.fixture(scope="module")
def fit():
    weights = resampling_weights(np.random.default_rng(0), DATA.size, 4000)
    return MeanFit(DATA.mean(), {"mean": weights @ DATA / DATA.size}, ("few rows",))


def test_the_spread_of_a_mean_is_its_standard_error(fit):
    stderr = DATA.std(ddof=1) / np.sqrt(DATA.size)
    assert fit.stderr("mean") == pytest.approx(stderr, rel=0.04)
    expected = DATA.mean() + 1.645 * stderr * np.array([-1, 1])
    np.testing.assert_allclose(fit.interval("mean"), expected, atol=0.12 * stderr)


def test_summaries_hold_the_value_its_interval_and_the_warnings(fit):
    assert fit.to_pandas().loc["mean", "high"] == fit.interval("mean")[1]
    assert f"{fit.interval('mean')[0]:.4g}" in repr(fit)
    assert "Warning: few rows" in repr(fit)


def test_failed_refits_are_skipped_and_infinite_ones_kept():
    assert percentile_bounds([np.nan, 1, 2, np.inf], 0.99) == (1, np.inf)
    assert np.isnan(percentile_bounds([np.nan], 0.9)).all()


def test_bad_arguments_are_named(fit):
    with pytest.raises(ValueError, match="name must be one of mean, got 'median'"):
        fit.interval("median")
    with pytest.raises(ValueError, match="level must be between 0 and 1, got 90"):
        fit.interval("mean", 90)
    with pytest.raises(ValueError, match="key must be"):
        as_key("seed")
