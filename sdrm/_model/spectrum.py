"""Spectra of covariance matrices."""

import abc
from typing import NamedTuple, Self

import equinox as eqx
import jax
import numpy as np
from jaxtyping import Array, ArrayLike, Float

from sdrm._backend import namespace as xp
from sdrm._backend.arguments import PublicModule, as_count, as_float, as_scalar, common_dtype
from sdrm._backend.arithmetic import divide, shares
from sdrm._backend.dispatch import dispatched
from sdrm._backend.rules import (
    AT_LEAST_ONE,
    FINITE,
    NON_NEGATIVE,
    NON_NEGATIVE_OR_INFINITE,
    POSITIVE,
    Numbers,
    is_traced,
    require,
    screen,
)
from sdrm._numerics.modes import AbstractModes, ListedModes, PowerLawModes
from sdrm._numerics.sums import DirectSums

MOST_LISTED = 10**8
LARGEST_MATRIX = 20_000


class Summary(NamedTuple):
    dim: Array
    rank: Array
    trace: Array
    concentration: Array  # tr Σ² / (tr Σ)²


class Spectrum(PublicModule):
    r"""The eigenvalues $\eta_k$ of a covariance, with multiplicities $m_k$.

    Build one with a static method. All is traceable, except listing the modes of a power law.

    As a layer's weights, a sample correlation or an ensemble's spectrum, a finite spectrum is a
    distribution: its multiplicities are rescaled to the size in use. An infinite power law is cut
    at that size.
    """

    @staticmethod
    def from_eigenvalues(eigenvalues: Numbers, multiplicities: Numbers | None = None) -> "Spectrum":
        """A spectrum from eigenvalues in any order. Zeros are allowed; negative round-off is zero.

        Args:
            eigenvalues: A vector.
            multiplicities: How many times each occurs, by default once. They need not be whole.
        """
        values = as_float("eigenvalues", eigenvalues, FINITE)
        with jax.ensure_compile_time_eval():
            values = values if values.ndim else values.reshape(1)
        if values.ndim != 1 or not values.size:
            raise ValueError(f"eigenvalues must be a non-empty vector, got shape {values.shape}")
        counts = None
        if multiplicities is not None:
            counts = per_eigenvalue("multiplicities", multiplicities, len(values))
        if is_traced(values) or np.min(np.asarray(values)) < 0:
            values = _without_round_off(values)
        require("eigenvalues", values, NON_NEGATIVE)
        if not is_traced((values, counts)):
            weights = 1 if counts is None else np.asarray(counts)
            if not np.any(np.asarray(values) * weights > 0):
                raise ValueError("eigenvalues must include a positive one, got only zeros")
        return ListedSpectrum(values, counts)

    @staticmethod
    def power_law(
        exponent: ArrayLike, dim: ArrayLike | None = None, *, scale: ArrayLike = 1.0
    ) -> "Spectrum":
        r"""The spectrum $\eta_k = \text{scale} \cdot k^{-\text{exponent}}$ for $k = 1, \dots, D$.

        Its sums are exact and cost the same at any `dim`; `dim=None` is infinite.
        """
        if dim is not None and not is_traced(dim) and np.array_equal(dim, np.inf):
            dim = None
        return PowerLawSpectrum(
            as_scalar("exponent", exponent, NON_NEGATIVE),
            as_scalar("scale", scale, POSITIVE),
            None if dim is None else as_scalar("dim", dim, AT_LEAST_ONE),
        )

    @staticmethod
    def from_autocorrelation(autocorrelation: Numbers) -> "Spectrum":
        r"""The spectrum of $K_{st} = c_{|s-t|}$, from $c$ at up to 20,000 lags 0, 1, 2, ..."""
        values = as_float("autocorrelation", autocorrelation, FINITE)
        if values.ndim != 1 or not 0 < len(values) <= LARGEST_MATRIX:
            raise ValueError(
                f"autocorrelation must be a vector of 1 to {LARGEST_MATRIX:,} lags, "
                f"got shape {values.shape}"
            )
        eigenvalues = _toeplitz_eigenvalues(values)
        require("the eigenvalues of the autocorrelation's matrix", eigenvalues, NON_NEGATIVE)
        return Spectrum.from_eigenvalues(eigenvalues)

    @staticmethod
    def exponential_correlation(length: ArrayLike, size: int = 1024) -> "Spectrum":
        r"""The spectrum of `size` samples with correlation $e^{-|s-t|/\text{length}}$.

        It serves any number of samples as long as both are far above `length`.
        """
        length = as_scalar("length", length, POSITIVE)
        return Spectrum.from_autocorrelation(_decaying(length, _lag_count(size), True))

    @staticmethod
    def power_law_correlation(exponent: ArrayLike, size: int = 1024) -> "Spectrum":
        r"""The spectrum of `size` samples with correlation $(1 + |s-t|)^{-\text{exponent}}$.

        At exponents of 1 or less the top eigenvalues grow with `size`: set it to the sample count.
        """
        exponent = as_scalar("exponent", exponent, POSITIVE)
        return Spectrum.from_autocorrelation(_decaying(exponent, _lag_count(size), False))

    @property
    @abc.abstractmethod
    def eigenvalues(self) -> Float[Array, " modes"]:
        """The eigenvalues, in the order given. A power law lists them only if it is finite."""

    @property
    @abc.abstractmethod
    def multiplicities(self) -> Float[Array, " modes"]:
        """How many times each of `eigenvalues` occurs."""

    @property
    def dim(self) -> Array:
        """The dimension D, zero eigenvalues included."""
        return self._summary().dim

    @property
    def rank(self) -> Array:
        """The number of positive eigenvalues."""
        return self._summary().rank

    @property
    def trace(self) -> Array:
        r"""$\sum m \eta$."""
        return self._summary().trace

    @property
    @dispatched()
    def effective_dimension(self) -> Array:
        r"""$(\operatorname{tr}\Sigma)^2 / \operatorname{tr}\Sigma^2$."""
        return self._power_sum(1) ** 2 / self._power_sum(2)

    @abc.abstractmethod
    def expand(self, size: int) -> Float[Array, " size"]:
        """The descending eigenvalues of a `size` × `size` matrix with this distribution."""

    def learnability(self, kappa: Numbers) -> Float[Array, "... modes"]:
        r"""$\eta / (\eta + \kappa)$ for each of `eigenvalues`, along a new last axis."""
        return _learnability(self.eigenvalues, as_float("kappa", kappa, NON_NEGATIVE))

    def dof1(self, kappa: Numbers) -> Array:
        r"""The number of modes learned, $\sum m \eta / (\eta + \kappa)$."""
        return self._counts(kappa)["n"]

    def dof2(self, kappa: Numbers) -> Array:
        r"""$\sum m \eta^2 / (\eta + \kappa)^2$."""
        return self._counts(kappa)["n2"]

    def df1(self, kappa: Numbers) -> Array:
        """`dof1` divided by the dimension, as in the paper."""
        return self._counts(kappa)["df1"]

    def df2(self, kappa: Numbers) -> Array:
        """`dof2` divided by the dimension, as in the paper."""
        return self._counts(kappa)["df2"]

    @property
    def _infinite(self) -> bool:
        return isinstance(self, PowerLawSpectrum) and self.size is None

    def _counts(self, kappa: Numbers) -> dict[str, Array]:
        return _counts(self, as_float("kappa", kappa, NON_NEGATIVE_OR_INFINITE))

    @dispatched()
    def _summary(self) -> Summary:
        first = self._power_sum(1)
        return Summary(*self._sizes(), first * self._range()[1], self._power_sum(2) / first**2)

    def _direct(self, power: AbstractModes | None = None) -> DirectSums:
        floor, top = self._range()
        return DirectSums(
            top, self._power_sum(1) * top, self._modes(), power, floor, self._sizes()[1]
        )

    @abc.abstractmethod
    def _sizes(self) -> tuple[Array, Array]:
        """The dimension and the rank."""

    @abc.abstractmethod
    def _modes(self) -> AbstractModes:
        """The positive eigenvalues, weighted by multiplicity."""

    @abc.abstractmethod
    def _range(self) -> tuple[Array, Array]:
        """The least positive eigenvalue and the largest, without derivatives."""

    @abc.abstractmethod
    def _power_sum(self, order: int) -> Array:
        """Σ m (η / largest)^order."""

    @abc.abstractmethod
    def _screened(self) -> tuple[Self, Array]:
        """A valid spectrum to compute with, and this one's fault; see `screen`."""


