"""Generalized cross-validation for samples whose Gram matrix is too large to hold."""

from collections.abc import Callable

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Bool, Float

from sdrm._backend.arguments import as_count, as_float, as_key, as_scalar
from sdrm._backend.operations import matmul
from sdrm._backend.rules import POSITIVE, Numbers, require_eager
from sdrm._numerics.eigen import NEGATIVE_TOLERANCE
from sdrm._results import AbstractResult
from sdrm._ridge.dataset import Dataset, KernelLike, indefinite_kernel, prepare, require_gram
from sdrm._ridge.kernels import AbstractKernel
from sdrm._ridge.lanczos import Quadrature, bracketing_rules

_KERNEL_ENTRIES_AT_ONCE = 2**22
_LEAST_ROWS_AT_ONCE = 128
_DEFAULT_RANK = 4096
_DEFAULT_BASIS_ENTRIES = 2**28


class StochasticRisk(AbstractResult):
    """Stochastic estimates at each ridge; NaN where the iteration did not converge.

    Attributes:
        ridge: λ.
        gcv: Generalized cross-validation.
        stderr: Its standard error about the exact GCV, from the probes and the stopping point.
        train_error: The error on the fitted rows.
        kappa: The renormalized ridge κ.
        converged: Whether the tolerance was met.
        kernel: The kernel that was used.
        passes: How many times the kernel matrix was evaluated.
    """

    ridge: Float[np.ndarray, "..."]
    gcv: Float[np.ndarray, "..."]
    stderr: Float[np.ndarray, "..."]
    train_error: Float[np.ndarray, "..."]
    kappa: Float[np.ndarray, "..."]
    converged: Bool[np.ndarray, "..."]
    kernel: AbstractKernel
    passes: int = eqx.field(static=True)

    def _remarks(self) -> list[str]:
        if self.converged.all():
            return []
        return [
            f"Note: ridges up to {self.ridge[~self.converged].max():.3g} did not converge. "
            "Raise max_rank or tolerance, or use larger ridges."
        ]


def stochastic_gcv(
    x: Float[ArrayLike, "P D"],
    y: Numbers,
    ridge: ArrayLike,
    *,
    kernel: KernelLike = "linear",
    classes: bool = False,
    intercept: bool = False,
    probes: int = 32,
    tolerance: float = 2e-3,
    max_rank: int | None = None,
    key: Array | int | None = None,
    progress: Callable[[int, int], None] | None = None,
) -> StochasticRisk:
    r"""Estimate GCV at many ridges without forming or decomposing the Gram matrix.

    Random sign vectors estimate $\operatorname{tr} (K/P + \lambda)^{-1}$. One block Lanczos run
    on them and the targets serves every ridge, and stops once its upper and lower bounds on GCV
    meet. Smaller ridges need more passes. Eager, and always in float64.

    Args:
        x: One row per sample, or the Gram matrix if the kernel is "precomputed".
        y: Targets of shape (P,) or (P, outputs), or class labels.
        ridge: Positive values of λ, of any shape.
        kernel: A name, a function or an object from `sdrm.kernels`.
        classes: Whether numeric `y` holds class labels, to be fitted one-hot.
        intercept: Whether to fit an unpenalized constant.
        probes: The number of random vectors.
        tolerance: The relative half-width of the bounds at which to stop.
        max_rank: The most Lanczos vectors to keep, each of 8P bytes. By default 4,096, or as many
            as fit in 2 GiB.
        key: A JAX random key or a seed; by default a fixed one.
        progress: Called after each pass with their number and the most that there can be.
    """
    require_eager("stochastic_gcv", x, y, ridge, key)
    probes = as_count("probes", probes, least=2)
    with jax.enable_x64(True):
        ridges = np.asarray(as_float("ridge", ridge, POSITIVE), float)
        tolerance = float(as_scalar("tolerance", tolerance, POSITIVE))
        data = prepare(x, y, kernel, classes=classes, dtype=jnp.float64)
        sample = np.arange(min(data.samples, _LEAST_ROWS_AT_ONCE))
        require_gram(data.gram(sample, sample))
        if max_rank is None:
            max_rank = max(1, min(_DEFAULT_RANK, _DEFAULT_BASIS_ENTRIES // data.samples))
        max_rank = min(as_count("max_rank", max_rank), data.samples)
        signs = jax.random.rademacher(as_key(key), (data.samples, probes), jnp.float64)
        start, passes = np.concatenate([signs, data.y], axis=1), 0

        def centre(vectors: np.ndarray) -> np.ndarray:
            return vectors - vectors.mean(axis=0) if intercept else vectors

        def multiply(vectors: np.ndarray) -> np.ndarray:
            nonlocal passes
            passes += 1
            product = centre(_times_gram(data, centre(vectors))) / data.samples
            if progress is not None:
                progress(passes, max(passes, -(-max_rank // start.shape[1])))
            return product

        estimate: dict[str, np.ndarray] = {}
        for rules in bracketing_rules(multiply, centre(start), max_rank):
            lowest, highest = rules[0].nodes[[0, -1]] * data.samples
            if lowest < -NEGATIVE_TOLERANCE * highest:
                raise indefinite_kernel(lowest, highest)
            estimate = _estimate(rules, ridges, probes, data.samples, intercept, tolerance)
            if estimate["converged"].all():
                break
    return StochasticRisk(ridge=ridges, **estimate, kernel=data.kernel, passes=passes)


def _times_gram(data: Dataset, vectors: np.ndarray) -> np.ndarray:
    columns = jnp.asarray(vectors)
    if data.linear:
        return np.asarray(matmul(data.x, matmul(columns.T, data.x).T))
    at_once = max(_LEAST_ROWS_AT_ONCE, _KERNEL_ENTRIES_AT_ONCE // data.samples)
    blocks = np.array_split(np.arange(data.samples), -(-data.samples // at_once))
    product = np.concatenate([np.asarray(matmul(data.gram(rows), columns)) for rows in blocks])
    if not np.isfinite(product).all():
        row = np.argmin(np.isfinite(product).all(axis=1))
        raise ValueError(f"the kernel must be finite, but it is not in row {row}")
    return product


def _estimate(
    rules: tuple[Quadrature, Quadrature],
    ridges: np.ndarray,
    probes: int,
    samples: int,
    intercept: bool,
    tolerance: float,
) -> dict[str, np.ndarray]:
    """The midpoints of the bounds on the trace of 1 − H and on the squared residual."""
    traces, residuals = [], []
    for nodes, weights in rules:
        left = ridges[..., None] / (np.maximum(nodes, 0) + ridges[..., None])
        traces.append(left @ weights[:, :probes])
        residuals.append(left**2 @ weights[:, probes:].sum(axis=1))
    each, residual = np.mean(traces, axis=0), np.mean(residuals, axis=0)
    trace = each.mean(axis=-1)
    gcv = samples * residual / trace**2
    trace_gap = abs(traces[1] - traces[0]).mean(axis=-1) / trace
    half_width = gcv * trace_gap + samples * abs(residuals[1] - residuals[0]) / (2 * trace**2)
    noise = 2 * gcv * each.std(axis=-1, ddof=1) / (np.sqrt(probes) * trace)
    converged = np.asarray(half_width <= tolerance * gcv)
    values = {
        "gcv": gcv,
        "stderr": np.hypot(noise, half_width / np.sqrt(3)),
        "train_error": residual / samples,
        "kappa": ridges * (samples - intercept) / trace,
    }
    return {name: np.where(converged, v, np.nan) for name, v in values.items()} | {
        "converged": converged
    }
