"""κ and the modes that it leaves learned, from the number that real fits were measured to learn."""

from typing import NamedTuple

from jaxtyping import Array, Float

from sdrm._backend import namespace as xp
from sdrm._backend.arithmetic import divide_or
from sdrm._backend.chunks import in_chunks
from sdrm._model.leading_modes import leading_modes
from sdrm._model.spectrum import ListedSpectrum
from sdrm._model.task import Task

_TERMS_AT_ONCE = 2**22


class Modes(NamedTuple):
    """A task's eigenvalues, with the trace of those too small to be learned."""

    values: Float[Array, " modes"]
    counts: Float[Array, " modes"]
    hidden_trace: Float[Array, ""]

    @staticmethod
    def of(task: Task, dim: int) -> "Modes":
        if isinstance(spectrum := task.spectrum, ListedSpectrum):
            values, counts = spectrum.eigenvalues, spectrum.multiplicities
            return Modes(values, xp.where(values > 0, counts, 0), xp.zeros((), values.dtype))
        head = leading_modes(spectrum, task.target_power, dim)
        return Modes(head.eigenvalues, xp.ones_like(head.eigenvalues), head.hidden_trace)

    def dof2(self, kappa: Array) -> Array:
        return self._sums(kappa)[1]

    def kappa(self, dof1: Array, eps: float) -> Array:
        """The κ at which Σ η/(η + κ) is `dof1`: zero within round-off `eps` of the rank."""
        fixed = xp.stop_gradient(self)
        least = xp.log(xp.min(xp.where(fixed.values > 0, fixed.values, xp.inf)))
        trace = xp.log(xp.sum(fixed.counts * fixed.values) + fixed.hidden_trace)
        reach, tiny = -xp.log(xp.asarray(eps, dof1.dtype)), xp.finfo(dof1.dtype).tiny
        logs = xp.linspace(trace + reach, xp.maximum(least - reach, xp.log(tiny)), 128)
        full = (self.hidden_trace == 0) & (dof1 >= xp.sum(self.counts) * (1 - 8 * eps))
        wanted = xp.log(xp.maximum(dof1, tiny))
        learned = xp.log(fixed._sums(xp.exp(logs))[0])
        # This is `interp` without its binary search, which would be a loop on an accelerator.
        shares = (wanted[..., None] - learned[:-1]) / xp.maximum(xp.diff(learned), eps)
        log = xp.stop_gradient(logs[0] + xp.sum(xp.clip(shares, 0, 1) * xp.diff(logs), -1))
        # The sum is smooth on the scale of that grid, so three of Newton's steps reach round-off.
        for _ in range(3):
            count, _, slope = self._sums(xp.exp(log))
            log = log + xp.clip(divide_or(count * (xp.log(count) - wanted), slope, 0.0), -1, 1)
        return xp.where(full, 0, xp.exp(log))

    def _sums(self, kappa: Array) -> tuple[Array, ...]:
        """Σ η/(η + κ), the sum of its squares, and its slope in −log κ."""

        def at(kappa: Array) -> Array:
            shifted = self.values + kappa[:, None]
            learned, left = (divide_or(x, shifted, 0.0) for x in (self.values, kappa[:, None]))
            weighted, hidden = self.counts * learned, divide_or(self.hidden_trace, kappa, 0.0)
            total, squares, slope = (xp.sum(weighted * x, 1) for x in (1, learned, left))
            return xp.stack([total + hidden, squares, slope + hidden], -1)

        sums = in_chunks(at, kappa.ravel(), _TERMS_AT_ONCE // len(self.values))
        return tuple(values.reshape(kappa.shape) for values in sums.T)
