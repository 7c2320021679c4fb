"""The error of a random-feature model, offered as one more law for real training runs."""

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from sdrm._numerics.newton import Unknowns, implicit_root, newton
from sdrm.scaling._laws import AbstractLaw, Coordinate, amplitude, floor


class RandomFeatures(AbstractLaw):
    """What `predict` tends to for one white layer on a power law, once many modes are learned.

    Runs cannot tell how many modes a parameter is worth, and only this limit does not depend on it.
    The floor is the label noise, and the ridge falls as 1/samples, as under a fixed prior.
    """

    name = "random-features"
    formula = "(E + A / modes^(2 capacity source) (1 + feature variance)) / (1 - gamma)"
    unknowns = 6

    def coordinates(self, x: np.ndarray, y: np.ndarray) -> list[Coordinate]:
        return [
            floor(),
            amplitude("A", y),
            Coordinate("capacity", (1.1, 2.5), (1.001, 8.0)),
            Coordinate("source", (0.03, 0.45), (0.001, 0.499)),
            # The logs of samples / width and of the ridge, at the typical run.
            Coordinate("tokens_per_sample", (-1.0, 6.0), (-20.0, 20.0)),
            Coordinate("penalty", (-2.0, 3.0), (-30.0, 30.0)),
        ]

    def log_loss(self, theta: Array, x: Array) -> Array:
        noise, a, capacity, source, ratio, ridge = theta
        sizes = jnp.stack([x[0], x[1] + ratio])  # the logs of the width and the samples
        log_cap = sizes.min(axis=0)
        problem = (
            capacity,
            -jnp.expm1(log_cap - sizes),
            jnp.exp(ridge - x[1] + capacity * log_cap),
        )
        fixed = jax.lax.stop_gradient(problem)
        root, converged = newton(lambda room: [_sides(room, fixed)], (jnp.ones_like(log_cap),))
        (room,) = implicit_root(root, lambda *both: [jnp.subtract(*_sides(*both))], problem)

        # Each of the width and the samples has (size - modes) / modes to spare.
        spare_width, spare_samples = (room + problem[1]) * jnp.exp(sizes - log_cap)
        lost = 1 / (1 + capacity * spare_width)
        margin = (spare_samples + lost * spare_width) / (1 + spare_samples)
        bias = jnp.exp(a - 2 * capacity * source * (log_cap - jnp.log1p(room)))
        error = (noise + bias * (1 + lost * 2 * source / (1 - 2 * source))) / margin
        return jnp.where(converged, jnp.log(error), jnp.nan)

    def values(self, theta: np.ndarray, origin: np.ndarray) -> dict[str, np.ndarray]:
        (e, a, capacity, source, ratio, ridge), (params, tokens, loss) = theta, origin
        return {
            "E": e * np.exp(loss),
            "A": np.exp(a + 2 * capacity * source * params + loss),
            "capacity": capacity,
            "source": source,
            "tokens_per_sample": np.exp(tokens - params - ratio),
            "penalty": np.exp(ridge + tokens - capacity * params),
        }


def _sides(unknowns: Unknowns, problem: tuple[Array, Array, Array]) -> tuple[Array, Array]:
    """κ (1 - n/N)(1 - n/P) = λ with κ = n^-α, for n = min(N, P) / (1 + room), in positive terms."""
    (room,), (capacity, excesses, ridge) = unknowns, problem
    return (1 + room) ** capacity * jnp.prod((room + excesses) / (1 + room), axis=0), ridge