class ListedSpectrum(Spectrum):
    values: Float[Array, " modes"]
    # None means all ones, and keeps the dimension known under jit.
    counts: Float[Array, " modes"] | None

    @property
    def eigenvalues(self) -> Array:
        return self.values

    @property
    def multiplicities(self) -> Array:
        return xp.ones_like(self.values) if self.counts is None else self.counts

    def _sizes(self) -> tuple[Array, Array]:
        counts = self.multiplicities
        return xp.sum(counts), xp.sum(xp.where(self.values > 0, counts, 0))

    def expand(self, size: int) -> Array:
        size = as_count("size", size)
        order = xp.argsort(-self.values)
        edges = xp.cumsum(self.multiplicities[order])
        middles = (xp.arange(size, dtype=edges.dtype) + 0.5) * (edges[-1] / size)
        return self.values[order[xp.searchsorted(edges, middles)]]

    def _modes(self, weights: Array | None = None) -> ListedModes:
        positive = self.values > 0
        weights = self.multiplicities if weights is None else weights
        values = xp.where(positive, self.values, self._range()[1])
        return ListedModes(values, xp.where(positive, weights, 0))

    def _range(self) -> tuple[Array, Array]:
        values = xp.stop_gradient(self.values)
        return xp.min(xp.where(values > 0, values, xp.inf)), xp.max(values)

    def _power_sum(self, order: int) -> Array:
        return xp.sum(self.multiplicities * (self.values / self._range()[1]) ** order)

    def _screened(self) -> tuple["ListedSpectrum", Array]:
        values, faults = screen(self.values, NON_NEGATIVE)
        counts = self.counts
        if counts is not None:
            counts, count_faults = screen(counts, NON_NEGATIVE)
            faults = faults + count_faults
        rank = ListedSpectrum(values, counts)._sizes()[1]
        values, counts = jax.tree.map(lambda x: xp.where(rank > 0, x, 1), (values, counts))
        return ListedSpectrum(values, counts), xp.sum(faults) + screen(rank, POSITIVE)[1]

    def __repr__(self) -> str:
        if is_traced(self) or self.values.ndim != 1:
            return eqx.tree_pformat(self)
        values = np.asarray(self.values)
        return (
            f"Spectrum(dim={self.dim:.6g}, rank={self.rank:.6g}, trace={self.trace:.6g}, "
            f"eigenvalues from {values.min():.6g} to {values.max():.6g})"
        )


