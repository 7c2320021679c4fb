"""Estimates of a ridge fit's test error from its training set alone."""

import jax
import numpy as np
from jaxtyping import Array, ArrayLike, Bool, Float

from sdrm._backend import namespace as xp
from sdrm._backend.arguments import as_float, cast, common_dtype
from sdrm._backend.dispatch import choose, compiled, dispatched
from sdrm._backend.rules import NON_NEGATIVE, Numbers, screen
from sdrm._results import AbstractResult
from sdrm._ridge.dataset import Dataset, KernelLike, prepare
from sdrm._ridge.kernels import AbstractKernel
from sdrm._ridge.path import RidgePath
from sdrm._ridge.risk_derivatives import over_ridges, path_errors

_DEFAULT_RIDGES = 100
# A ridge this many times the round-off in the eigenvalues gives errors good to about a percent.
_RESOLVED = 10
_UNEVEN = 1.1
CENTRED_NOTE = (
    "The inputs were centred on these same rows, so with no intercept each label leaks into its "
    "own leave-one-out fit, and the errors are far too low: fit an intercept."
)


class RiskEstimate(AbstractResult):
    """Errors at each ridge, squared and summed over outputs. Arrays have the ridge's shape.

    Attributes:
        ridge: λ.
        gcv: Generalized cross-validation, which gives every row the mean leverage.
        loo: The exact leave-one-out error.
        train_error: The error on the fitted rows.
        kappa: The renormalized ridge κ.
        degrees_of_freedom: The number of modes learned, without the intercept.
        loo_accuracy: The share of rows that leave-one-out classifies rightly; None without classes.
        resolved: False where round-off decides the result, or the input was invalid (NaN).
        least_ridge: The ridge from which results are resolved, which may be zero.
        kernel: The kernel that was used.
    """

    ridge: Float[Array, "..."]
    gcv: Float[Array, "..."]
    loo: Float[Array, "..."]
    train_error: Float[Array, "..."]
    kappa: Float[Array, "..."]
    degrees_of_freedom: Float[Array, "..."]
    loo_accuracy: Float[Array, "..."] | None
    resolved: Bool[Array, "..."]
    least_ridge: Float[Array, ""]
    kernel: AbstractKernel
    _leaks: Bool[Array, ""]

    @property
    def best_ridge(self) -> Float[Array, ""]:
        """The ridge on the grid with the least leave-one-out error. NaN never wins."""
        return _best(self.ridge, self.loo)[0]

    @property
    def best_at_boundary(self) -> Bool[Array, ""]:
        """Whether a better ridge may lie beyond the grid: the best is at an end other than 0."""
        return _best(self.ridge, self.loo)[1]

    @property
    def notes(self) -> tuple[str, ...]:
        """What to know before trusting these numbers, in sentences. Eager."""
        ridge, loo, gcv = (np.ravel(values) for values in (self.ridge, self.loo, self.gcv))
        notes = [CENTRED_NOTE] if np.any(self._leaks) else []
        if np.any(~np.ravel(self.resolved) & np.isfinite(loo)):
            wider = " or float64 data with jax_enable_x64" if loo.dtype == np.float32 else ""
            notes.append(
                f"Ridges below {np.max(self.least_ridge):.2g} are not resolved in {loo.dtype}: "
                "they are right only if the eigenvalues lost in round-off are exactly zero. "
                f"Use a larger ridge{wider}."
            )
        uneven = np.flatnonzero((loo > _UNEVEN * gcv) | (gcv > _UNEVEN * loo))
        if uneven.size:
            at = uneven[np.argmax(ridge[uneven])]
            notes.append(
                f"Leverages are uneven: at ridge {ridge[at]:.3g}, GCV is {gcv[at]:.3g} and "
                f"leave-one-out is {loo[at]:.3g}. Prefer leave-one-out."
            )
        if self.best_at_boundary:
            largest = float(self.best_ridge) == np.nanmax(ridge)
            meaning = "or the targets hold no signal" if largest else "or none is needed"
            notes.append(
                f"The best ridge is at the boundary of the grid: "
                f"a {'larger' if largest else 'smaller'} one is better, {meaning}."
            )
        return tuple(notes)

    def _columns(self) -> dict[str, Array | np.ndarray]:
        return {name: v for name, v in super()._columns().items() if name != "least_ridge"}

    def _remarks(self) -> list[str]:
        best = [f"Best ridge: {self.best_ridge:.6g}"] if self.ridge.size > 1 else []
        return [*best, *(f"Note: {note}" for note in self.notes)]


