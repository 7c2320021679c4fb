"""The forecast as a function of samples, ridge and width: five tasks, solved by the theory."""

import enum
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from sdrm._inference.forecasting.correction import PEAK, correction_at
from sdrm._model.layers import GaussianLayer
from sdrm._model.prediction import Prediction
from sdrm._model.task import Task
from sdrm._numerics.newton import Unknowns, implicit_root
from sdrm._theory.predict import predict

_NORMAL_95 = 1.645
# Standard errors in the log for what no task describes: at the pilot's size, and per factor of e.
_LEAST_DOUBT, _DOUBT_PER_FOLD = 0.01, 0.015
FAR, WIDE = 16, 2.5
_SEARCH_POINTS, _ZOOMS, _NUDGE = 33, 3, 1.03


class Concern(enum.IntFlag):
    """Why the pilot cannot support an answer."""

    FAR = enum.auto()
    WIDE = enum.auto()
    PEAK = enum.auto()
    UNRESOLVED = enum.auto()


class Surface(NamedTuple):
    """Everything that a prediction reads.

    The tasks are the likeliest; two whose targets are at the 5% and 95% quantiles; and two whose
    spectra are a standard error to either side.
    """

    eigenvalues: Float[Array, " modes"]
    multiplicities: Float[Array, "5 modes"]
    power: Float[Array, "5 modes"]
    noise: Float[Array, " 5"]
    correction: Float[Array, "knots 2"]
    pilot_samples: Float[Array, ""]
    least_kappa: Float[Array, ""]

    def task(self, member: int | Array = 0) -> Task:
        power, multiplicities = self.power[member], self.multiplicities[member]
        return Task.from_spectrum(self.eigenvalues, power, multiplicities, self.noise[member])

    def solve(
        self, member: int | Array, samples: Array, ridge: Array, width: Array | None
    ) -> Prediction:
        features = () if width is None else (GaussianLayer(width),)
        return predict(self.task(member), samples, ridge, features, method="direct")

    def correct(self, theory: Prediction, samples: Array) -> tuple[Array, Array]:
        """What to add to the log of the theory's error, and the variance of the sum."""
        return correction_at(self.correction, theory.dof_fit / samples)


@jax.jit
def evaluate(
    surface: Surface, samples: Array, ridge: Array, width: Array | None
) -> tuple[Array, Array, Array, Array]:
    """The error, its 90% bounds and the concerns, for arguments of one shape."""
    members = jax.vmap(lambda k: surface.solve(k, samples, ridge, width))(jnp.arange(5))
    theory = jax.tree.map(lambda values: values[0], members)
    shift, variance = surface.correct(theory, samples)

    errors = members.test_error
    centre, easy, hard, shallow, steep = jnp.log(jnp.where(jnp.isinf(errors), 1, errors))
    distance = jnp.log(samples / surface.pilot_samples)
    variance += (steep - shallow) ** 2 / 4 + _LEAST_DOUBT**2 + (_DOUBT_PER_FOLD * distance) ** 2
    down, up = (jnp.sqrt(_NORMAL_95**2 * variance + (end - centre) ** 2) for end in (easy, hard))

    # With much ridge, or a finite rank, any number of samples learns only modes that were measured.
    flags = {
        Concern.FAR: theory.dof1 > FAR * surface.pilot_samples,
        Concern.WIDE: ~(down + up <= float(np.log(WIDE))),  # Negated to catch NaN too.
        Concern.PEAK: theory.gamma1 > PEAK,
        Concern.UNRESOLVED: theory.kappa < surface.least_kappa,
    }
    concerns = sum(jnp.where(raised, jnp.int8(flag), 0) for flag, raised in flags.items())
    error = theory.test_error * jnp.exp(shift)
    return error, error * jnp.exp(-down), error * jnp.exp(up), jnp.asarray(concerns)


@jax.jit
def best_ridge(surface: Surface, samples: Array, width: Array | None) -> Array:
    """The ridge with the least corrected error, for arguments of one shape.

    The correction can give the curve several dips, so a grid finds the deepest and zooms in on it.
    """
    fixed, at, wide = jax.lax.stop_gradient((surface, samples, width))
    lowest = jnp.log(jnp.maximum(fixed.least_kappa, fixed.eigenvalues[-1]))
    highest = jnp.log(10 * fixed.eigenvalues[0])
    offsets = jnp.linspace(-1, 1, _SEARCH_POINTS, dtype=samples.dtype)
    offsets = offsets.reshape(-1, *(1,) * samples.ndim)

    def zoom(_: int, state: tuple[Array, Array]) -> tuple[Array, Array]:
        centre, reach = state
        step = 2 * reach / (_SEARCH_POINTS - 1)
        values = _objective(jnp.exp(centre[None] + reach * offsets), (fixed, at, wide))
        best = jnp.clip(jnp.argmin(values, axis=0), 1, _SEARCH_POINTS - 2)
        left, middle, right = (
            jnp.take_along_axis(values, best[None] + k, 0)[0] for k in (-1, 0, 1)
        )
        bend = jnp.maximum(left - 2 * middle + right, jnp.finfo(values.dtype).tiny)
        vertex = jnp.clip((left - right) / (2 * bend), -1, 1)
        return centre - reach + step * (best.astype(step.dtype) + vertex), step

    start = jnp.full_like(at, (lowest + highest) / 2), (highest - lowest) / 2
    found, _ = jax.lax.fori_loop(0, _ZOOMS, zoom, start)
    interior = (lowest < found) & (found < highest)
    ridge = jnp.exp(jnp.clip(found, lowest, highest))
    return implicit_root((ridge,), _stationary, (interior, (surface, samples, width)))[0]


def _objective(ridge: Array, question: tuple[Surface, Array, Array | None]) -> Array:
    surface, samples, width = question
    theory = surface.solve(0, samples, ridge, width)
    # Of ridges that are equally good, the tilt picks the largest, which is the safest to fit with.
    tilt = max(1e-7, 100 * float(jnp.finfo(ridge.dtype).eps))
    return jnp.log(theory.test_error) + surface.correct(theory, samples)[0] - tilt * jnp.log(ridge)


def _stationary(unknowns: Unknowns, parameters: tuple) -> list[Array]:
    (ridge,), (interior, question) = unknowns, parameters
    # A central difference stands for the slope: second derivatives of the solver compile slowly.
    below, above = _objective(jnp.stack([ridge / _NUDGE, ridge * _NUDGE]), question)
    # A ridge at the end of the search stays there.
    return [jnp.where(interior, above - below, jnp.log(ridge))]