class PowerLawSpectrum(Spectrum):
    exponent: Array
    scale: Array
    size: Array | None

    @property
    def eigenvalues(self) -> Array:
        return self._leading(self._listed_size())

    @property
    def multiplicities(self) -> Array:
        return xp.ones_like(self.exponent, shape=self._listed_size())

    def _sizes(self) -> tuple[Array, Array]:
        dim = xp.full_like(self.exponent, np.inf) if self.size is None else self.size
        return dim, dim

    def expand(self, size: int) -> Array:
        size = as_count("size", size)
        if self.size is None:
            return self._leading(size)
        k = xp.ceil((xp.arange(size, dtype=common_dtype(self)) + 0.5) * (self.size / size))
        return self.scale * k**-self.exponent

    @dispatched(static=["count"], work=lambda self, count: count)
    def _leading(self, count: int) -> Array:
        return self.scale * xp.arange(1, count + 1, dtype=common_dtype(self)) ** -self.exponent

    def _listed_size(self) -> int:
        if self.size is None or (not is_traced(self.size) and self.size > MOST_LISTED):
            raise ValueError(
                f"a power law of dimension {self.dim:g} has too many modes to list "
                f"(the limit is {MOST_LISTED:,}); give it a smaller dim"
            )
        return as_count("dim", self.size)

    def _modes(self, decay: Array | float = 0.0, weight: Array | float = 1.0) -> PowerLawModes:
        zero = xp.zeros_like(self.exponent)
        return PowerLawModes(self.exponent, self.scale, zero + decay, zero + weight, self.size)

    def _range(self) -> tuple[Array, Array]:
        law = xp.stop_gradient(self)
        if law.size is None:
            return xp.zeros_like(law.scale), law.scale
        return law.scale * xp.ceil(law.size) ** -law.exponent, law.scale

    def _power_sum(self, order: int) -> Array:
        total = self._modes(
            order * self.exponent, divide(self.scale, self._range()[1]) ** order
        ).total()
        return xp.where(order * self.exponent > 1, total, xp.inf) if self.size is None else total

    def _screened(self) -> tuple["PowerLawSpectrum", Array]:
        exponent, exponent_fault = screen(self.exponent, NON_NEGATIVE, 2.0)
        scale, scale_fault = screen(self.scale, POSITIVE)
        size, size_fault = (None, 0.0) if self.size is None else screen(self.size, AT_LEAST_ONE)
        return PowerLawSpectrum(exponent, scale, size), exponent_fault + scale_fault + size_fault

    def __repr__(self) -> str:
        if is_traced(self) or self.exponent.ndim:
            return eqx.tree_pformat(self)
        dim = "None" if self.size is None else f"{self.size:.6g}"
        return f"Spectrum.power_law({self.exponent:.6g}, dim={dim}, scale={self.scale:.6g})"


