import jax
import numpy as np
import pytest
from sklearn.ensemble import RandomForestClassifier
from sklearn.metrics import balanced_accuracy_score, f1_score

import sdrm

pytestmark = pytest.mark.filterwarnings("ignore:The number of unique classes")
ROWS = 480
LEARNERS = {
    "linear": {"intercept": True},
    "rbf": {"kernel": "rbf", "intercept": True},
    "forest": {"model": RandomForestClassifier(15, random_state=0)},
}


def clusters(rows, seed):
    """A pilot has four rows of each of these 120 classes."""
    rng, centres = np.random.default_rng(seed), np.random.default_rng(99).normal(size=(120, 24))
    labels = rng.integers(120, size=rows)
    return centres[labels] + rng.normal(size=(rows, 24)), labels


@pytest.fixture(scope="module", params=LEARNERS)
def fitted(request):
    return sdrm.forecast(*clusters(ROWS, 0), classes=True, **LEARNERS[request.param])


def real_scores(fitted, rows):
    (x, labels), scores = clusters(3000, 1), []
    for seed in range(2, 5):
        called = fitted.estimator(rows).fit(*clusters(rows, seed)).predict(x)
        balanced, f1 = (
            balanced_accuracy_score(labels, called),
            f1_score(labels, called, average="macro"),
        )
        scores.append([np.mean(called == labels), balanced, f1])
    return dict(zip(["accuracy", "balanced_accuracy", "f1"], np.mean(scores, axis=0), strict=True))


@pytest.mark.parametrize("multiple", [0.5, 1, 4])
def test_bands_hold_real_fits_among_many_classes(fitted, multiple):
    for metric, real in real_scores(fitted, rows := int(multiple * ROWS)).items():
        score = fitted.score(rows, metric)
        assert score.low < real < score.high
        assert score.value == pytest.approx(real, abs=0.1)


@pytest.mark.parametrize("fitted", ["linear"], indirect=True)
def test_compiled_answers_equal_plain_ones(fitted):
    def ask(forecast):
        score = forecast.score(ROWS * np.array([0.5, 4]), "accuracy")
        return score.low, score.value, score.high

    np.testing.assert_allclose(jax.jit(ask)(fitted), ask(fitted), rtol=1e-4)


@pytest.mark.parametrize("learner", LEARNERS)
def test_many_classes_of_noise_gain_nothing(learner):
    x, labels = clusters(ROWS, 0)[0], clusters(ROWS, 1)[1]
    fitted = sdrm.forecast(x, labels, classes=True, **LEARNERS[learner])
    assert fitted.score(8 * ROWS, "auc").value == pytest.approx(0.5)
    assert fitted.gain(8 * ROWS, "accuracy").value < 0.02
