"""The inverse problem: the population spectrum behind a sample covariance's eigenvalues."""

import numpy as np
from numpy.typing import DTypeLike

from sdrm._backend.arguments import as_count, as_scalar
from sdrm._backend.dispatch import eager
from sdrm._backend.rules import POSITIVE, Numbers
from sdrm._model.spectrum import MOST_LISTED, Spectrum
from sdrm._numerics.optimize import Linearized, Points, least_squares
from sdrm.free._continuation import solve_near
from sdrm.free._nodes import DiscreteNode
from sdrm.free._operations import CovarianceNode

_MOST_GROUPS = 64
_MOST_PROBES = 512
# The standard deviation of the change in log(local exponent) from one group to the next.
_BEND = 1.0
_SLOPE_RANGE = (1e-4, 1e3)
# Later steps only slide along directions that the sample cannot tell apart.
_MOST_STEPS = 80


def recover_spectrum(eigenvalues: Numbers, samples: Numbers, *, dim: int | None = None) -> Spectrum:
    r"""The spectrum of $\Sigma$, from the eigenvalues of $X^\top X / P$. Eager.

    It minimizes the misfit between the sample and `Wishart(D / P, spectrum)`, as
    QuEST does (Ledoit and Wolf). The misfit compares t-transforms at every scale that the sample
    resolves, where their noise is nearly white. What the sample leaves open, such as the tail
    when $D > P$, is filled in by favouring a local power law.

    Args:
        eigenvalues: Those of the sample covariance, or of the Gram matrix over $P$, in any order.
            Fewer than $\min(D, P)$ positive ones mean that $\Sigma$ itself is singular.
        samples: $P$, less one if the data were centred.
        dim: $D$. By default, the number of `eigenvalues`, zeros included.

    Returns:
        $D$ eigenvalues in descending order, each with multiplicity one.
    """
    given = Spectrum.from_eigenvalues(eigenvalues).eigenvalues
    samples = float(as_scalar("samples", samples, POSITIVE))
    dim = len(given) if dim is None else as_count("dim", dim)
    if dim > MOST_LISTED:
        raise ValueError(f"dim must be at most {MOST_LISTED:,}, got {dim:,}")
    values = _positive_part(np.sort(np.asarray(given, float))[::-1], given.dtype, samples, dim)
    rank = len(values)
    # Unless the samples limit the rank (centring may have cost one), the population does.
    live = dim if rank >= samples - 1 else rank
    samples = min(samples, rank) if live > rank else samples

    unit = values.sum() / live
    bounds = _group_bounds(live)
    centres, counts = (bounds[1:] + bounds[:-1] + 1) / 2, np.diff(bounds).astype(float)
    gaps = np.diff(np.log(centres))
    probes, weights = _probes(values / unit, samples)
    observed = np.array([np.sum(values / (z * unit - values)) for z in probes]) / live
    start = _first_guess(values / unit, samples, centres, counts)
    logs = _fit(start, gaps, counts / live, live / samples, probes, observed, live * weights)
    recovered = np.exp(np.interp(np.log(np.arange(1, live + 1)), np.log(centres), logs))
    # The sample's trace is an unbiased estimate of the population's.
    recovered *= values.sum() / recovered.sum()
    return Spectrum.from_eigenvalues(np.pad(recovered, (0, dim - live)).astype(given.dtype))


def _positive_part(values: np.ndarray, dtype: DTypeLike, samples: float, dim: int) -> np.ndarray:
    """The descending eigenvalues that are not the round-off of zeros."""
    eps, most = float(np.finfo(dtype).eps), int(min(np.ceil(samples), dim))
    # Eigenvalues may have been computed in float32, whatever their dtype now.
    if most < len(values) and values[most] > 1e-5 * values[0]:
        raise ValueError(
            f"{samples:g} samples in {dim} dimensions give at most {most} positive eigenvalues, "
            f"but the next is {values[most]:g}; check samples and dim"
        )
    return values[:most][values[:most] > 4 * eps * values[0]]


