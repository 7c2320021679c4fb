"""Random feature layers. Each gives the theory its stage and the simulator its matrices."""

import abc
from collections.abc import Callable
from typing import Any, NamedTuple, Self

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, PRNGKeyArray

from sdrm._model.spectrum import AT_LEAST_ONE, PowerLawSpectrum, Spectrum, as_spectrum
from sdrm._model.stages import AbstractStage, Inputs, OrthogonalStage, StructuredStage, WhiteStage
from sdrm._numerics.arguments import (
    NON_NEGATIVE,
    POSITIVE,
    Rule,
    as_float,
    is_traced,
    require,
    screen,
)
from sdrm._numerics.arithmetic import divide
from sdrm._numerics.quadrature import gaussian_rule
from sdrm._numerics.samplers import Sampler, haar_columns
from sdrm._numerics.sums import DirectSums


class DrawnLayer(NamedTuple):
    """One draw of a layer: h ↦ activation(h @ matrix), plus fresh noise of variance `noise`."""

    matrix: Float[Array, "dim width"]
    noise: Array | None = None
    activation: Callable[[Array], Array] | None = None


class AbstractLayer(eqx.Module):
    """A random map from one set of features to the next."""

    width: Array

    @abc.abstractmethod
    def _stage(self, inputs: Inputs) -> tuple[AbstractStage, Array]:
        """The layer's stage, always valid, and the fault of its arguments; see `screen`."""

    @abc.abstractmethod
    def _draw(
        self, key: PRNGKeyArray, shape: tuple[int, int], inputs: Inputs, entries: Sampler
    ) -> DrawnLayer:
        """Real matrices, for a layer whose numbers are all scalars."""

    def _sums(self) -> DirectSums | None:
        """The sums of the layer's own spectrum, if it is not white."""
        return None

    def _simplified(self) -> Self:
        """The layer without the terms that are known to vanish, so that they cost nothing."""
        return self

    def _require_fits(self, entering: "Spectrum | AbstractLayer") -> None:
        """Refuse a concrete input dimension that the layer cannot take."""


class GaussianLayer(AbstractLayer):
    r"""Linear random features $F^\top h + \xi$, with Gaussian weights and additive noise.

    Args:
        width: The number of features, $N$.
        variance: Of each weight. The default $1/N$ keeps the trace, so that a very wide layer
            changes nothing; the paper uses $1/D$.
        spectrum: Of the covariance between the columns of $F$, by default the identity. A finite
            one is rescaled to the width, and an infinite power law is cut there.
        noise: The variance of $\xi$ in each feature, drawn afresh for every example.

    `width`, `variance` and `noise` broadcast with `samples` and `ridge`.
    """

    variance: Array | None
    spectrum: Spectrum | None
    noise: Array

    def __init__(
        self, width: Any, variance: Any = None, spectrum: Spectrum | None = None, noise: Any = 0.0
    ):
        self.spectrum = as_spectrum("spectrum", spectrum)
        self.width = as_float("width", width, self._width_rule)
        self.variance = None if variance is None else as_float("variance", variance, POSITIVE)
        self.noise = as_float("feature noise", noise, NON_NEGATIVE)

    @property
    def _cut(self) -> bool:
        return self.spectrum is not None and self.spectrum._infinite

    @property
    def _width_rule(self) -> Rule:
        return AT_LEAST_ONE if self._cut else POSITIVE

    def _over_spectra(self, function: Callable[[Spectrum], Any]) -> Any:
        """A function of the spectrum, mapped over the flattened widths if each has its own."""
        assert self.spectrum is not None
        spectrum = self.spectrum._screened()[0]
        if not self._cut:
            return function(spectrum)
        assert isinstance(spectrum, PowerLawSpectrum)
        widths = screen(self.width, AT_LEAST_ONE)[0]

        def at(width: Array) -> Any:
            return function(PowerLawSpectrum(spectrum.exponent, spectrum.scale, width))

        return jax.lax.map(at, widths.ravel(), batch_size=4096) if widths.ndim else at(widths)

    def _sums(self) -> DirectSums | None:
        return None if self.spectrum is None else self._over_spectra(lambda s: s._direct())

    def _stage(self, inputs: Inputs) -> tuple[AbstractStage, Array]:
        width, fault = screen(self.width, self._width_rule)
        gain, noise = jnp.ones((), width.dtype), None
        if self.variance is not None:
            variance, variance_fault = screen(self.variance, POSITIVE)
            gain, fault = variance * width, fault + variance_fault
        if self.noise is not None:
            noise, noise_fault = screen(self.noise, NON_NEGATIVE, 0.0)
            fault = fault + noise_fault
        if self.spectrum is None:
            return WhiteStage(width, gain, noise), fault

        own = self._over_spectra(lambda s: (s.rank, s.dim, s.trace, 1 / s.effective_dimension))
        member = None
        if self._cut and width.ndim:
            own = tuple(values.reshape(width.shape) for values in own)
            member = jnp.arange(width.size, dtype=jnp.int32).reshape(width.shape)
        rank, dim, trace, concentration = own
        stage = StructuredStage(
            width, gain * trace / dim, noise, rank, dim, trace, concentration, member
        )
        return stage, fault + self.spectrum._screened()[1]

    def _draw(
        self, key: PRNGKeyArray, shape: tuple[int, int], inputs: Inputs, entries: Sampler
    ) -> DrawnLayer:
        variance = 1 / self.width if self.variance is None else self.variance
        if self.spectrum is not None:
            variance = variance * self.spectrum.expand(shape[1])
        return DrawnLayer(entries(key, shape, self.width.dtype) * jnp.sqrt(variance), self.noise)

    def _simplified(self) -> "GaussianLayer":
        if self.noise is None or is_traced(self.noise) or self.noise.ndim or float(self.noise):
            return self
        # The noise is the last leaf. `eqx.tree_at` would take a tenth of a short curve's time.
        leaves, structure = jax.tree.flatten(self)
        return jax.tree.unflatten(structure, [*leaves[:-1], None])


