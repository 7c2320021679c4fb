"""The empirical laws. Each is written in the unit-free coordinates x and y of `Runs`."""

import abc
from typing import ClassVar, NamedTuple

import equinox as eqx
import numpy as np
from jaxtyping import Float

from sdrm._numerics.optimize import Linearized, Points, Rows, differences

MAX_EXPONENT = 12.0

# Unknowns of a batch of fits, and log sizes with one input after another on the first axis.
Theta = Float[np.ndarray, "unknowns batch 1"]
Sizes = Float[np.ndarray, "inputs *batch rows"]


class Coordinate(NamedTuple):
    """One unknown of a law: the constant that it sets, its typical range, and its hard bounds."""

    name: str
    typical: tuple[float, float]
    bounds: tuple[float, float]
    # What it means that a fit stopped at the lower and at the upper bound, if that is no fault.
    endings: tuple[str, str] = ("", "")


def floor() -> Coordinate:
    """E over the least loss. It is not a logarithm, so that a fit can reach E = 0."""
    meaning = "no floor is visible in these runs, so E is 0"
    return Coordinate("E", (0.0, 1.0), (0.0, np.inf), (meaning, ""))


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
    # The constants that `constants` gives as logarithms, each before any that depends on it.
    logarithmic: ClassVar[tuple[str, ...]]

    @abc.abstractmethod
    def coordinates(self, x: Sizes, y: np.ndarray) -> list[Coordinate]:
        """The entries of `theta`, in order."""

    @abc.abstractmethod
    def log_loss(self, theta: Theta, x: Sizes) -> Rows:
        """y at each x."""

    @abc.abstractmethod
    def constants(self, theta: np.ndarray, origin: np.ndarray) -> dict[str, np.ndarray]:
        """The constants of `formula` in the user's units, each linear in its own coordinate."""

    def linearize(self, thetas: Points, x: Sizes) -> Linearized:
        """y, and its slopes in theta."""
        return differences(lambda at: self.log_loss(at.T[..., None], x), thetas)

    def values(self, thetas: Points, origin: np.ndarray) -> dict[str, np.ndarray]:
        """The constants as they are reported."""
        constants = self.constants(thetas.T, origin)
        values = {
            name: np.exp(v) if name in self.logarithmic else v for name, v in constants.items()
        }
        if self.name in ("chinchilla", "kaplan"):
            values["params_exponent"] = values["beta"] / (values["alpha"] + values["beta"])
        return values


class PowerLaw(AbstractLaw):
    name = "power"
    formula = "E + A / size^alpha"
    unknowns = 3
    logarithmic = ("A",)

    def coordinates(self, x: Sizes, y: np.ndarray) -> list[Coordinate]:
        return [floor(), amplitude("A", y), exponent("alpha")]

    def log_loss(self, theta: Theta, x: Sizes) -> Rows:
        e, a, alpha = theta
        return np.log(e + np.exp(a - alpha * x[0]))

    def constants(self, theta: np.ndarray, origin: np.ndarray) -> dict[str, np.ndarray]:
        (e, a, alpha), (size, loss) = theta, origin
        return {"E": e * np.exp(loss), "A": a + alpha * size + loss, "alpha": alpha}


class BrokenPowerLaw(AbstractLaw):
    name = "broken"
    formula = "E + A / size^alpha / (1 + (size/knee)^(1/smoothness))^((beta - alpha) smoothness)"
    unknowns = 6
    logarithmic = ("knee", "smoothness", "A")

    def coordinates(self, x: Sizes, y: np.ndarray) -> list[Coordinate]:
        return [
            floor(),
            amplitude("A", y),
            exponent("alpha", least=-MAX_EXPONENT),
            exponent("beta"),
            Coordinate("knee", (x.min(), x.max()), (x.min(), x.max())),
            Coordinate("smoothness", (-2.0, 1.0), (-3.0, 1.5)),
        ]

    def log_loss(self, theta: Theta, x: Sizes) -> Rows:
        e, a, alpha, beta, knee, log_smoothness = theta
        smoothness = np.exp(log_smoothness)
        # The bend is measured from the typical run, so `a` keeps its meaning as the knee moves.
        bend = _softplus((x[0] - knee) / smoothness) - _softplus(-knee / smoothness)
        return np.log(e + np.exp(a - alpha * x[0] - (beta - alpha) * smoothness * bend))

    def constants(self, theta: np.ndarray, origin: np.ndarray) -> dict[str, np.ndarray]:
        (e, a, alpha, beta, knee, log_smoothness), (size, loss) = theta, origin
        smoothness = np.exp(log_smoothness)
        bend = (beta - alpha) * smoothness * _softplus(-knee / smoothness)
        return {
            "E": e * np.exp(loss),
            "A": a + bend + alpha * size + loss,
            "alpha": alpha,
            "beta": beta,
            "knee": knee + size,
            "smoothness": log_smoothness,
        }


