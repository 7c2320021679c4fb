"""Random feature layers. Each gives the theory its stage and the simulator its matrices."""

import abc
import functools
import operator
from collections.abc import Callable, Sequence
from typing import ClassVar, NamedTuple, Self

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import DTypeLike
from jaxtyping import Array, Float, PRNGKeyArray

from sdrm._backend import namespace as xp
from sdrm._backend.arguments import PublicModule, as_count, as_float, cast, replaced, weakly_typed
from sdrm._backend.arithmetic import divide, safe_sqrt
from sdrm._backend.dispatch import dispatched, eager
from sdrm._backend.rules import (
    AT_LEAST_ONE,
    NON_NEGATIVE,
    POSITIVE,
    POSITIVE_OR_INFINITE,
    AnyArray,
    Numbers,
    Rule,
    is_traced,
    require,
    screen,
)
from sdrm._backend.user_functions import apply_elementwise, comparable
from sdrm._model.spectrum import PowerLawSpectrum, Spectrum, Summary, as_spectrum
from sdrm._model.stages import (
    AbstractStage,
    GaussianStage,
    LayerInputs,
    OrthogonalStage,
    PolynomialStage,
    StructuredStage,
    UnevenNoiseStage,
)
from sdrm._numerics.quadrature import gaussian_rule
from sdrm._numerics.samplers import Sampler, haar_columns

Activation = Callable[[Array], Array]

_MOST_DEGREES = 8
_BOUNDED = Rule("positive, and finite if there is a variance or noise", POSITIVE.holds)


class DrawnLayer(NamedTuple):
    """One draw of a layer: h ↦ activation(h @ matrix), plus fresh noise of variance `noise`."""

    matrix: Float[Array, "dim width"]
    noise: Array | None = None
    activation: Activation | None = None


class Growth(NamedTuple):
    """How a layer changes with its width, which sets the exponents that a regime tends to."""

    gain_power: int | None  # of the width in its gain; None if it sets its own scale
    noisy: bool = False
    weight_exponent: Array | None = None  # of a power law that is cut at the width


def _as_width(value: Numbers) -> Array:
    # A layer's own constructor may have checked it already.
    if isinstance(value, jax.Array) and value.dtype in (np.float32, np.float64):
        return value
    return as_float("width", value, POSITIVE_OR_INFINITE)


class AbstractLayer(PublicModule):
    """A random map from one set of features to the next. Subclass it to add a kind of layer.

    It is an Equinox module. Its array fields broadcast with the grid, take derivatives and can be
    swept; declare any other with `eqx.field(static=True)`.

    Attributes:
        width: The number of features that leave.
    """

    width: Array = eqx.field(converter=_as_width)

    # Whether the layer is known never to rely on Gaussian equivalence, which saves a check.
    _linear: ClassVar[bool] = False

    @abc.abstractmethod
    def stage(self, inputs: LayerInputs) -> AbstractStage:
        """What the theory needs: a `GaussianStage`, or another layer's stage.

        Arrays may be NumPy's or JAX's. A gain that is not positive, or NaN, marks a bad point.
        """

    @abc.abstractmethod
    def draw(
        self, key: PRNGKeyArray, shape: tuple[int, int], inputs: LayerInputs, entries: Sampler
    ) -> DrawnLayer:
        """Real matrices of this `shape`, for a layer whose numbers are all scalars.

        `entries(key, shape, dtype)` draws independent numbers of mean 0 and variance 1.
        """

    def _screened(self, endless: float) -> tuple[Self, Array]:
        """A valid layer, with the width `endless` for infinity, and its fault; see `screen`."""
        width, fault = screen(self.width, POSITIVE_OR_INFINITE)
        return replaced(self, width=xp.where(xp.isinf(width), endless, width)), fault

    def _simplified(self) -> Self:
        """The layer without the terms that are known to vanish, so that they cost nothing."""
        return self

    def _evaluated(self) -> Self:
        """The layer with what the theory needs of any user's function, as it is at this call."""
        return self

    def _fitted(self, dim: Array) -> Self:
        """The layer on inputs of this dimension, refusing a concrete one that it cannot take."""
        return self

    def _sized(self, dim: int) -> Self:
        """The layer with whatever all its draws on `dim` inputs share."""
        return self

    def _overlooked(self, inputs: LayerInputs) -> list[tuple[Array, Array, Array]]:
        """Parts of its noise that a fit could learn: each one's share, variance and dimension."""
        return []

    def _growth(self, first: bool) -> Growth | None:
        return None