class OrthogonalLayer(AbstractLayer):
    r"""A projection onto `width` uniformly random orthonormal directions.

    Args:
        width: At most the dimension that enters, which must be finite. It broadcasts with
            `samples` and `ridge`.
    """

    def __init__(self, width: Any):
        self.width = as_float("width", width, POSITIVE)

    def _stage(self, inputs: Inputs) -> tuple[AbstractStage, Array]:
        width, fault = screen(self.width, POSITIVE)
        spare, spare_fault = screen(inputs.dim - width, NON_NEGATIVE)
        stage = OrthogonalStage(width, width / (width + spare), None, spare / width)
        return stage, fault + spare_fault

    def _draw(
        self, key: PRNGKeyArray, shape: tuple[int, int], inputs: Inputs, entries: Sampler
    ) -> DrawnLayer:
        return DrawnLayer(haar_columns(key, *shape, self.width.dtype))

    def _require_fits(self, entering: Spectrum | AbstractLayer) -> None:
        with jax.ensure_compile_time_eval():
            dim = entering.dim if isinstance(entering, Spectrum) else entering.width
        require("the dimension entering an OrthogonalLayer", dim, POSITIVE)
        if not is_traced(dim):
            rule = Rule(
                "at most the dimension that enters it", lambda width: width <= np.asarray(dim)
            )
            require("an OrthogonalLayer's width", self.width, rule)


class NonlinearLayer(AbstractLayer):
    r"""Random features $(\phi(F^\top h) - \mu_0) / \sqrt N$, centred by their mean $\mu_0$.

    The theory replaces $\phi$ by its best linear fit plus independent noise (Gaussian equivalence).
    That needs inputs of high effective dimension, and `predict` warns below 100.

    Args:
        width: The number of features, $N$.
        activation: Any elementwise JAX function $\phi$.
        gain: The standard deviation of the pre-activations; the weights are scaled to give it.

    `width` and `gain` broadcast with `samples` and `ridge`.
    """

    activation: Callable[[Array], Array] = eqx.field(static=True)
    gain: Array

    def __init__(self, width: Any, activation: Callable[[Array], Array], *, gain: Any = 1.0):
        if not callable(activation):
            raise ValueError(f"activation must be a function like jax.nn.relu, got {activation!r}")
        self.width = as_float("width", width, POSITIVE)
        self.activation = activation
        self.gain = as_float("gain", gain, POSITIVE)
        if not is_traced(self.gain):
            with jax.ensure_compile_time_eval():
                _, linear, rest = _activation_moments(activation, self.gain)
                require("the variance of the activation", linear + rest, POSITIVE)

    def _stage(self, inputs: Inputs) -> tuple[AbstractStage, Array]:
        width, width_fault = screen(self.width, POSITIVE)
        gain, gain_fault = screen(self.gain, POSITIVE)
        _, linear, rest = _activation_moments(self.activation, gain)
        variance, activation_fault = screen(linear + rest, POSITIVE)
        # An even activation passes no signal, which the chain reaches as a limit.
        faint = float(jnp.finfo(gain.dtype).eps) ** 2 * variance
        linear = jnp.where(linear > faint, linear, faint)
        noise = jnp.where(rest > 1e4 * faint, rest, 0) / width
        stage = WhiteStage(width, divide(linear, inputs.trace), noise)
        return stage, width_fault + gain_fault + activation_fault

    def _draw(
        self, key: PRNGKeyArray, shape: tuple[int, int], inputs: Inputs, entries: Sampler
    ) -> DrawnLayer:
        mean = _activation_moments(self.activation, self.gain)[0]
        matrix = entries(key, shape, self.width.dtype) * (self.gain / jnp.sqrt(inputs.trace))
        return DrawnLayer(matrix, None, lambda z: (self.activation(z) - mean) / shape[1] ** 0.5)


@jax.jit(static_argnums=0)
def _activation_moments(activation: Callable, gain: Array) -> tuple[Array, Array, Array]:
    """The mean of φ(gain·z), the variance of its best linear fit in z, and that of the rest."""
    z, weights = (jnp.asarray(values, gain.dtype) for values in gaussian_rule())

    def moments(gain: Array) -> tuple[Array, Array, Array]:
        values = jnp.asarray(activation(gain * z), gain.dtype)
        mean = jnp.sum(weights * values) / jnp.sum(weights)
        slope = jnp.sum(weights * z * (values - mean))
        return mean, slope**2, jnp.sum(weights * (values - mean - slope * z) ** 2)

    mapped = jax.lax.map(moments, gain.ravel(), batch_size=256)
    return jax.tree.map(lambda values: values.reshape(gain.shape), mapped)


def as_layers(features: Any, spectrum: Spectrum) -> tuple[AbstractLayer, ...]:
    """The layers as a tuple, checked against the input dimension and simplified."""
    layers = (features,) if isinstance(features, AbstractLayer) else features
    if not isinstance(layers, list | tuple) or not all(
        isinstance(x, AbstractLayer) for x in layers
    ):
        raise ValueError(
            "features must be a list of layers, such as [GaussianLayer(width)], "
            f"got {features!r:.60}"
        )
    for entering, layer in zip((spectrum, *layers), layers, strict=False):
        layer._require_fits(entering)
    return tuple(layer._simplified() for layer in layers)
