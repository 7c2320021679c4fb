"""The error of a random-feature model, offered as one more law for real training runs."""

from typing import NamedTuple

import numpy as np

from sdrm._backend.dispatch import eager
from sdrm._backend.rules import AnyArray
from sdrm._model.stages import GaussianStage
from sdrm._numerics.optimize import Linearized, Points, Rows, differences
from sdrm._theory.equations import Step, plain_test_error, through_layers
from sdrm.scaling._laws import AbstractLaw, Coordinate, Sizes, Theta, amplitude, floor

_MOST_STEPS = 50


class RandomFeatures(AbstractLaw):
    """What `predict` tends to for one white layer on a power law, once many modes are learned.

    Runs cannot tell how many modes a parameter is worth, and only this limit does not depend on it.
    The floor is the label noise, and the ridge falls as 1/samples, as under a fixed prior.
    """

    name = "random-features"
    formula = "(E + A / modes^(2 capacity source) (1 + feature variance)) / (1 - gamma)"
    unknowns = 6
    logarithmic = ("A", "tokens_per_sample", "penalty")

    def coordinates(self, x: Sizes, y: np.ndarray) -> list[Coordinate]:
        return [
            floor(),
            amplitude("A", y),
            Coordinate("capacity", (1.1, 2.5), (1.001, 8.0)),
            Coordinate("source", (0.03, 0.45), (0.001, 0.499)),
            # The logs of samples / width and of the ridge, at the typical run.
            Coordinate("tokens_per_sample", (-1.0, 6.0), (-20.0, 20.0)),
            Coordinate("penalty", (-2.0, 3.0), (-30.0, 30.0)),
        ]

    def log_loss(self, theta: Theta, x: Sizes) -> Rows:
        return _log_error(theta, _learning(theta, x, 0.0))

    def linearize(self, thetas: Points, x: Sizes) -> Linearized:
        here = _learning(thetas.T[..., None], x, 0.0)

        def log_losses(moved: Points) -> Rows:
            # A step in E, A or the source changes no root, and the others barely do.
            each = enumerate(moved.reshape(-1, *thetas.shape).swapaxes(1, 2)[..., None])
            return np.stack(
                [
                    _log_error(at, _learning(at, x, here.log_room) if step in (3, 5, 6) else here)
                    for step, at in each
                ]
            )

        return differences(log_losses, thetas)

    def constants(self, theta: np.ndarray, origin: np.ndarray) -> dict[str, np.ndarray]:
        (e, a, capacity, source, ratio, ridge), (params, tokens, loss) = theta, origin
        return {
            "E": e * np.exp(loss),
            "A": a + 2 * capacity * source * params + loss,
            "capacity": capacity,
            "source": source,
            "tokens_per_sample": tokens - params - ratio,
            "penalty": ridge + tokens - capacity * params,
        }


class _Learning(NamedTuple):
    """What the sizes, the capacity and the ridge decide, with n modes learned."""

    log_room: Rows  # of (min(N, P) - n) / n
    log_n: Rows
    steps: list[Step]


@eager
def _log_error(theta: Theta, learning: _Learning) -> Rows:
    noise, a, capacity, source, *_ = theta
    # The target's sums, as integrals over the power law.
    bias = np.exp(a - 2 * capacity * source * learning.log_n)
    spread = bias * (2 * source / (1 - 2 * source))
    u = np.exp(learning.log_n) / capacity
    return np.log(plain_test_error(learning.steps, u, noise + bias, spread))


@eager
def _learning(theta: Theta, x: Sizes, log_room: AnyArray) -> _Learning:
    """Solves the chain from a guess. Its sums are closed: κ = n^-α, and u = n / α."""
    _, _, capacity, _, ratio, ridge = theta
    one: AnyArray = 1.0
    log_sizes = x[0], x[1] + ratio
    log_cap, stages = np.minimum(*log_sizes), [GaussianStage(np.exp(n), one) for n in log_sizes]
    excesses, move = [-np.expm1(log_cap - n) for n in log_sizes], np.inf
    count = 0
    while True:
        room = np.exp(log_room)
        log_n = log_cap - np.log1p(room)
        kappa, steps = np.exp(-capacity * log_n), []
        for stage, excess in zip(stages, excesses, strict=True):
            f = (room + excess) / (1 + room)
            steps.append(Step(stage, kappa, f, f, f, None))
            kappa = steps[-1].next_kappa
        unsolved = abs(move) > 1e-5
        if count == _MOST_STEPS or not np.any(unsolved):
            break
        # Each stage shrinks u as it does d log κ. In log room, the slope of log λ is at least 1.
        u = np.exp(log_n) / capacity
        slope = capacity * room / (1 + room) * u / through_layers(steps, u)[0]
        move = (np.log(kappa) - (ridge - x[1])) / slope
        log_room, count = log_room - move, count + 1
    return _Learning(log_room, np.where(unsolved, np.nan, log_n), steps)
