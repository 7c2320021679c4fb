"""A forecast, and its answers to the questions that can be put to it."""

from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Bool, Float, Int

from sdrm._inference.forecasting.surface import FAR, WIDE, Concern, Surface, best_ridge, evaluate
from sdrm._model.kernels import AbstractKernel
from sdrm._model.result import AbstractResult
from sdrm._model.task import Task
from sdrm._numerics.arguments import (
    NON_NEGATIVE,
    POSITIVE,
    as_float,
    broadcast_shape,
    cast,
    common_dtype,
    is_traced,
)

# `samples_needed` reads a curve of so many points, which ends at this multiple of the pilot.
CURVE_POINTS, HORIZON = 160, 10_000

_NOTES = {
    Concern.FAR: (
        f"The fit would learn over {FAR} times as many modes as the pilot has rows. That is "
        "further than the forecast has been checked: use a larger pilot."
    ),
    Concern.WIDE: (
        f"The interval spans more than a factor of {WIDE}: the pilot does not fix the answer. "
        "Use a larger pilot."
    ),
    Concern.PEAK: (
        "The fit is close to an interpolation peak, where single fits differ widely: "
        "use a larger ridge."
    ),
    Concern.UNRESOLVED: (
        "The ridge is so small that round-off, or features that only a few rows have, would decide "
        "the error: use a larger ridge."
    ),
}


class _AbstractAnswer(AbstractResult):
    _concerns: Int[Array, "..."]

    @property
    def supported(self) -> Bool[Array, "..."]:
        """Where the pilot can support the answer. Elsewhere, `notes` says why not."""
        return self._concerns == 0

    @property
    def notes(self) -> tuple[str, ...]:
        """Why some answers are not supported, in sentences. Eager."""
        concerns = np.asarray(self._concerns)
        return tuple(note for flag, note in _NOTES.items() if np.any(concerns & int(flag)))

    def _columns(self) -> dict[str, Any]:
        return {**super()._columns(), "supported": self.supported}

    def _remarks(self) -> list[str]:
        return [f"Note: {note}" for note in self.notes]


class Outlook(_AbstractAnswer):
    """The forecast at each point of a grid.

    Attributes:
        samples: P.
        ridge: λ, as it was asked for, or else the best one.
        width: N, or None without random features.
        test_error: the squared error on new rows, summed over outputs, averaged over training sets.
        low: the lower end of its 90% interval.
        high: the upper end.
    """

    samples: Float[Array, "..."]
    ridge: Float[Array, "..."]
    width: Float[Array, "..."] | None
    test_error: Float[Array, "..."]
    low: Float[Array, "..."]
    high: Float[Array, "..."]


class SamplesNeeded(_AbstractAnswer):
    """The sample sizes from which the forecast stays at or below each error.

    Attributes:
        test_error: the error to reach.
        samples: the size that reaches it; infinite if none within 10,000 times the pilot does.
        low: the size at which the lower end of the 90% interval reaches it.
        high: the size at which the upper end does.
    """

    test_error: Float[Array, "..."]
    samples: Float[Array, "..."]
    low: Float[Array, "..."]
    high: Float[Array, "..."]


