"""What the theory needs to know of one random matrix. `_theory/equations.py` has their maps."""

import abc
from typing import NamedTuple

import equinox as eqx
from jaxtyping import Array

from sdrm._backend import namespace as xp
from sdrm._backend.arguments import LeanModule
from sdrm._model.spectrum import Spectrum, Summary
from sdrm._numerics.chebyshev import ChebyshevSeries
from sdrm._numerics.sums import AbstractSums


class LayerInputs(NamedTuple):
    r"""The covariance $\Sigma$ that enters a layer.

    Attributes:
        dim: Its side.
        trace: Its trace.
        concentration: $\operatorname{tr}\Sigma^2 / (\operatorname{tr}\Sigma)^2$.
    """

    dim: Array
    trace: Array
    concentration: Array


class AbstractStage(LeanModule):
    """Every array broadcasts with the grid. `noise=None` is known to be zero."""

    width: Array
    gain: Array
    noise: Array | None = None
    # Of the weights' columns: one spectrum, or one for each width. The solver takes it out.
    spectrum: Spectrum | None = eqx.field(default=None, kw_only=True)
    # Anything else that does not broadcast with the grid. The solver takes it out too.
    shared: AbstractSums | ChebyshevSeries | None = eqx.field(default=None, kw_only=True)
    # Whether this stands for a nonlinear layer, by Gaussian equivalence.
    linearized: bool = eqx.field(default=False, static=True, kw_only=True)

    @property
    def rank(self) -> Array:
        return self.width

    @property
    def units(self) -> Array:
        """The directions that a fit can use: noise also fills columns of zero weight."""
        return self.rank if self.noise is None else xp.where(self.noise > 0, self.width, self.rank)

    @abc.abstractmethod
    def _mixing(self, inputs: LayerInputs) -> Array:
        """The concentration of what leaves, noise aside."""

    def _noise_concentration(self) -> Array:
        return 1 / self.width

    def _outputs(self, inputs: LayerInputs) -> LayerInputs:
        signal = self.gain * inputs.trace
        trace = signal if self.noise is None else signal + self.width * self.noise
        share = (signal / trace) ** 2
        mixed = share * self._mixing(inputs) + (1 - share) / self.width
        if self.noise is not None:
            mixed = mixed + (1 - signal / trace) ** 2 * (
                self._noise_concentration() - 1 / self.width
            )
        return LayerInputs(self.width, trace, mixed)


class GaussianStage(AbstractStage):
    """A layer as the theory sees it: independent Gaussian weights, and added noise.

    Attributes:
        width: The number of features.
        gain: The trace of the outputs' covariance over that of the inputs', noise aside.
        noise: The variance of the noise in each feature, or `None`.
    """

    def _mixing(self, inputs: LayerInputs) -> Array:
        return inputs.concentration + 1 / self.width


class StructuredStage(AbstractStage):
    """Gaussian weights whose columns have a spectrum."""

    own_rank: Array = eqx.field(kw_only=True)
    own_dim: Array = eqx.field(kw_only=True)
    own_trace: Array = eqx.field(kw_only=True)
    own_concentration: Array = eqx.field(kw_only=True)
    member: Array | None = eqx.field(kw_only=True)  # if each width has its own spectrum

    @property
    def rank(self) -> Array:
        return self.width * (self.own_rank / self.own_dim)

    @property
    def stretch(self) -> Array:
        """The factor on the spectrum's multiplicities."""
        return self.width / self.own_dim

    def _mixing(self, inputs: LayerInputs) -> Array:
        return inputs.concentration + self.own_concentration / self.stretch


class UnevenNoiseStage(GaussianStage):
    """White weights, and noise of mean variance `noise`. `shared` has the sums of its spectrum."""

    own: Summary = eqx.field(kw_only=True)
    member: Array | None = eqx.field(kw_only=True)  # if each width has its own spectrum

    def _noise_concentration(self) -> Array:
        return self.own.concentration * self.own.dim / self.width


class PolynomialStage(GaussianStage):
    """Noise that is partly a function of the inputs: each degree's share of it, and its dimension.

    The share `rest` is white.
    """

    degrees: tuple[tuple[Array, Array], ...] = eqx.field(kw_only=True)
    rest: Array = eqx.field(kw_only=True)

    def _noise_concentration(self) -> Array:
        return sum((share**2 / dim for share, dim in self.degrees), 1 / self.width)


class FreeStage(AbstractStage):
    """A rotation-invariant FFᵀ on `width` dimensions, of which `fraction` are not null.

    `shared` is 1/S, from -1 where n fills that fraction to 1 where n = 0. It is stored over f if
    the stage is `pinched`: if 1/S vanishes at -1.
    """

    fraction: Array = eqx.field(kw_only=True)
    pinched: Array = eqx.field(kw_only=True)  # 0 or 1
    dispersion: Array = eqx.field(kw_only=True)  # the law's variance over its squared mean

    @property
    def rank(self) -> Array:
        # An invertible one is never the bottleneck of a ridgeless fit.
        return self.width * self.fraction * (2 - self.pinched)

    def curve(self, series: ChebyshevSeries, f: Array) -> tuple[Array, Array]:
        """The stored function at an unused fraction of the rank, and its slope in that."""
        value, slope = series.at(1 - 2 * (2 - self.pinched) * (1 - f))
        return value, 2 * (2 - self.pinched) * slope

    def _mixing(self, inputs: LayerInputs) -> Array:
        return inputs.concentration + self.dispersion / inputs.dim


class OrthogonalStage(AbstractStage):
    """Orthonormal columns. `spare` is (M - N)/N for N columns in M dimensions."""

    spare: Array = eqx.field(kw_only=True)

    @property
    def rank(self) -> Array:
        # A square one is a rotation, which is never the bottleneck of a ridgeless fit.
        return xp.where(self.spare == 0, 2 * self.width, self.width)

    def _mixing(self, inputs: LayerInputs) -> Array:
        return inputs.concentration + self.spare / inputs.dim
