"""The empirical laws. Each is written in the unit-free coordinates x and y of `Runs`."""

import abc
from typing import ClassVar, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

MAX_EXPONENT = 12.0


class Coordinate(NamedTuple):
    """One unknown of a law: the value it sets, its typical range, and its hard bounds."""

    name: str
    typical: tuple[float, float]
    bounds: tuple[float, float]


def floor() -> Coordinate:
    """E over the least loss. It is not a logarithm, so that a fit can reach E = 0."""
    return Coordinate("E", (0.0, 1.0), (0.0, np.inf))


def amplitude(name: str, y: np.ndarray) -> Coordinate:
    """The log of a term's size at the typical run."""
    return Coordinate(name, (y.mean() - 3, y.mean()), (-100.0, y.max() + 20))


def exponent(name: str, least: float = 0.0) -> Coordinate:
    return Coordinate(name, (0.05, 1.0), (least, MAX_EXPONENT))


class AbstractLaw(eqx.Module):
    """A family of loss surfaces, indexed by a vector `theta` of coordinates."""

    name: ClassVar[str]
    formula: ClassVar[str]
    unknowns: ClassVar[int]
    # How many starts are tried, and how many refits run at once.
    batch: int = eqx.field(static=True, default=32)

    @abc.abstractmethod
    def coordinates(self, x: np.ndarray, y: np.ndarray) -> list[Coordinate]:
        """The entries of `theta`, in order."""

    @abc.abstractmethod
    def log_loss(self, theta: Array, x: Array) -> Array:
        """y at each x, whose first axis runs over the inputs."""

    @abc.abstractmethod
    def values(self, theta: np.ndarray, origin: np.ndarray) -> dict[str, np.ndarray]:
        """The constants of `formula` in the user's units. Later axes of `theta` are a batch."""


class PowerLaw(AbstractLaw):
    name = "power"
    formula = "E + A / size^alpha"
    unknowns = 3

    def coordinates(self, x: np.ndarray, y: np.ndarray) -> list[Coordinate]:
        return [floor(), amplitude("A", y), exponent("alpha")]

    def log_loss(self, theta: Array, x: Array) -> Array:
        e, a, alpha = theta
        return jnp.log(e + jnp.exp(a - alpha * x[0]))

    def values(self, theta: np.ndarray, origin: np.ndarray) -> dict[str, np.ndarray]:
        (e, a, alpha), (size, loss) = theta, origin
        return {"E": e * np.exp(loss), "A": np.exp(a + alpha * size + loss), "alpha": alpha}


class BrokenPowerLaw(AbstractLaw):
    name = "broken"
    formula = "E + A / size^alpha / (1 + (size/knee)^(1/smoothness))^((beta - alpha) smoothness)"
    unknowns = 6

    def coordinates(self, x: np.ndarray, y: np.ndarray) -> list[Coordinate]:
        return [
            floor(),
            amplitude("A", y),
            exponent("alpha", least=-MAX_EXPONENT),
            exponent("beta"),
            Coordinate("knee", (x.min(), x.max()), (x.min(), x.max())),
            Coordinate("smoothness", (-2.0, 1.0), (-3.0, 1.5)),
        ]

    def log_loss(self, theta: Array, x: Array) -> Array:
        e, a, alpha, beta, knee, log_smoothness = theta
        smoothness = jnp.exp(log_smoothness)
        # The bend is measured from the typical run, so `a` keeps its meaning as the knee moves.
        bend = jax.nn.softplus((x[0] - knee) / smoothness) - jax.nn.softplus(-knee / smoothness)
        return jnp.log(e + jnp.exp(a - alpha * x[0] - (beta - alpha) * smoothness * bend))

    def values(self, theta: np.ndarray, origin: np.ndarray) -> dict[str, np.ndarray]:
        (e, a, alpha, beta, knee, log_smoothness), (size, loss) = theta, origin
        smoothness = np.exp(log_smoothness)
        bend = (beta - alpha) * smoothness * np.logaddexp(0, -knee / smoothness)
        return {
            "E": e * np.exp(loss),
            "A": np.exp(a + bend + alpha * size + loss),
            "alpha": alpha,
            "beta": beta,
            "knee": np.exp(knee + size),
            "smoothness": smoothness,
        }


class Chinchilla(AbstractLaw):
    name = "chinchilla"
    formula = "E + A / params^alpha + B / tokens^beta"
    unknowns = 5

    def coordinates(self, x: np.ndarray, y: np.ndarray) -> list[Coordinate]:
        return [floor(), amplitude("A", y), amplitude("B", y), exponent("alpha"), exponent("beta")]

    def log_loss(self, theta: Array, x: Array) -> Array:
        e, a, b, alpha, beta = theta
        return jnp.log(e + jnp.exp(a - alpha * x[0]) + jnp.exp(b - beta * x[1]))

    def values(self, theta: np.ndarray, origin: np.ndarray) -> dict[str, np.ndarray]:
        (e, a, b, alpha, beta), (params, tokens, loss) = theta, origin
        return {
            "E": e * np.exp(loss),
            "A": np.exp(a + alpha * params + loss),
            "B": np.exp(b + beta * tokens + loss),
            "alpha": alpha,
            "beta": beta,
            "params_exponent": beta / (alpha + beta),
        }


class Kaplan(AbstractLaw):
    name = "kaplan"
    formula = "((N_c / params)^(alpha / beta) + T_c / tokens)^beta"
    unknowns = 4

    def coordinates(self, x: np.ndarray, y: np.ndarray) -> list[Coordinate]:
        # A term far below the other has no gradient, so both start near the typical loss.
        near = (y.mean() - 0.5, y.mean())
        scales = [amplitude(name, y)._replace(typical=near) for name in ("N_c", "T_c")]
        return [*scales, exponent("alpha", least=1e-3), exponent("beta", least=1e-3)]

    def log_loss(self, theta: Array, x: Array) -> Array:
        a, b, alpha, beta = theta
        return beta * jnp.logaddexp((a - alpha * x[0]) / beta, b / beta - x[1])

    def values(self, theta: np.ndarray, origin: np.ndarray) -> dict[str, np.ndarray]:
        (a, b, alpha, beta), (params, tokens, loss) = theta, origin
        return {
            "N_c": np.exp(params + (a + loss) / alpha),
            "T_c": np.exp(tokens + (b + loss) / beta),
            "alpha": alpha,
            "beta": beta,
            "params_exponent": beta / (alpha + beta),
        }
