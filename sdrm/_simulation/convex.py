"""The learner that minimizes a convex loss of the margins, by Newton's method."""

import numpy as np
from jaxtyping import Array, Float, PyTree

from sdrm._backend import namespace as xp
from sdrm._backend.arithmetic import divide_or
from sdrm._backend.keys import Key
from sdrm._backend.operations import matmul
from sdrm._backend.rules import is_traced
from sdrm._model.losses import Loss
from sdrm._ridge.solve import Design
from sdrm._simulation.problem import AbstractLearner, AbstractProblem, Statistics

_MOST_STEPS = 100
_TRIED = np.append(0.25 ** np.arange(16), 0)


class Convex(AbstractLearner):
    """The fit at each ridge. It is NaN where none is best, as for separable rows and no ridge."""

    ridges: Float[Array, "..."]
    loss: Loss

    def train(
        self, problem: AbstractProblem, data: PyTree, features: PyTree, key: Key
    ) -> tuple[Array, Statistics]:
        design = problem.design(data, features)[0]
        weights = xp.map(lambda ridge: self._fit(design, ridge), self.ridges).T
        return xp.stack([weights, 0 * weights], -1), {}

    def _fit(self, design: Design, ridge: Array) -> Array:
        # Rows and labels share a factor, which is zero for padding.
        x, labels, rows = design.matrix, design.labels[:, 0], len(design.matrix)
        matrix, present = design.square() * rows if design.is_dual else x, labels != 0
        signs, eps = divide_or(1 + 0 * labels, labels, 0.0), float(xp.finfo(x.dtype).eps)
        damping = ridge + eps * xp.trace(design.square())

        def pulled(per_row: Array) -> Array:
            return (per_row if design.is_dual else matmul(x.T, per_row)) / rows

        def objective(weights: Array) -> Array:
            outputs = matmul(weights, matrix.T)
            penalty = ridge / 2 * xp.sum(weights * (outputs if design.is_dual else weights), -1)
            return xp.mean(self.loss(outputs * signs)[0] * labels**2, -1) + penalty

        def newton_step(weights: Array) -> Array:
            _, slopes, curvatures = self.loss(matmul(matrix, weights) * signs)
            hessian = pulled((curvatures * present)[:, None] * matrix)
            hessian = hessian + damping * xp.eye(len(weights), dtype=x.dtype)
            return xp.linalg.solve(hessian, pulled(slopes * labels) + ridge * weights)

        def step(state: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
            weights, _, count = state
            trials = weights - xp.asarray(_TRIED, x.dtype)[:, None] * newton_step(weights)
            values = xp.nan_to_num(objective(trials), nan=np.inf)
            settled = values[-1] - values.min() <= 16 * eps * abs(values[-1])
            return trials[values.argmin()], settled, count + 1

        start = (xp.zeros(matrix.shape[1], x.dtype), xp.asarray(False), xp.asarray(0))
        weights, settled, _ = xp.while_loop(
            lambda state: ~state[1] & (state[2] < _MOST_STEPS),
            lambda state: xp.stop_gradient(step(state)),
            start,
        )
        if is_traced(weights):  # One more step, of no length, has the optimum's derivatives.
            move = newton_step(weights)
            weights = weights - (move - xp.stop_gradient(move))
        separable = xp.all((matmul(matrix, weights) * signs > 0) | ~present)
        weights = xp.where(settled & ((ridge > 0) | ((ridge == 0) & ~separable)), weights, np.nan)
        return matmul(weights, x) if design.is_dual and not design.is_gram else weights
