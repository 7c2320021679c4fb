"""The learner that solves for the ridge fit."""

import equinox as eqx
from jaxtyping import Array, Float, PyTree

from sdrm._backend import namespace as xp
from sdrm._backend.keys import Key
from sdrm._backend.operations import matmul
from sdrm._backend.rules import is_traced
from sdrm._ridge.solve import by_cholesky, by_eigenvalues, prefers_cholesky
from sdrm._simulation.problem import AbstractLearner, AbstractProblem, Statistics


class Ridge(AbstractLearner):
    """The fit (HᵀH + Pλ)⁻¹Hᵀy at each ridge λ."""

    ridges: Float[Array, "..."]
    cholesky: bool = eqx.field(static=True, default=False)

    def suited_to(self, problem: AbstractProblem, platform: str) -> "Ridge":
        if is_traced((self.ridges, problem.trace)):
            return self
        return Ridge(self.ridges, prefers_cholesky(self.ridges, problem.trace, platform))

    def train(
        self, problem: AbstractProblem, data: PyTree, features: PyTree, key: Key
    ) -> tuple[Array, Statistics]:
        design, stray = problem.design(data, features)
        solve = by_cholesky if self.cholesky else by_eigenvalues
        coefficients, train_error, gcv, kappa, dof, _ = solve(design, self.ridges)
        spent = 0 if stray is None else matmul(coefficients[..., 1], stray)
        noiseless = {"kappa_data": kappa, "dof_fit": dof, "dof1": dof - spent}
        own = {name: xp.stack([x, xp.zeros_like(x)], -1) for name, x in noiseless.items()}
        return xp.moveaxis(coefficients, 0, 1), own | {"train_error": train_error, "gcv": gcv}
