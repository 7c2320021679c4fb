import numpy as np
import pytest

import sdrm
from sdrm import free

DIM = 500
POPULATIONS = {
    "three levels": np.repeat([10.0, 3.0, 1.0], [200, 200, 100]),
    "uniform": np.linspace(10, 1, DIM),
}


def sample_eigenvalues(truth, samples):
    x = np.random.default_rng(7).normal(size=(samples, len(truth))) * np.sqrt(truth)
    return np.linalg.eigvalsh(x.T @ x / samples)[::-1]


@pytest.mark.parametrize("samples", [1000, 250])
@pytest.mark.parametrize("name", POPULATIONS)
def test_recovery_removes_two_thirds_of_the_distance(name, samples):
    truth = POPULATIONS[name]
    sample = sample_eigenvalues(truth, samples)
    recovered = free.recover_spectrum(sample, samples).eigenvalues
    assert abs(recovered - truth).mean() <= abs(sample - truth).mean() / 3


def test_a_power_laws_unseen_tail_gives_the_right_kappa():
    truth = 1 / np.arange(1.0, DIM + 1)
    recovered = free.recover_spectrum(sample_eigenvalues(truth, 250)[:250], 250, dim=DIM)
    got, expected = (
        sdrm.predict(sdrm.Task(spectrum, truth), 300, 0.0).kappa
        for spectrum in (recovered, sdrm.Spectrum.from_eigenvalues(truth))
    )
    assert got == pytest.approx(float(expected), rel=0.1)


def test_more_eigenvalues_than_samples_are_refused():
    with pytest.raises(ValueError, match="at most 3 positive eigenvalues"):
        free.recover_spectrum([5, 4, 3, 2, 1], 3)