class GaussianLayer(AbstractLayer):
    r"""Linear random features $F^\top h + \xi$, with Gaussian weights and additive noise.

    Args:
        width: The number of features, $N$. It may be `inf` with the default variance and no noise.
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

    _linear: ClassVar[bool] = True

    def __init__(
        self,
        width: Numbers,
        variance: Numbers | None = None,
        spectrum: Spectrum | None = None,
        noise: Numbers = 0.0,
    ):
        self.spectrum = as_spectrum("spectrum", spectrum)
        self.width = as_float("width", width, AT_LEAST_ONE if self._cut else POSITIVE_OR_INFINITE)
        self.variance = None if variance is None else as_float("variance", variance, POSITIVE)
        self.noise = as_float("feature noise", noise, NON_NEGATIVE)
        if variance is not None or (not is_traced(self.noise) and np.asarray(self.noise).all()):
            require("width", self.width, _BOUNDED)

    @property
    def _cut(self) -> bool:
        return self.spectrum is not None and self.spectrum._infinite

    def stage(self, inputs: LayerInputs) -> AbstractStage:
        width, spectrum, member = self.width, self.spectrum, None
        gain = xp.ones((), width.dtype) if self.variance is None else self.variance * width
        if spectrum is None:
            return GaussianStage(width, gain, self.noise)
        if isinstance(spectrum, PowerLawSpectrum) and self._cut:
            sizes = width.ravel() if width.ndim else width
            spectrum = PowerLawSpectrum(
                *xp.broadcast_arrays(spectrum.exponent, spectrum.scale, sizes)
            )
            member = (
                xp.arange(width.size, dtype=np.int32).reshape(width.shape) if width.ndim else None
            )
        dim, rank, trace, concentration = (
            value if member is None else value.reshape(width.shape) for value in spectrum._summary()
        )
        return StructuredStage(
            width,
            gain * trace / dim,
            self.noise,
            spectrum=spectrum,
            own_rank=rank,
            own_dim=dim,
            own_trace=trace,
            own_concentration=concentration,
            member=member,
        )

    def draw(
        self, key: PRNGKeyArray, shape: tuple[int, int], inputs: LayerInputs, entries: Sampler
    ) -> DrawnLayer:
        variance = 1 / self.width if self.variance is None else self.variance
        if self.spectrum is not None:
            variance = variance * self.spectrum.expand(shape[1])
        return DrawnLayer(entries(key, shape, self.width.dtype) * safe_sqrt(variance), self.noise)

    def _screened(self, endless: float) -> tuple[Self, Array]:
        layer, fault = super()._screened(endless)
        fields = {}
        if self._cut or self.variance is not None:
            fields["width"], fault = screen(self.width, AT_LEAST_ONE if self._cut else POSITIVE)
        if self.variance is not None:
            fields["variance"], variance_fault = screen(self.variance, POSITIVE)
            fault = fault + variance_fault
        if self.noise is not None:
            fault = fault + xp.where(xp.isinf(self.width) & (self.noise > 0), np.nan, 0)
        if self.spectrum is not None:
            fields["spectrum"], spectrum_fault = self.spectrum._screened()
            fault = fault + spectrum_fault
        return replaced(layer, **fields), fault

    def _simplified(self) -> Self:
        if self.noise is None or is_traced(self.noise) or self.noise.ndim or float(self.noise):
            return self
        return replaced(self, noise=None)

    def _growth(self, first: bool) -> Growth | None:
        # Only an infinite power law changes shape with the width; any other acts as white.
        exponent = getattr(self.spectrum, "exponent", None) if self._cut else None
        return Growth(int(self.variance is not None), self.noise is not None, exponent)


class StructuredNoiseLayer(GaussianLayer):
    r"""White Gaussian weights, and feature noise with any covariance $\Sigma_\xi$ (equation 258).

    Args:
        width: The number of features.
        spectrum: Of $\Sigma_\xi$. A finite one is rescaled to the width, and an infinite power law
            is cut there.
        noise: Multiplies $\Sigma_\xi$.
        variance: Of each weight, as in `GaussianLayer`.
    """

    def __init__(
        self,
        width: Numbers,
        spectrum: Spectrum,
        noise: Numbers = 1.0,
        variance: Numbers | None = None,
    ):
        if spectrum is None:
            raise ValueError("spectrum must be a Spectrum; GaussianLayer has white noise")
        super().__init__(width, variance, spectrum, noise)

    def stage(self, inputs: LayerInputs) -> AbstractStage:
        weighted = super().stage(inputs)
        assert isinstance(weighted, StructuredStage) and weighted.spectrum is not None
        own = Summary(
            weighted.own_dim, weighted.own_rank, weighted.own_trace, weighted.own_concentration
        )
        mean, sums = own.trace / own.dim, weighted.spectrum._direct()
        return UnevenNoiseStage(
            self.width,
            weighted.gain / mean,
            self.noise * mean,
            shared=sums,
            own=own,
            member=weighted.member,
        )

    def draw(
        self, key: PRNGKeyArray, shape: tuple[int, int], inputs: LayerInputs, entries: Sampler
    ) -> DrawnLayer:
        assert self.spectrum is not None
        white = GaussianLayer.draw(replaced(self, spectrum=None), key, shape, inputs, entries)
        return white._replace(noise=self.noise * self.spectrum.expand(shape[1]))

    def _simplified(self) -> Self:
        return self

    def _growth(self, first: bool) -> Growth | None:
        return None


class OrthogonalLayer(AbstractLayer):
    r"""A projection onto `width` uniformly random orthonormal directions.

    Args:
        width: At most the dimension that enters, which must be finite. It broadcasts with
            `samples` and `ridge`.
    """

    _linear: ClassVar[bool] = True

    def __init__(self, width: Numbers):
        self.width = as_float("width", width, POSITIVE)

    def stage(self, inputs: LayerInputs) -> AbstractStage:
        spare, fault = screen(inputs.dim - self.width, NON_NEGATIVE)
        gain = self.width / (self.width + spare) + fault
        return OrthogonalStage(self.width, gain, spare=spare / self.width)

    def draw(
        self, key: PRNGKeyArray, shape: tuple[int, int], inputs: LayerInputs, entries: Sampler
    ) -> DrawnLayer:
        return DrawnLayer(haar_columns(key, *shape, self.width.dtype))

    def _fitted(self, dim: Array) -> Self:
        require("the dimension entering an OrthogonalLayer", dim, POSITIVE)
        if not is_traced(dim):
            rule = Rule("at most the dimension that enters it", lambda x: x <= np.asarray(dim))
            require("an OrthogonalLayer's width", self.width, rule)
        return self

    def _growth(self, first: bool) -> Growth:
        return Growth(int(first))


class NonlinearLayer(AbstractLayer):
    r"""Random features $(\phi(F^\top h) - \mu_0) / \sqrt N$, centred by their mean $\mu_0$.

    The theory replaces $\phi$ by its best linear fit plus independent noise (Gaussian equivalence).
    That needs inputs of high effective dimension $d$, and `predict` warns below 100. It warns too
    when the samples and the width both near $d^2/2$, so that a fit learns part of that noise.

    Args:
        width: The number of features, $N$. At `inf` the model is the activation's kernel.
        activation: Any elementwise JAX function $\phi$.
        gain: The standard deviation of the pre-activations; the weights are scaled to give it.
        degrees: Treats the Hermite degrees of $\phi$ from 2 up to this, at most 8, as eigenspaces
            that a fit can learn, with the dimensions that they have on $d$ isotropic inputs.
        keep_mean: Whether to leave $\mu_0$ in the features (equation 260).

    `width` and `gain` broadcast with `samples` and `ridge`.
    """

    activation: Activation = eqx.field(static=True)
    gain: Array
    # None at their defaults, which the records of sweeps leave out.
    degrees: int | None = eqx.field(static=True)
    keep_mean: bool | None = eqx.field(static=True)
    _moments: tuple[Array, ...] | None = eqx.field(repr=False)

    def __init__(
        self,
        width: Numbers,
        activation: Activation,
        *,
        gain: Numbers = 1.0,
        degrees: int | None = None,
        keep_mean: bool | None = False,
    ):
        degrees = 1 if degrees is None else as_count("degrees", degrees)
        if degrees > _MOST_DEGREES:
            raise ValueError(f"degrees must be at most {_MOST_DEGREES}, got {degrees}")
        self.degrees, self.keep_mean = degrees if degrees > 1 else None, bool(keep_mean) or None
        if not callable(activation):
            raise ValueError(f"activation must be a function like jax.nn.relu, got {activation!r}")
        self.width = as_float("width", width, POSITIVE_OR_INFINITE)
        self.activation = activation
        self.gain, self._moments = as_float("gain", gain, POSITIVE), None
        if not is_traced(self.gain):
            variance = jax.device_get(_activation_moments(activation, self.gain, 1)[1:])
            require("the variance of the activation", sum(variance), POSITIVE)

    def _evaluated(self) -> Self:
        # Two more degrees for `_overlooked`, since an activation may be odd or even.
        moments = _activation_moments(self.activation, self.gain, (self.degrees or 1) + 2)
        return replaced(self, _moments=moments)

    def _hermite(self) -> tuple[Array, ...]:
        return self._moments or self._evaluated()._hermite()

    def stage(self, inputs: LayerInputs) -> AbstractStage:
        mean, linear, rest, *higher = self._hermite()[:-2]
        # An even activation passes no signal, which the chain reaches as a limit.
        faint = float(xp.precision(self.gain).eps) ** 2 * (linear + rest)
        gain = divide(xp.where(linear > faint, linear, faint), inputs.trace)
        rest = xp.where(rest > 1e4 * faint, rest, 0)
        parts = [(x, _dimension(inputs, degree)) for degree, x in enumerate(higher, 2)]
        parts += [(mean**2, xp.ones_like(mean))] if self.keep_mean else []
        if not parts:
            return GaussianStage(self.width, gain, rest / self.width, linearized=True)
        # A polynomial leaves no white noise, which the chain also reaches as a limit.
        white = xp.maximum(rest - sum(higher), float(xp.finfo(rest.dtype).eps) * (linear + rest))
        total = sum((x for x, _ in parts), white)
        degrees = tuple((x / total, dim) for x, dim in parts)
        return PolynomialStage(
            self.width,
            gain,
            total / self.width,
            linearized=True,
            degrees=degrees,
            rest=white / total,
        )

    def draw(
        self, key: PRNGKeyArray, shape: tuple[int, int], inputs: LayerInputs, entries: Sampler
    ) -> DrawnLayer:
        mean = 0 if self.keep_mean else self._hermite()[0]
        matrix = entries(key, shape, self.width.dtype) * (self.gain / xp.sqrt(inputs.trace))
        activation = functools.partial(apply_elementwise, self.activation)
        return DrawnLayer(matrix, None, lambda z: (activation(z) - mean) / self.width**0.5)

    def _screened(self, endless: float) -> tuple[Self, Array]:
        (layer, fault), (gain, gain_fault) = super()._screened(endless), screen(self.gain, POSITIVE)
        return replaced(layer, gain=gain), fault + gain_fault

    def _overlooked(self, inputs: LayerInputs) -> list[tuple[Array, Array, Array]]:
        known, (_, linear, rest, *higher) = self.degrees or 1, self._hermite()
        whole = rest + 1e-6 * linear
        return [(x / whole, x, _dimension(inputs, k)) for k, x in enumerate(higher[-2:], known + 1)]

    def _growth(self, first: bool) -> Growth | None:
        return None if self.degrees else Growth(None, True)


def _dimension(inputs: LayerInputs, degree: int) -> Array:
    """The number of monomials of a degree, in as many variables as the effective dimension."""
    each = [(1 / inputs.concentration + k) / (k + 1) for k in range(degree)]
    return xp.minimum(functools.reduce(operator.mul, each), 1e30)


def _activation_moments(activation: Activation, gain: Array, degrees: int) -> tuple[Array, ...]:
    """The mean of φ(gain·z), and the variances of its best linear fit in z and of the rest.

    Then come those of the rest's Hermite degrees, from 2 to `degrees`. No program of ours holds φ
    here, so it is read as it is now, with any traced value that it closes over.
    """
    nodes = gaussian_rule()[0]
    if is_traced(gain):
        values = apply_elementwise(
            activation, screen(gain, POSITIVE)[0][..., None] * nodes.astype(gain.dtype)
        )
    else:
        # Row by row, so that JAX compiles each of the activation's operations for one shape.
        rows = [
            eager(apply_elementwise)(activation, each * nodes)
            for each in np.ravel(np.asarray(gain))
        ]
        values = (jnp if is_traced(rows) else np).asarray(rows).reshape(*gain.shape, len(nodes))
    moments = _hermite_moments(cast(values * 1.0, gain.dtype), degrees)
    with jax.ensure_compile_time_eval():
        return jax.tree.map(weakly_typed, moments) if getattr(gain, "weak_type", 0) else moments


@dispatched(static=["degrees"], work=lambda values, degrees: 0)
def _hermite_moments(values: AnyArray, degrees: int) -> tuple[Array, ...]:
    z, weights = (xp.asarray(each, values.dtype) for each in gaussian_rule())
    mean = xp.sum(weights * values, -1) / xp.sum(weights)
    centred = values - mean[..., None]
    slope = xp.sum(weights * z * centred, -1)
    rest, hermite = centred - slope[..., None] * z, [xp.ones_like(z), z]
    for k in range(1, degrees):
        hermite.append((z * hermite[-1] - k**0.5 * hermite[-2]) / (k + 1) ** 0.5)
    higher = [xp.sum(weights * each * rest, -1) ** 2 for each in hermite[2:]]
    return mean, slope**2, xp.sum(weights * rest**2, -1), *higher


def as_layers(features: Sequence[AbstractLayer], spectrum: Spectrum) -> tuple[AbstractLayer, ...]:
    """The layers as a tuple of array trees, checked against the input dimension and simplified."""
    layers = (features,) if isinstance(features, AbstractLayer) else features
    if not isinstance(layers, list | tuple) or not all(
        isinstance(x, AbstractLayer) for x in layers
    ):
        raise ValueError(
            "features must be a list of layers, such as [GaussianLayer(width)], "
            f"got {features!r:.60}"
        )
    fitted = []
    for layer in layers:
        # The dimension costs a sum, which most layers never ask for.
        if type(layer)._fitted is not AbstractLayer._fitted:
            layer = layer._fitted(fitted[-1].width if fitted else spectrum.dim)
        fitted.append(_with_arrays(layer)._simplified()._evaluated())
    return tuple(fitted)


def _with_arrays(layer: AbstractLayer) -> AbstractLayer:
    """The layer with plain numbers made arrays, as a user's class may have left them."""
    if all(isinstance(leaf, jax.Array) for leaf in jax.tree.leaves(layer)):
        return layer
    name = f"every field of {type(layer).__name__} that is not eqx.field(static=True)"
    return jax.tree.map(lambda x: as_float(name, x), layer, is_leaf=lambda x: isinstance(x, list))


def comparable_layers(
    layers: Sequence[AbstractLayer], dtype: DTypeLike
) -> tuple[AbstractLayer, ...]:
    """For a program that holds their activations; see `comparable`."""
    return tuple(comparable(layer, "activation", np.ones(8, dtype)) for layer in layers)
