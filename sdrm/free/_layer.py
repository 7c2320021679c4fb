"""A layer with any law: the chain reads it through the law's S-transform alone."""

from typing import ClassVar, Self

import equinox as eqx
import numpy as np
from jaxtyping import Array, Float, PRNGKeyArray

from sdrm._backend import namespace as xp
from sdrm._backend.arguments import as_float, replaced
from sdrm._backend.arithmetic import safe_sqrt
from sdrm._backend.dispatch import dispatched
from sdrm._backend.rules import POSITIVE, is_traced, require
from sdrm._model.layers import AbstractLayer, DrawnLayer
from sdrm._model.stages import FreeStage, LayerInputs
from sdrm._numerics.chebyshev import ChebyshevSeries
from sdrm._numerics.quadrature import chebyshev_nodes
from sdrm._numerics.samplers import Sampler, haar_columns
from sdrm.free import _transforms
from sdrm.free._law import AbstractLaw, comparable_law
from sdrm.free._nodes import mass_at

# A concrete law gets the fewest nodes that resolve it to round-off, and a traced one the second.
_NODES, _RESOLVED, _USABLE = (32, 128, 512, 2048), 1e-15, 1e-6


class _Transform(eqx.Module):
    """What `FreeStage` needs of a law. The mean is NaN if the law cannot serve."""

    series: ChebyshevSeries
    mean: Array
    fraction: Array
    pinched: Array
    dispersion: Array


class FreeLayer(AbstractLayer):
    r"""Linear features $F^\top h$ where $FF^\top$ has any law, in a random basis. Traceable.

    $F$ is square, so the layer has no width of its own: the law's atom at zero sets its rank. On
    $M$ inputs, `free.Wishart(M / N)` acts as `GaussianLayer(N)`, and `free.Projection(N / M)` as
    `OrthogonalLayer(N)`. To differentiate in the law, build the layer inside the function.

    Args:
        law: From `sdrm.free`, with no negative eigenvalues. See `free.FromSTransform` for your own.
    """

    law: AbstractLaw
    _transform: _Transform
    _eigenvalues: Float[Array, " dim"] | None = eqx.field(repr=False)

    _linear: ClassVar[bool] = True

    def __init__(self, law: AbstractLaw):
        if not isinstance(law, AbstractLaw):
            raise ValueError(f"law must be one from sdrm.free, got {type(law).__name__}")
        self.width, self.law, self._eigenvalues = as_float("width", 1.0), law, None
        self._transform = _transform(comparable_law(law) if is_traced(law) else law)
        if not is_traced(self._transform) and np.isnan(self._transform.mean):
            raise ValueError(
                f"law must have no negative eigenvalues, and an S-transform that is positive and "
                f"smooth on (-rank, 0), got {law!r}"
            )

    def stage(self, inputs: LayerInputs) -> FreeStage:
        own = self._transform
        fields = {name: getattr(own, name) for name in ("fraction", "pinched", "dispersion")}
        return FreeStage(inputs.dim, own.mean, shared=own.series, **fields)

    def draw(
        self, key: PRNGKeyArray, shape: tuple[int, int], inputs: LayerInputs, entries: Sampler
    ) -> DrawnLayer:
        values = self._sized(shape[0])._eigenvalues
        assert values is not None
        return DrawnLayer(haar_columns(key, *shape, values.dtype) * safe_sqrt(values))

    def _fitted(self, dim: Array) -> Self:
        require("the dimension entering a FreeLayer", dim, POSITIVE)
        return replaced(self, width=dim)

    def _sized(self, dim: int) -> Self:
        if self._eigenvalues is not None:
            return self
        levels = (np.arange(dim, dtype=self._transform.mean.dtype) + 0.5) / dim
        return replaced(self, _eigenvalues=xp.maximum(self.law.quantile(levels), 0))

    def __repr__(self) -> str:
        return f"FreeLayer({self.law!r})"


@dispatched()
def _transform(law: AbstractLaw) -> _Transform:
    node = law._node()
    outline, fraction = node.outline(), 1 - mass_at(node.atoms(), 0)
    eps = float(xp.finfo(fraction.dtype).eps)

    def expansion(count: int) -> tuple[Array, Array, ChebyshevSeries]:
        unused = xp.asarray((1 + chebyshev_nodes(count)) / 2, fraction.dtype)
        factor = 1 / _transforms.s_transform(node, -fraction * (1 - unused))
        plain = ChebyshevSeries.through(factor)
        end = abs(xp.stop_gradient(plain).at(-xp.ones_like(fraction))[0] / plain.coefficients[0])
        pinched = (fraction < 1) | (end < 64 * plain.error + 64 * eps)
        return factor, pinched, ChebyshevSeries.through(factor, pinched)

    first, *finer = _NODES[1:2] if is_traced(law) else _NODES
    factor, pinched, series = expansion(first)
    while finer and series.error > _RESOLVED:
        factor, pinched, series = expansion(finer.pop(0))
    usable = (outline.lower >= 0) & xp.all(factor > 0) & (series.error < max(_USABLE, 1e3 * eps))
    mean = xp.where(usable, outline.mean, np.nan)
    dispersion = (outline.deviation / outline.mean) ** 2
    return _Transform(series, mean, fraction, pinched.astype(mean.dtype), dispersion)