class Forecast(eqx.Module):
    """What a pilot sample says about fits of any size. `sdrm.forecast` makes one.

    Attributes:
        kernel: the kernel that was used. Fit the larger model with this one.
        samples: the pilot's number of rows.
        loo: the pilot's least leave-one-out error.
        notes: what to know about the pilot before trusting any answer, in sentences.
    """

    kernel: AbstractKernel
    samples: int = eqx.field(static=True)
    loo: Float[Array, ""]
    notes: tuple[str, ...] = eqx.field(static=True)
    _surface: Surface

    @property
    def task(self) -> Task:
        """The likeliest population, for `sdrm.predict` with any layers.

        Its spectrum is free of the sample's bias and has a tail. It lacks the correction for uneven
        leverages that `predict` here applies, and only its sums are determined, not single modes.
        """
        return self._surface.task()

    def predict(
        self, samples: ArrayLike, ridge: ArrayLike | None = None, width: ArrayLike | None = None
    ) -> Outlook:
        """The test error of a fit, with its 90% interval. Traceable, and smooth in every argument.

        Args:
            samples: the number of training rows, P. Broadcasts with `ridge` and `width`.
            ridge: λ; scikit-learn's `alpha` is Pλ. By default, the best one at each point.
            width: fit this many Gaussian random features of the kernel in its place.
        """
        samples = as_float("samples", samples, POSITIVE)
        ridge, width = _options(ridge, width)
        shape = _shape(samples=samples, ridge=ridge, width=width)
        surface, sizes, ridges, widths = _spread(shape, self._surface, samples, ridge, width)
        ridges = best_ridge(surface, sizes, widths) if ridges is None else ridges
        error, low, high, concerns = evaluate(surface, sizes, ridges, widths)
        return Outlook(concerns, sizes, ridges, widths, error, low, high)

    def samples_needed(
        self, test_error: ArrayLike, ridge: ArrayLike | None = None, width: ArrayLike | None = None
    ) -> SamplesNeeded:
        """How many training rows bring the error down to `test_error` for good. Traceable.

        Args:
            test_error: the error to reach. Broadcasts with `ridge` and `width`.
            ridge: λ. By default, the best one at each size.
            width: as in `predict`.
        """
        wanted = as_float("test_error", test_error, POSITIVE)
        ridge, width = _options(ridge, width)
        shape = _shape(test_error=wanted, ridge=ridge, width=width)
        # Python floats take on the forecast's precision; a NumPy array would impose its own.
        sizes: Any = np.geomspace(1, HORIZON * self.samples, CURVE_POINTS).tolist()
        curve = self.predict(sizes, *(v if v is None else v[..., None] for v in (ridge, width)))
        return _crossings(curve, jnp.broadcast_to(wanted, shape))

    def __repr__(self) -> str:
        if is_traced(self):
            return eqx.tree_pformat(self)
        lines = [
            f"Forecast from {self.samples:,} rows with the {type(self.kernel).__name__} kernel",
            f"least leave-one-out error  {float(self.loo):.6g}",
            "Ask it .predict(samples) or .samples_needed(test_error).",
        ]
        return "\n  ".join([*lines, *(f"Note: {note}" for note in self.notes)])


def _options(ridge: ArrayLike | None, width: ArrayLike | None) -> tuple[Array | None, Array | None]:
    return (
        None if ridge is None else as_float("ridge", ridge, NON_NEGATIVE),
        None if width is None else as_float("width", width, POSITIVE),
    )


def _shape(**arrays: Array | None) -> tuple[int, ...]:
    return broadcast_shape(**{name: array for name, array in arrays.items() if array is not None})


@jax.jit(static_argnums=0)
def _spread(shape: tuple[int, ...], surface: Surface, *arrays: Array | None) -> tuple:
    """The surface and the arrays in one dtype, and the arrays in one shape."""
    surface, arrays = cast((surface, arrays), common_dtype(surface, arrays))
    return surface, *jax.tree.map(lambda array: jnp.broadcast_to(array, shape), arrays)


@jax.jit
def _crossings(curve: Outlook, wanted: Array) -> SamplesNeeded:
    """Where curves over ascending samples, along their last axis, last fall through `wanted`."""
    wanted = wanted.astype(curve.test_error.dtype)
    shape = (*wanted.shape, CURVE_POINTS)

    def pick(values: Array, index: Array) -> Array:
        index = jnp.clip(index, 0, CURVE_POINTS - 1)[..., None]
        return jnp.take_along_axis(jnp.broadcast_to(values, shape), index, axis=-1)[..., 0]

    def crossing(errors: Array) -> tuple[Array, Array]:
        excess = jnp.log(errors / wanted[..., None])
        last = jnp.max(jnp.where(excess > 0, jnp.arange(CURVE_POINTS), -1), axis=-1)
        before, after = pick(excess, last), pick(excess, last + 1)
        share = before / jnp.where(before > after, before - after, 1)
        start, stop = pick(curve.samples, last), pick(curve.samples, last + 1)
        size = jnp.where(last == CURVE_POINTS - 1, jnp.inf, start * (stop / start) ** share)
        return size + 0 * after.clip(0, 1), last + 1  # An invalid traced argument gives NaN.

    samples, index = crossing(curve.test_error)
    low, high = crossing(curve.low)[0], crossing(curve.high)[0]
    return SamplesNeeded(pick(curve._concerns, index), wanted, samples, low, high)