def per_eigenvalue(name: str, value: Numbers, count: int) -> Float[Array, " modes"]:
    """A checked vector of non-negative numbers, one for each of `count` eigenvalues."""
    array = as_float(name, value, NON_NEGATIVE)
    if array.shape != (count,) and (array.ndim or count != 1):
        raise ValueError(
            f"{name} must have one entry for each of the {count} eigenvalues, "
            f"got shape {array.shape}"
        )
    with jax.ensure_compile_time_eval():
        return array.reshape(count)


def as_spectrum(name: str, value: object) -> "Spectrum | None":
    """The value, if it is a spectrum or None."""
    if value is not None and not isinstance(value, Spectrum):
        raise ValueError(
            f"{name} must be a Spectrum, got {type(value).__name__}; see Spectrum.from_eigenvalues"
        )
    return value


@dispatched(
    work=lambda spectrum, kappa: kappa.size * (400 + max(map(np.size, jax.tree.leaves(spectrum))))
)
def _counts(spectrum: Spectrum, kappa: Array) -> dict[str, Array]:
    """The sums over multiplicities, with zero eigenvalues counted as never learned."""
    spectrum, fault = spectrum._screened()
    kappa, kappa_fault = screen(kappa, NON_NEGATIVE_OR_INFINITE)
    dim, rank = spectrum._sizes()
    infinite = xp.isinf(dim)
    first, second = (
        xp.where((infinite & (kappa == 0)) | xp.isinf(spectrum._power_sum(order)), np.inf, 0)
        for order in (1, 2)
    )
    null = xp.where(infinite, np.inf, dim - xp.where(infinite, 0, rank))
    added = {"n": first, "unlearned": null, "n2": second, "u": first}
    sums = spectrum._direct().anywhere(kappa, tuple(added))
    plain = {name: sums.value(name) + extra + fault + kappa_fault for name, extra in added.items()}
    return plain | {"df1": plain["n"] / dim, "df2": plain["n2"] / dim}


@dispatched(work=lambda values, kappa: values.size * kappa.size)
def _learnability(values: Array, kappa: Array) -> Array:
    return shares(kappa[..., None] + (values == 0), values)[1]


@dispatched()
def _without_round_off(values: Array) -> Array:
    tolerance = float(xp.precision(values).eps) * max(len(values), 16) * xp.max(values)
    return xp.where((values < 0) & (values >= -tolerance), 0, values)


@dispatched(work=lambda values: values.size**2)
def _toeplitz_eigenvalues(values: Array) -> Array:
    lags = xp.arange(len(values), dtype=np.int32)
    return _without_round_off(xp.linalg.eigvalsh(values[abs(lags[:, None] - lags)]))


@dispatched(static=["size", "exponential"])
def _decaying(rate: Array, size: int, exponential: bool) -> Array:
    lags = xp.arange(size, dtype=rate.dtype)
    return xp.exp(-lags / rate) if exponential else (1 + lags) ** -rate


def _lag_count(size: int) -> int:
    size = as_count("size", size)
    if size > LARGEST_MATRIX:
        raise ValueError(f"size must be at most {LARGEST_MATRIX:,}, got {size:,}")
    return size