def _group_bounds(dim: int) -> np.ndarray:
    """Ranks that split the population into groups: single at the top, then of growing size."""
    if dim <= _MOST_GROUPS:
        return np.arange(dim + 1)
    ranks = np.geomspace(1, dim, 4096)
    # Half the groups are even in log rank, for power laws, and half in rank, for bulks.
    position = np.log(ranks) / np.log(dim) + (ranks - 1) / (dim - 1)
    spaced = np.interp(np.linspace(0, 2, _MOST_GROUPS), position, ranks).round()
    steps = np.arange(_MOST_GROUPS)
    return np.append(0, np.maximum.accumulate(spaced - steps) + steps).astype(int)


def _probes(values: np.ndarray, samples: float) -> tuple[np.ndarray, np.ndarray]:
    """Points above the spectrum in layers of halving height, and their weights.

    At height y, D · y · g fluctuates by about one and decorrelates over a distance y, so points
    one height apart, weighted so, are nearly independent measurements of equal precision.
    """
    logs, layers = np.log(values), [np.empty(0, complex)]
    angle = 1.0
    while angle == 1 or angle > samples**-0.5:
        cells = np.unique(np.add.outer(np.unique((logs / angle).round()), [-1, 0, 1]))
        if sum(map(len, layers)) + len(cells) > _MOST_PROBES:
            break
        layers.append(np.exp(angle * (cells + 1j)))
        angle /= 2
    probes = np.concatenate(layers)
    return probes, 2 * np.sin(np.angle(probes))


def _first_guess(
    values: np.ndarray, samples: float, centres: np.ndarray, counts: np.ndarray
) -> np.ndarray:
    """The sample's own spectrum, flattened to the variance that the population should have."""
    dim = counts.sum()
    logs = np.interp(centres, np.arange(1, len(values) + 1), np.log(values))
    second_moment = np.sum(values**2) / dim - dim / samples
    powers = np.linspace(0.05, 1, 20)[:, None]
    candidates = np.exp(powers * logs)
    candidates /= (candidates @ counts / dim)[:, None]
    logs = np.log(candidates[np.argmin(abs(candidates**2 @ counts / dim - second_moment))])
    slopes = np.clip(-np.diff(logs) / np.diff(np.log(centres)), 0.05, 10)
    return np.append(logs[0], np.log(slopes))


def _fit(
    start: np.ndarray,
    gaps: np.ndarray,
    shares: np.ndarray,
    ratio: float,
    probes: np.ndarray,
    observed: np.ndarray,
    weights: np.ndarray,
) -> np.ndarray:
    """The groups' log eigenvalues. The unknowns are the first, and the local exponents' logs."""
    bends = np.diff(np.eye(len(start))[1:], axis=0) / _BEND

    def log_eigenvalues(params: np.ndarray) -> np.ndarray:
        return params[0] - np.cumsum(np.append(0, np.exp(params[1:]) * gaps))

    inner = None

    def linearize(points: Points, _: np.ndarray) -> Linearized:
        nonlocal inner
        (params,), values = points, np.exp(log_eigenvalues(points[0]))
        law = CovarianceNode(DiscreteNode(values, shares), np.float64(ratio))  # pyright: ignore[reportArgumentType]
        inner = solve_near(law, probes, inner)
        point = law.point(iter([inner]))
        # From z = ω (1 + q t) and t = Σ w s / (ω - s), the slope of t in each log s at fixed z.
        direct = (shares * values)[:, None] * inner / (inner - values[:, None]) ** 2
        by_logs = weights * direct / (1 - ratio * direct.sum(axis=0) / (1 + ratio * point.t))
        # Each unknown moves every eigenvalue below it.
        steps = np.append(1, -np.exp(params[1:]) * gaps)
        slopes = steps[:, None] * np.cumsum(by_logs[::-1], axis=0)[::-1]
        misfit = weights * (point.t - observed)
        residuals = np.concatenate([np.real(misfit), np.imag(misfit), bends @ params])
        return residuals[None], np.hstack([np.real(slopes), np.imag(slopes), bends.T])[:, None]

    lower, upper = np.transpose([(-np.inf, np.inf)] + [tuple(np.log(_SLOPE_RANGE))] * len(gaps))
    equal = np.ones((1, 2 * len(probes) + len(bends)))
    box = {"lower": lower, "upper": upper, "tolerance": 1e-5, "max_steps": _MOST_STEPS}
    fit = eager(least_squares)(linearize, start[None], equal, **box).best()
    if not np.isfinite(fit.loss):
        raise ValueError("no population spectrum could be fitted to these eigenvalues")
    return log_eigenvalues(fit.params)