class Chinchilla(AbstractLaw):
    name = "chinchilla"
    formula = "E + A / params^alpha + B / tokens^beta"
    unknowns = 5
    logarithmic = ("A", "B")

    def coordinates(self, x: Sizes, y: np.ndarray) -> list[Coordinate]:
        return [floor(), amplitude("A", y), amplitude("B", y), exponent("alpha"), exponent("beta")]

    def log_loss(self, theta: Theta, x: Sizes) -> Rows:
        e, a, b, alpha, beta = theta
        return np.log(e + np.exp(a - alpha * x[0]) + np.exp(b - beta * x[1]))

    def linearize(self, thetas: Points, x: Sizes) -> Linearized:
        theta, falls = thetas.T[..., None], -x[:, None]
        terms = np.exp(theta[1:3] + theta[3:] * falls)
        total = theta[0] + terms[0] + terms[1]
        slopes = np.empty((5, *total.shape))
        np.multiply(terms, np.divide(1, total, out=slopes[0]), out=slopes[1:3])
        np.multiply(slopes[1:3], falls, out=slopes[3:])
        return np.log(total), slopes

    def constants(self, theta: np.ndarray, origin: np.ndarray) -> dict[str, np.ndarray]:
        (e, a, b, alpha, beta), (params, tokens, loss) = theta, origin
        return {
            "E": e * np.exp(loss),
            "A": a + alpha * params + loss,
            "B": b + beta * tokens + loss,
            "alpha": alpha,
            "beta": beta,
        }


class Kaplan(AbstractLaw):
    name = "kaplan"
    formula = "((N_c / params)^(alpha / beta) + T_c / tokens)^beta"
    unknowns = 4
    logarithmic = ("N_c", "T_c")

    def coordinates(self, x: Sizes, y: np.ndarray) -> list[Coordinate]:
        # A term far below the other has no gradient, so both start near the typical loss.
        near = (y.mean() - 0.5, y.mean())
        scales = [amplitude(name, y)._replace(typical=near) for name in ("N_c", "T_c")]
        return [*scales, exponent("alpha", least=1e-3), exponent("beta", least=1e-3)]

    def log_loss(self, theta: Theta, x: Sizes) -> Rows:
        a, b, alpha, beta = theta
        return b - beta * x[1] + beta * _softplus((a - b - alpha * x[0]) / beta + x[1])

    def linearize(self, thetas: Points, x: Sizes) -> Linearized:
        a, b, alpha, beta = thetas.T[..., None]
        lead = (a - b - alpha * x[0]) / beta
        share = 1 / (1 + np.exp(-np.maximum(lead + x[1], -700)))
        rise = np.maximum(lead, -700 - x[1]) - np.log(share)
        return b + beta * rise, np.array([share, 1 - share, -x[0] * share, rise - share * lead])

    def constants(self, theta: np.ndarray, origin: np.ndarray) -> dict[str, np.ndarray]:
        (a, b, alpha, beta), (params, tokens, loss) = theta, origin
        scales = {"N_c": params + (a + loss) / alpha, "T_c": tokens + (b + loss) / beta}
        return scales | {"alpha": alpha, "beta": beta}


def _softplus(x: np.ndarray) -> np.ndarray:
    """log(1 + eˣ), several times as fast as `np.logaddexp`."""
    return np.maximum(x, 0) + np.log1p(np.exp(-abs(x)))