def estimate_risk(
    x: Float[ArrayLike, "P D"],
    y: Numbers,
    ridge: ArrayLike | None = None,
    *,
    kernel: KernelLike = "linear",
    classes: bool | int = False,
    intercept: bool = False,
) -> RiskEstimate:
    r"""Estimate the test error of ridge or kernel regression at many ridges, with no test set.

    With $H = K (K + P\lambda)^{-1}$ and residuals $e = y - Hy$,

    $$\mathrm{loo} = \frac1P \sum_i \frac{\|e_i\|^2}{(1 - H_{ii})^2}, \qquad
    \mathrm{gcv} = \frac{\|e\|^2 / P}{(1 - \operatorname{tr} H / P)^2}.$$

    One decomposition, of size min(P, D) for the linear kernel, serves every ridge. Traceable:
    derivatives in the ridge are nearly free, and those in the data or the kernel cost one more
    factorization per ridge. A traced invalid input gives NaN.

    Args:
        x: One row per sample, or the Gram matrix if the kernel is "precomputed".
        y: Targets of shape (P,) or (P, outputs), or class labels. Text is always labels.
        ridge: λ, of any shape; zero is the ridgeless limit. scikit-learn's `alpha` is Pλ. By
            default, 100 values that span the eigenvalues of K/P.
        kernel: A name, a function or an object from `sdrm.kernels`.
        classes: Whether numeric `y` holds class labels, to be fitted one-hot. For traced labels
            0, 1, ..., give their number.
        intercept: Whether to fit an unpenalized constant.
    """
    ridge = None if ridge is None else as_float("ridge", ridge, NON_NEGATIVE)
    if ridge is not None and ridge.size == 0:
        raise ValueError(f"ridge must not be empty, got shape {ridge.shape}")
    data = prepare(x, y, kernel, classes=classes, intercept=intercept)
    data, ridge = cast((data, ridge), common_dtype(data.x, ridge))
    backend = choose((data, ridge), _work(data, ridge))

    def estimate(data: Dataset, ridge: Array | None) -> dict[str, Array]:
        inputs = data.inputs()
        path = data.decompose(*xp.stop_gradient((inputs, data.y)), intercept=bool(intercept))
        return _estimate(path, inputs, data.y, ridge, data.linear, data.classes)

    # Even on the host this keeps the dtype, whose round-off the result reports.
    if backend.small:
        found = backend.put(backend.on_host(estimate, data, ridge, widen=False))
    else:
        found = estimate(data, ridge)
    return RiskEstimate(**found, kernel=data.kernel)


def _work(data: Dataset, ridge: Array | None) -> float:
    """NumPy's cost beyond the decomposition, which takes as long either way."""
    ridges = _DEFAULT_RIDGES if ridge is None else ridge.size
    return (data.x.size if data.linear else data.samples**2) + ridges * data.y.size


@dispatched()
def _best(ridge: Array, loo: Array) -> tuple[Array, Array]:
    failed = xp.isnan(loo)
    best = xp.where(failed.all(), np.nan, ridge.ravel()[xp.argmin(xp.where(failed, np.inf, loo))])
    low, high = xp.where(failed, np.inf, ridge).min(), xp.where(failed, 0, ridge).max()
    return best, (low < high) & (best > 0) & ((best == low) | (best == high))


@compiled(static=["linear", "classes"])
def _estimate(
    path: RidgePath, inputs: Array, y: Array, ridge: Array | None, linear: bool, classes: bool
) -> dict[str, Array]:
    least = _least_ridge(path)
    ridge = _spanning_ridges(path, least) if ridge is None else ridge
    ridges, fault = screen(ridge.ravel(), NON_NEGATIVE, path.smallest)
    fault = fault + xp.where(path.indefinite, xp.nan, 0)

    def accuracy(ridge: Array) -> Array:
        labels = xp.stop_gradient(y)
        right = xp.argmax(labels - path.loo_residuals(ridge), axis=-1) == labels.argmax(axis=1)
        return right.mean(axis=-1, dtype=y.dtype)

    errors = path_errors(0, linear, path, inputs, y, ridges)._asdict()
    fault = fault + xp.where(xp.isnan(errors["loo"]), xp.nan, 0)
    errors["loo_accuracy"] = over_ridges(accuracy, ridges, y.size) if classes else None
    errors = jax.tree.map(lambda values: (values + fault).reshape(ridge.shape), errors)
    resolved = ~xp.isnan(errors["loo"]) & (ridge >= least)
    flags = {"resolved": resolved, "least_ridge": least, "_leaks": path.leaks}
    return {**errors, "ridge": ridge, **flags}


def _least_ridge(path: RidgePath) -> Array:
    expected = min(len(path.eigenvalues), path.samples - path.intercept)
    full_rank = xp.sum(path.eigenvalues > 0) >= expected
    return xp.maximum(_RESOLVED * path.resolution - xp.where(full_rank, path.smallest, 0), 0)


def _spanning_ridges(path: RidgePath, least: Array) -> Array:
    low = xp.maximum(path.smallest / 1e3, 2 * least)
    high = 100 * xp.maximum(path.eigenvalues[-1], path.smallest)
    return xp.geomspace(low, high, _DEFAULT_RIDGES, dtype=low.dtype)
