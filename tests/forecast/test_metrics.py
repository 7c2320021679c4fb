import numpy as np
import pytest
from sklearn import metrics

import sdrm
from sdrm._cli.forecast.options import METRICS as FLAGS
from sdrm._forecast.metrics import METRICS, OF_CLASSES, Outputs, read


def reference(name, labels, chances, weights=None):
    """The loss by scikit-learn."""
    predicted, options = chances.argmax(axis=1), {"sample_weight": weights}
    two = chances.shape[1] == 2
    ranked = (labels, chances[:, 1]) if two else (np.eye(chances.shape[1])[labels], chances)
    average = "binary" if two else "macro"
    return {
        "error_rate": lambda: metrics.zero_one_loss(labels, predicted, **options),
        "balanced_accuracy": lambda: (
            1 - metrics.balanced_accuracy_score(labels, predicted, **options)
        ),
        "auc": lambda: 1 - metrics.roc_auc_score(*ranked, **options),
        "average_precision": lambda: 1 - metrics.average_precision_score(*ranked, **options),
        "f1": lambda: 1 - metrics.f1_score(labels, predicted, average=average, **options),
        "log_loss": lambda: metrics.log_loss(labels, chances, **options),
    }[name]()


@pytest.mark.parametrize("classes", [2, 3])
@pytest.mark.parametrize("name", OF_CLASSES)
def test_losses_and_their_influences_are_scikit_learns(name, classes):
    rng = np.random.default_rng(0)
    labels = rng.integers(0, classes, 60)
    counts = rng.integers(1, 5, (60, classes)) + 2 * np.eye(classes)[labels]  # with ties
    chances = counts / counts.sum(axis=1, keepdims=True)
    loss, influence = read(name, Outputs.of(chances), labels[:, None] == np.arange(classes))
    assert loss == pytest.approx(reference(name, labels, chances))
    push = rng.normal(size=60)
    moved = reference(name, labels, chances, 1 + 1e-6 * push)
    assert influence @ push == pytest.approx(np.log(moved / loss) / 1e-6, rel=1e-4)


def test_the_command_offers_every_metric():
    assert FLAGS.split() == list(METRICS)


def rare(rows, seed):
    rng = np.random.default_rng(seed)
    labels = rng.random(rows) < 0.04
    return rng.normal(size=(rows, 40)) + 0.3 * labels[:, None], np.where(labels, "fraud", "ok")


def test_a_rare_class_leads_with_its_average_precision():
    fitted, (x, y) = sdrm.forecast(*rare(1000, 0), intercept=True), rare(20_000, 1)

    def real(rows, seed):
        chances = fitted.estimator(rows).fit(*rare(rows, seed)).predict_proba(x)[:, 0]
        return metrics.average_precision_score(y == "fraud", chances)

    now, later = np.mean([real(1000, seed) for seed in range(2, 8)]), real(8000, 8)
    score, gain = (ask(8000, "average_precision") for ask in (fitted.score, fitted.gain))
    assert score.low < later < score.high and gain.low < 1 - (1 - later) / (1 - now) < gain.high
    first, *_, verdict = fitted.summary().splitlines()
    assert "average precision for 'fraud'" in first and "average precision" in repr(fitted)
    assert first.endswith(f"guessing gives {np.mean(rare(1000, 0)[1] == 'fraud'):.3g}.")
    assert verdict.startswith("8 times the rows would take the average precision from")


def test_the_absolute_error_of_normal_noise():
    rng = np.random.default_rng(0)
    x = rng.normal(size=(400, 80))
    fitted = sdrm.forecast(x, 50 * (x.sum(axis=1) + rng.normal(size=400)))
    sizes = np.array([400, 3200])
    exact = 50 * np.sqrt(2 / np.pi / (1 - 80 / sizes))
    score, gain = fitted.score(sizes, "absolute_error"), fitted.gain(3200, "absolute_error")
    assert np.all((score.low < exact) & (exact < score.high))
    assert gain.value == pytest.approx(1 - exact[1] / exact[0], abs=0.02)


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("options", [{"kernel": "rbf", "intercept": True}, {"kernel": "auto"}])
def test_noise_has_an_auc_of_a_half(seed, options):
    rng = np.random.default_rng(seed)
    x, y = rng.normal(size=(150, 4)), rng.random(150) < 0.3
    fitted = sdrm.forecast(x, y, classes=True, **options)
    np.testing.assert_allclose(fitted.score([150, 1200], "auc").value, 0.5, atol=1e-9)
    assert fitted.gain(1200, "auc").low <= 0


def test_many_classes_with_three_rows_each():
    rng = np.random.default_rng(0)
    centres = rng.normal(size=(120, 16))

    def draw(rows):
        labels = rng.integers(120, size=rows)
        return centres[labels] + 0.8 * rng.normal(size=(rows, 16)), labels

    fitted = sdrm.forecast(*draw(360), classes=True, kernel="rbf", intercept=True)
    score = fitted.score(720, "accuracy")
    assert score.low < fitted.estimator(720).fit(*draw(720)).score(*draw(2000)) < score.high
