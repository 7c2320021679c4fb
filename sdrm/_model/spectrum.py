"""Spectra of covariance matrices."""

import abc
from typing import Any, Self

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy.linalg import toeplitz
from jaxtyping import Array, ArrayLike, Float

from sdrm._numerics.arguments import (
    FINITE,
    NON_NEGATIVE,
    NON_NEGATIVE_OR_INFINITE,
    POSITIVE,
    Rule,
    as_count,
    as_float,
    as_scalar,
    cast,
    common_dtype,
    is_traced,
    require,
    screen,
)
from sdrm._numerics.arithmetic import divide, shares
from sdrm._numerics.modes import AbstractModes, ListedModes, Moments, PowerLawModes
from sdrm._numerics.sums import DirectSums, moments_over_grid

AT_LEAST_ONE = Rule("at least 1 and finite", lambda x: (x >= 1) & (x < np.inf))
MOST_LISTED = 10**8
LARGEST_MATRIX = 20_000


class Spectrum(eqx.Module):
    r"""The eigenvalues $\eta_k$ of a covariance, with multiplicities $m_k$.

    Build one with a static method. All is traceable, except listing the modes of a power law.

    As a layer's weights, a sample correlation or an ensemble's spectrum, a finite spectrum is a
    distribution: its multiplicities are rescaled to the size in use. An infinite power law is cut
    at that size.
    """

    @staticmethod
    def from_eigenvalues(eigenvalues: Any, multiplicities: Any = None) -> "Spectrum":
        """A spectrum from eigenvalues in any order. Zeros are allowed; negative round-off is zero.

        Args:
            eigenvalues: A vector.
            multiplicities: How many times each occurs, by default once. They need not be whole.
        """
        values = jnp.atleast_1d(as_float("eigenvalues", eigenvalues, FINITE))
        if values.ndim != 1 or not values.size:
            raise ValueError(f"eigenvalues must be a non-empty vector, got shape {values.shape}")
        counts = None
        if multiplicities is not None:
            counts = per_eigenvalue("multiplicities", multiplicities, len(values))
        with jax.ensure_compile_time_eval():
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
    def from_autocorrelation(autocorrelation: Any) -> "Spectrum":
        r"""The spectrum of $K_{st} = c_{|s-t|}$, from $c$ at up to 20,000 lags 0, 1, 2, ..."""
        values = as_float("autocorrelation", autocorrelation, FINITE)
        if values.ndim != 1 or not 0 < len(values) <= LARGEST_MATRIX:
            raise ValueError(
                f"autocorrelation must be a vector of 1 to {LARGEST_MATRIX:,} lags, "
                f"got shape {values.shape}"
            )
        eigenvalues = _without_round_off(jnp.linalg.eigvalsh(toeplitz(values)))
        require("the eigenvalues of the autocorrelation's matrix", eigenvalues, NON_NEGATIVE)
        return Spectrum.from_eigenvalues(eigenvalues)

    @staticmethod
    def exponential_correlation(length: ArrayLike, size: int = 1024) -> "Spectrum":
        r"""The spectrum of `size` samples with correlation $e^{-|s-t|/\text{length}}$.

        It serves any number of samples as long as both are far above `length`.
        """
        length = as_scalar("length", length, POSITIVE)
        return Spectrum.from_autocorrelation(jnp.exp(-_lags(size, length) / length))

    @staticmethod
    def power_law_correlation(exponent: ArrayLike, size: int = 1024) -> "Spectrum":
        r"""The spectrum of `size` samples with correlation $(1 + |s-t|)^{-\text{exponent}}$.

        At exponents of 1 or less the top eigenvalues grow with `size`: set it to the sample count.
        """
        exponent = as_scalar("exponent", exponent, POSITIVE)
        return Spectrum.from_autocorrelation((1 + _lags(size, exponent)) ** -exponent)

    @property
    @abc.abstractmethod
    def eigenvalues(self) -> Float[Array, " modes"]:
        """The eigenvalues, in the order given. A power law lists them only if it is finite."""

    @property
    @abc.abstractmethod
    def multiplicities(self) -> Float[Array, " modes"]:
        """How many times each of `eigenvalues` occurs."""

    @property
    @abc.abstractmethod
    def dim(self) -> Array:
        """The dimension D, zero eigenvalues included."""

    @property
    @abc.abstractmethod
    def rank(self) -> Array:
        """The number of positive eigenvalues."""

    @property
    def trace(self) -> Array:
        r"""$\sum m \eta$."""
        return self._power_sum(1) * self._range()[1]

    @property
    def effective_dimension(self) -> Array:
        r"""$(\operatorname{tr}\Sigma)^2 / \operatorname{tr}\Sigma^2$."""
        return self._power_sum(1) ** 2 / self._power_sum(2)

    @abc.abstractmethod
    def expand(self, size: int) -> Float[Array, " size"]:
        """The descending eigenvalues of a `size` × `size` matrix with this distribution."""

    def learnability(self, kappa: Any) -> Float[Array, "... modes"]:
        r"""$\eta / (\eta + \kappa)$ for each of `eigenvalues`, along a new last axis."""
        kappa = as_float("kappa", kappa, NON_NEGATIVE)
        return shares(kappa[..., None] + (self.eigenvalues == 0), self.eigenvalues)[1]

    def dof1(self, kappa: Any) -> Array:
        r"""The number of modes learned, $\sum m \eta / (\eta + \kappa)$."""
        return self._moments(kappa).a

    def dof2(self, kappa: Any) -> Array:
        r"""$\sum m \eta^2 / (\eta + \kappa)^2$."""
        return self._moments(kappa).aa

    def df1(self, kappa: Any) -> Array:
        """`dof1` divided by the dimension, as in the paper."""
        return self.dof1(kappa) / self.dim

    def df2(self, kappa: Any) -> Array:
        """`dof2` divided by the dimension, as in the paper."""
        return self.dof2(kappa) / self.dim

    @property
    def _infinite(self) -> bool:
        return isinstance(self, PowerLawSpectrum) and self.size is None

    def _moments(self, kappa: Any) -> Moments:
        kappa = as_float("kappa", kappa, NON_NEGATIVE_OR_INFINITE)
        return _spectrum_moments(*cast((self, kappa), common_dtype(self, kappa)))

    def _direct(self, power: AbstractModes | None = None) -> DirectSums:
        floor, top = self._range()
        return DirectSums(self._modes(), power, top, floor, self.rank, self.trace)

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
        return jnp.ones_like(self.values) if self.counts is None else self.counts

    @property
    def dim(self) -> Array:
        return jnp.sum(self.multiplicities)

    @property
    def rank(self) -> Array:
        return jnp.sum(jnp.where(self.values > 0, self.multiplicities, 0))

    def expand(self, size: int) -> Array:
        size = as_count("size", size)
        order = jnp.argsort(-self.values)
        edges = jnp.cumsum(self.multiplicities[order])
        middles = (jnp.arange(size, dtype=edges.dtype) + 0.5) * (edges[-1] / size)
        return self.values[order[jnp.searchsorted(edges, middles)]]

    def _modes(self, weights: Array | None = None) -> ListedModes:
        positive = self.values > 0
        weights = self.multiplicities if weights is None else weights
        values = jnp.where(positive, self.values, self._range()[1])
        return ListedModes(values, jnp.where(positive, weights, 0))

    def _range(self) -> tuple[Array, Array]:
        values = jax.lax.stop_gradient(self.values)
        return jnp.min(jnp.where(values > 0, values, jnp.inf)), jnp.max(values)

    def _power_sum(self, order: int) -> Array:
        return jnp.sum(self.multiplicities * (self.values / self._range()[1]) ** order)

    def _screened(self) -> tuple["ListedSpectrum", Array]:
        values, faults = screen(self.values, NON_NEGATIVE)
        counts = self.counts
        if counts is not None:
            counts, count_faults = screen(counts, NON_NEGATIVE)
            faults = faults + count_faults
        rank = ListedSpectrum(values, counts).rank
        values, counts = jax.tree.map(lambda x: jnp.where(rank > 0, x, 1), (values, counts))
        return ListedSpectrum(values, counts), jnp.sum(faults) + screen(rank, POSITIVE)[1]

    def __repr__(self) -> str:
        if is_traced(self) or self.values.ndim != 1:
            return eqx.tree_pformat(self)
        return (
            f"Spectrum(dim={self.dim:.6g}, rank={self.rank:.6g}, trace={self.trace:.6g}, "
            f"eigenvalues from {self.values.min():.6g} to {self.values.max():.6g})"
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
        return jnp.ones_like(self.exponent, shape=self._listed_size())

    @property
    def dim(self) -> Array:
        return jnp.full_like(self.exponent, jnp.inf) if self.size is None else self.size

    @property
    def rank(self) -> Array:
        return self.dim

    def expand(self, size: int) -> Array:
        size = as_count("size", size)
        if self.size is None:
            return self._leading(size)
        k = jnp.ceil((jnp.arange(size, dtype=common_dtype(self)) + 0.5) * (self.size / size))
        return self.scale * k**-self.exponent

    def _leading(self, count: int) -> Array:
        return self.scale * jnp.arange(1, count + 1, dtype=common_dtype(self)) ** -self.exponent

    def _listed_size(self) -> int:
        if self.size is None or (not is_traced(self.size) and self.size > MOST_LISTED):
            raise ValueError(
                f"a power law of dimension {self.dim:g} has too many modes to list "
                f"(the limit is {MOST_LISTED:,}); give it a smaller dim"
            )
        return as_count("dim", self.size)

    def _modes(self, decay: Array | float = 0.0, weight: Array | float = 1.0) -> PowerLawModes:
        zero = jnp.zeros_like(self.exponent)
        return PowerLawModes(self.exponent, self.scale, zero + decay, zero + weight, self.size)

    def _range(self) -> tuple[Array, Array]:
        law = jax.lax.stop_gradient(self)
        if law.size is None:
            return jnp.zeros_like(law.scale), law.scale
        return law.scale * jnp.ceil(law.size) ** -law.exponent, law.scale

    def _power_sum(self, order: int) -> Array:
        total = self._modes(
            order * self.exponent, divide(self.scale, self._range()[1]) ** order
        ).total()
        return jnp.where(order * self.exponent > 1, total, jnp.inf) if self.size is None else total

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


def per_eigenvalue(name: str, value: Any, count: int) -> Float[Array, " modes"]:
    """A checked vector of non-negative numbers, one for each of `count` eigenvalues."""
    array = as_float(name, value, NON_NEGATIVE)
    if array.shape != (count,) and (array.ndim or count != 1):
        raise ValueError(
            f"{name} must have one entry for each of the {count} eigenvalues, "
            f"got shape {array.shape}"
        )
    with jax.ensure_compile_time_eval():
        return array.reshape(count)


def as_spectrum(name: str, value: Any) -> "Spectrum | None":
    """The value, if it is a spectrum or None."""
    if value is not None and not isinstance(value, Spectrum):
        raise ValueError(
            f"{name} must be a Spectrum, got {type(value).__name__}; see Spectrum.from_eigenvalues"
        )
    return value


@jax.jit
def _spectrum_moments(spectrum: Spectrum, kappa: Array) -> Moments:
    """The plain sums, with zero eigenvalues counted as never learned."""
    spectrum, fault = spectrum._screened()
    kappa, kappa_fault = screen(kappa, NON_NEGATIVE_OR_INFINITE)
    sums, lift = moments_over_grid(spectrum._modes(), kappa, *spectrum._range())
    infinite = jnp.isinf(spectrum.dim)
    null = jnp.where(infinite, jnp.inf, spectrum.dim - jnp.where(infinite, 0, spectrum.rank))
    first, second = (
        jnp.where((infinite & (kappa == 0)) | jnp.isinf(spectrum._power_sum(order)), jnp.inf, 0)
        for order in (1, 2)
    )
    plain = (
        sums.a + first,
        sums.b * lift + null,
        sums.aa + second,
        sums.ab * lift + first,
        sums.bb * lift**2 + null,
    )
    return Moments(*(value + fault + kappa_fault for value in plain))


@jax.jit
def _without_round_off(values: Array) -> Array:
    tolerance = float(jnp.finfo(values.dtype).eps) * max(len(values), 16) * jnp.max(values)
    return jnp.where((values < 0) & (values >= -tolerance), 0, values)


def _lags(size: int, like: Array) -> Array:
    size = as_count("size", size)
    if size > LARGEST_MATRIX:
        raise ValueError(f"size must be at most {LARGEST_MATRIX:,}, got {size:,}")
    return jnp.arange(size, dtype=like.dtype)
