"""Multiple descent: each eigenspace as an isotropic problem of its own."""

from jaxtyping import Array, Float

from sdrm._backend import namespace as xp
from sdrm._backend.arguments import as_float, broadcast_shape
from sdrm._backend.arithmetic import divide_or
from sdrm._backend.dispatch import dispatched
from sdrm._backend.rules import NON_NEGATIVE, POSITIVE, Numbers
from sdrm._model.spectrum import ListedSpectrum
from sdrm._model.task import Task
from sdrm._results import AbstractResult


class Plateaus(AbstractResult):
    """One entry per eigenspace along the last axis, from the largest eigenvalue down.

    Attributes:
        eigenvalue: The eigenspace's eigenvalue.
        multiplicity: Its dimension.
        samples: The sample count at which the effective ridge is given.
        effective_ridge: The ridge plus the trace of all later eigenspaces, over `samples`.
        effective_noise: The label noise plus the target's power in all later eigenspaces. It is
            the test error on the plateau that follows this eigenspace's descent.
    """

    eigenvalue: Float[Array, " modes"]
    multiplicity: Float[Array, " modes"]
    samples: Float[Array, "... modes"]
    effective_ridge: Float[Array, "... modes"]
    effective_noise: Float[Array, "... modes"]


def plateaus(task: Task, samples: Numbers | None = None, ridge: Numbers = 0.0) -> Plateaus:
    """The ridge and noise that each eigenspace sees from the smaller ones (145-149). Traceable.

    Where eigenvalues are far apart, the learning curve near each is that of isotropic regression
    with this ridge and noise.

    Args:
        task: One with listed eigenvalues, such as `Task.on_sphere` gives.
        samples: By default, for each eigenspace, the number of modes up to and including it.
        ridge: The explicit ridge.
    """
    if not isinstance(task, Task) or not isinstance(task.spectrum, ListedSpectrum):
        raise ValueError("plateaus needs a Task with listed eigenvalues; a power law has none")
    samples = None if samples is None else as_float("samples", samples, POSITIVE)
    return _plateaus(task, samples, as_float("ridge", ridge, NON_NEGATIVE))


@dispatched()
def _plateaus(task: Task, samples: Array | None, ridge: Array) -> Plateaus:
    order = xp.argsort(-task.spectrum.eigenvalues, stable=True)
    values, counts = task.spectrum.eigenvalues[order], task.spectrum.multiplicities[order]
    ridge, noise = ridge[..., None], task.noise[..., None]
    sizes = xp.cumsum(counts) if samples is None else samples[..., None]
    broadcast_shape(samples=sizes, ridge=ridge, noise=noise)

    def later(terms: Array) -> Array:
        return xp.pad(xp.cumsum(terms[:0:-1])[::-1], (0, 1))

    effective_ridge = ridge + divide_or(later(counts * values), sizes, xp.inf)
    return Plateaus(
        values, counts, sizes, effective_ridge, noise + later(xp.asarray(task.target_power)[order])
    )
