"""Uniform points on a sphere, fitted with the real kernel."""

from typing import NamedTuple

import equinox as eqx
from jaxtyping import Array, Float

from sdrm._backend import keys
from sdrm._backend import namespace as xp
from sdrm._backend.arithmetic import safe_sqrt
from sdrm._backend.operations import matmul
from sdrm._model.sphere import Sphere
from sdrm._numerics.samplers import gaussian, rademacher
from sdrm._ridge.solve import Design
from sdrm._simulation.problem import AbstractProblem, Errors, residuals

_POLES = 32


class Target(NamedTuple):
    """Zonal harmonics about many poles, which have the task's power in each degree on average."""

    poles: Float[Array, "poles dim"]
    signs: Float[Array, " poles"]


class Tests(NamedTuple):
    target: Target
    points: Float[Array, "tests dim"]
    clean: Float[Array, " tests"]


class Data(NamedTuple):
    points: Float[Array, "rows dim"]
    labels: Float[Array, "rows 2"]


class SphericalProblem(AbstractProblem[Tests, Data, Tests]):
    """A `SphereTask`. It has no layers, so a fit needs only the test points in their place."""

    sphere: Sphere
    test_samples: int = eqx.field(static=True)

    @property
    def widths(self) -> tuple[int, ...]:
        return ()

    def draw_tests(self, key: keys.Key) -> Tests:
        pole_key, sign_key, test_key = keys.split(key, 3)
        signs = rademacher(sign_key, (_POLES,), self.mixing.dtype)
        target = Target(self._points(pole_key, _POLES), signs)
        points = self._points(test_key, self.test_samples)
        return Tests(target, points, self._clean(target, points))

    def draw_data(self, key: keys.Key, tests: Tests) -> Data:
        input_key, label_key = keys.split(key)
        points = self._points(input_key, len(self.mixing))
        noise = gaussian(label_key, (len(points),), points.dtype)
        return Data(points, xp.stack([self._clean(tests.target, points), noise], -1))

    def draw_features(self, key: keys.Key, tests: Tests) -> Tests:
        return tests

    def design(self, data: Data, features: Tests) -> tuple[Design, None]:
        # A kernel with a cusp would magnify the round-off in a point's distance from itself.
        exact = xp.eye(1, 2, dtype=data.points.dtype)
        diagonal, scales = xp.eye(len(data.points), dtype=bool), self.row_scales
        gram = xp.where(diagonal, self._kernel(exact, exact), self._kernel(*[data.points] * 2))
        return Design(gram * scales * scales.T, data.labels * scales, True, self.present), None

    def errors(self, coefficients: Array, data: Data, features: Tests) -> Errors:
        duals = coefficients.reshape(len(coefficients), -1) * self.row_scales
        predictions = matmul(self._kernel(features.points, data.points), duals)
        shared = residuals(predictions, features.clean) / self.test_samples**0.5
        return Errors(shared, shared[:0])

    def _points(self, key: keys.Key, count: int) -> Array:
        x = gaussian(key, (count, self.sphere.dim), self.mixing.dtype)
        return x / xp.linalg.norm(x, axis=1, keepdims=True)

    def _clean(self, target: Target, points: Array) -> Array:
        constant = safe_sqrt(self.sphere.power[0])
        varying = xp.asarray(self.sphere.harmonics(matmul(points, target.poles.T))) - constant
        return constant + matmul(varying, target.signs) / _POLES**0.5

    def _kernel(self, a: Array, b: Array) -> Array:
        return xp.asarray(self.sphere.kernel.evaluate(a, b), a.dtype)
