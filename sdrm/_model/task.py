"""Tasks: a spectrum, the target's power in each eigenspace, and label noise."""

from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Float, PRNGKeyArray

from sdrm._model import population
from sdrm._model.spectrum import (
    ListedSpectrum,
    PowerLawSpectrum,
    Spectrum,
    moments_at,
    per_eigenvalue,
)
from sdrm._model.sphere import Sphere
from sdrm._numerics.arguments import (
    FINITE,
    NON_NEGATIVE,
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
from sdrm._numerics.arithmetic import divide_or, matmul
from sdrm._numerics.modes import AbstractModes, ListedModes
from sdrm._numerics.samplers import Sampler, entry_sampler
from sdrm._numerics.sums import DirectSums

_FINITE_TRACE = Rule("above 1 for a finite trace, or else give a finite dim", lambda x: x > 1)
_FINITE_POWER = Rule("positive for a finite target, or else give a finite dim", lambda x: x > 0)
_MOST_SAMPLED = 2**30


class PowerLawTarget(eqx.Module):
    r"""Target power $p_k = \text{signal} \cdot k^{-(1 + 2 \alpha r)}$, with $r$ the source."""

    source: Array
    signal: Array


class Sums(NamedTuple):
    r"""The sums through which the theory reads a task, each a sum of positive terms.

    Attributes:
        dof1: $n = \sum m \eta / (\eta + \kappa)$, the number of modes learned.
        dof2: $n_2 = \sum m \eta^2 / (\eta + \kappa)^2$.
        partly_learned: $n - n_2 = \sum m \eta \kappa / (\eta + \kappa)^2$.
        unlearned: $D - n = \sum m \kappa / (\eta + \kappa)$.
        bias: $\sum p \kappa^2 / (\eta + \kappa)^2$.
        partly_learned_power: $\sum p \eta \kappa / (\eta + \kappa)^2$.
    """

    dof1: Array
    dof2: Array
    partly_learned: Array
    unlearned: Array
    bias: Array
    partly_learned_power: Array


class Task(eqx.Module):
    r"""What is to be learned: inputs with a given spectrum, a linear target, and label noise.

    Every constructor is traceable.

    Args:
        spectrum: The inputs' covariance spectrum. Its trace must be finite.
        target_power: $p = \eta \bar w^2$ for each eigenvalue, summed over its eigenspace and over
            outputs. Power on a zero eigenvalue is never learned. On a power law it may stop short
            of the last mode.
        noise: The label noise's variance. An array broadcasts with `samples` and `ridge`.
    """

    spectrum: Spectrum
    target_power: Float[Array, " modes"] | PowerLawTarget
    noise: Array

    def __init__(self, spectrum: Spectrum, target_power: Any, noise: Any = 0.0):
        if not isinstance(spectrum, Spectrum):
            raise ValueError(
                f"spectrum must be a Spectrum, got {type(spectrum).__name__}; "
                "for eigenvalues, use Task.from_spectrum"
            )
        if isinstance(spectrum, PowerLawSpectrum):
            if spectrum.size is None:
                require("capacity (the spectrum's exponent)", spectrum.exponent, _FINITE_TRACE)
            if not isinstance(target_power, PowerLawTarget):
                modes = max(
                    np.size(target_power) if not is_traced(target_power) else len(target_power), 1
                )
                if not is_traced(spectrum.size) and spectrum.size is not None:
                    modes = min(modes, int(np.ceil(spectrum.size)))
                target_power = per_eigenvalue("target_power", target_power, modes)
        else:
            target_power = per_eigenvalue("target_power", target_power, len(spectrum.eigenvalues))
        self.spectrum = spectrum
        self.target_power = target_power
        self.noise = as_float("noise", noise, NON_NEGATIVE)

    @staticmethod
    def from_spectrum(
        eigenvalues: Any, target_power: Any, multiplicities: Any = None, noise: Any = 0.0
    ) -> "Task":
        """A task from eigenvalues in any order, and the target's power in each eigenspace."""
        return Task(Spectrum.from_eigenvalues(eigenvalues, multiplicities), target_power, noise)

    @staticmethod
    def power_law(
        capacity: ArrayLike,
        source: ArrayLike,
        dim: ArrayLike | None = None,
        noise: Any = 0.0,
        *,
        scale: ArrayLike = 1.0,
        signal: ArrayLike = 1.0,
    ) -> "Task":
        r"""The task $\eta_k = k^{-\alpha}$, $p_k = k^{-(1 + 2 \alpha r)}$, with an exact tail.

        Args:
            capacity: $\alpha$. An infinite task needs it above 1.
            source: $r$. An infinite task needs it above 0.
            dim: The number of modes; `None` is infinite.
            noise: The label noise's variance.
            scale: Multiplies every eigenvalue.
            signal: Multiplies the target's power.
        """
        spectrum = Spectrum.power_law(
            as_scalar("capacity", capacity, NON_NEGATIVE), dim, scale=scale
        )
        target = PowerLawTarget(
            as_scalar("source", source, FINITE), as_scalar("signal", signal, NON_NEGATIVE)
        )
        task = Task(spectrum, target, noise)
        if task._infinite:
            require("source", target.source, _FINITE_POWER)
        return task

    @staticmethod
    def isotropic(spectrum: Spectrum, noise: Any = 0.0, *, signal: ArrayLike = 1.0) -> "Task":
        r"""The average over teachers with no preferred direction: $p \propto m \eta$.

        Args:
            spectrum: Any spectrum of finite trace.
            noise: The label noise's variance.
            signal: The target's total power. Pass `spectrum.trace` for weights of unit variance.
        """
        signal = as_scalar("signal", signal, NON_NEGATIVE)
        if not isinstance(spectrum, Spectrum):
            raise ValueError(f"spectrum must be a Spectrum, got {type(spectrum).__name__}")
        if isinstance(spectrum, PowerLawSpectrum):
            require("the spectrum's exponent", spectrum.exponent, POSITIVE)
            source = (1 - 1 / spectrum.exponent) / 2
            target = PowerLawTarget(source, signal * spectrum.scale / spectrum.trace)
            return Task(spectrum, target, noise)
        share = spectrum.multiplicities * spectrum.eigenvalues / spectrum.trace
        return Task(spectrum, signal * share, noise)

    @staticmethod
    def from_data(x: Any, y: Any) -> "Task":
        """A data set taken as the population: its second moments, with no centring.

        What the best linear fit leaves unexplained becomes the noise. Predictions hold for sample
        counts well below the number of rows; beyond that, use `forecast`.

        Args:
            x: Inputs, one row per example. The shorter side may be at most 20,000.
            y: Targets, a vector or one column per output.
        """
        return Task.from_spectrum(*population.of_data(x, y))

    @staticmethod
    def from_covariance(covariance: Any, teacher: Any, noise: Any = 0.0) -> "Task":
        r"""The task $y = \bar w^\top x + \epsilon$ for inputs with a full covariance matrix.

        Args:
            covariance: $\Sigma$, of shape (D, D).
            teacher: $\bar w$, of shape (D,) or (D, outputs).
            noise: The label noise's variance.
        """
        return Task.from_spectrum(*population.of_covariance(covariance, teacher), noise=noise)

    @staticmethod
    def from_feature_map(
        covariance: Any,
        teacher: Any,
        feature_map: Any,
        noise: Any = 0.0,
        *,
        feature_noise: Any = 0.0,
    ) -> "Task":
        r"""The task seen through fixed features $F^\top x + \xi$ (equations 186 and 263).

        The part of the target that the features cannot express is power on a zero eigenvalue.

        Args:
            covariance: $\Sigma$, of shape (D, D), or its diagonal.
            teacher: $\bar w$, of shape (D,) or (D, outputs).
            feature_map: $F$, of shape (D, N).
            noise: The label noise's variance.
            feature_noise: The covariance of $\xi$: one variance, a diagonal or an (N, N) matrix.
        """
        modes = population.of_feature_map(covariance, teacher, feature_map, feature_noise)
        return Task.from_spectrum(*modes, noise=noise)

    @staticmethod
    def on_sphere(
        kernel: Any, dim: int, target_power: Any, noise: Any = 0.0, *, degrees: int | None = None
    ) -> "Task":
        """Regression with a dot-product kernel, on inputs uniform on the unit sphere.

        The spectrum has one eigenvalue for each degree of harmonics, from 0, and a last one that
        holds the trace of all higher degrees. Eigenvalues below the dtype's round-off are zero.

        Args:
            kernel: A name, an object from `sdrm.kernels`, or any elementwise function of the inner
                product. Names take the median distance, √2, as their length scale.
            dim: The dimension of the space that holds the sphere, at least 2.
            target_power: The target's power in degrees 0, 1, 2, ...
            noise: The label noise's variance.
            degrees: The most degrees to resolve, by default 512. They stop sooner once one has
                1/eps modes. Predictions hold while `samples` is well below the modes resolved.
        """
        sphere = Sphere(kernel, dim, target_power)
        values, power, multiplicities = sphere.modes(degrees)
        return SphereTask(Spectrum.from_eigenvalues(values, multiplicities), power, noise, sphere)

    @property
    def total_power(self) -> Array:
        r"""$\sum p$, the excess error of predicting zero."""
        if isinstance(self.target_power, PowerLawTarget):
            return self._power_law_modes(self.target_power).total()
        return jnp.sum(self.target_power)

    def sums(self, kappa: Any) -> Sums:
        """The task's unnormalized sums at each renormalized ridge `kappa`."""
        kappa = as_float("kappa", kappa, NON_NEGATIVE)
        return _sums(*cast((self, kappa), common_dtype(self, kappa)))

    def df1(self, kappa: Any) -> Array:
        r"""$\operatorname{tr}[\Sigma (\Sigma + \kappa)^{-1}] / D$, as in the paper."""
        return self.spectrum.df1(kappa)

    def df2(self, kappa: Any) -> Array:
        r"""$\operatorname{tr}[\Sigma^2 (\Sigma + \kappa)^{-2}] / D$, as in the paper."""
        return self.spectrum.df2(kappa)

    def tf1(self, kappa: Any) -> Array:
        r"""The paper's $\mathrm{tf}_1 = \sum p / (\eta + \kappa)$."""
        return _teacher_sums(self, as_float("kappa", kappa, NON_NEGATIVE))[0]

    def tf2(self, kappa: Any) -> Array:
        r"""The paper's $\mathrm{tf}_2 = \sum p \eta / (\eta + \kappa)^2$."""
        return _teacher_sums(self, as_float("kappa", kappa, NON_NEGATIVE))[1]

    def learnability(self, kappa: Any) -> Float[Array, "... modes"]:
        r"""$\eta / (\eta + \kappa)$ for each of the spectrum's eigenvalues, along a last axis."""
        return self.spectrum.learnability(kappa)

    def sample(
        self,
        key: PRNGKeyArray,
        samples: int,
        *,
        dim: int | None = None,
        entries: str | Sampler = "gaussian",
    ) -> tuple[Float[Array, "samples dim"], Float[Array, " samples"]]:
        """Draw a data set `(x, y)`, in the covariance's eigenbasis. Traceable at static sizes.

        The teacher does not depend on `key`, so separate draws share it.

        Args:
            key: A JAX random key.
            samples: The number of rows.
            dim: For a power law, how many leading modes become columns; the target's power in the
                rest joins the noise. By default all, or for an infinite task 4,096 or four times
                `samples`, whichever is more: give it to make two sizes comparable.
            entries: `"gaussian"`, `"rademacher"`, `"uniform"`, `"laplace"`, or a function of
                `(key, shape, dtype)` with mean 0 and variance 1.
        """
        samples = as_count("samples", samples)
        if dim is None and self._infinite:
            dim = max(4096, 4 * samples)
        dim = self._sampled_dim(dim)
        if samples * dim > _MOST_SAMPLED:
            raise ValueError(
                f"{samples:,} samples of dimension {dim:,} exceed the limit of "
                f"{_MOST_SAMPLED:,} entries; lower samples or dim"
            )
        if self.noise.ndim:
            raise ValueError(f"noise must be one number to sample, got shape {self.noise.shape}")
        dtype = common_dtype(self)
        head = cast(self, dtype)._leading(dim)
        input_key, noise_key = jax.random.split(key)
        white = entry_sampler(entries)(input_key, (samples, dim), dtype)
        noise = jnp.sqrt(self.noise + head.hidden_power) * jax.random.normal(
            noise_key, (samples,), dtype
        )
        return white * jnp.sqrt(head.eigenvalues), matmul(white, jnp.sqrt(head.power)) + noise

    @property
    def _infinite(self) -> bool:
        return isinstance(self.spectrum, PowerLawSpectrum) and self.spectrum.size is None

    def _sampled_dim(self, dim: int | None) -> int:
        """How many modes a draw holds, given how many of a power law's were asked for."""
        spectrum = self.spectrum
        if isinstance(spectrum, ListedSpectrum):
            if dim is not None:
                raise ValueError("dim cuts a power law; listed eigenvalues are sampled whole")
            if spectrum.counts is None:
                return len(spectrum.values)
            whole = Rule("whole numbers to be sampled", lambda x: x % 1 == 0)
            require("multiplicities", spectrum.counts, whole)
            counts = spectrum.counts
            total = counts if is_traced(counts) else np.sum(counts.tolist())
            return as_count("the sum of the multiplicities", total)
        assert isinstance(spectrum, PowerLawSpectrum)
        if dim is None:
            return as_count("dim", spectrum.size)
        if spectrum.size is None or is_traced(spectrum.size):
            return as_count("dim", dim)
        return min(as_count("dim", dim), as_count("dim", spectrum.size))

    def _leading(self, dim: int) -> "LeadingModes":
        spectrum, target = self.spectrum, self.target_power
        if isinstance(spectrum, ListedSpectrum):
            assert not isinstance(target, PowerLawTarget)
            counts = spectrum.multiplicities
            index = jnp.repeat(jnp.arange(len(counts)), counts.astype(int), total_repeat_length=dim)
            hidden = jnp.sum(jnp.where(counts == 0, target, 0))
            power = divide_or(target, counts, 0.0)[index]
            return LeadingModes(spectrum.values[index], power, jnp.zeros_like(hidden), hidden)
        assert isinstance(spectrum, PowerLawSpectrum)
        values = spectrum._leading(dim)
        if isinstance(target, PowerLawTarget):
            modes = self._power_law_modes(target)
            power = modes.weight * jnp.arange(1, dim + 1, dtype=values.dtype) ** -modes.decay
        else:
            power = jnp.pad(target[:dim], (0, max(dim - len(target), 0)))
        rest = (spectrum.trace - jnp.sum(values), self.total_power - jnp.sum(power))
        cut = spectrum.dim > dim
        return LeadingModes(values, power, *(jnp.where(cut & (x > 0), x, 0) for x in rest))

    def _power_law_modes(self, target: PowerLawTarget) -> Any:
        spectrum = self.spectrum
        assert isinstance(spectrum, PowerLawSpectrum)
        return spectrum._modes(1 + 2 * spectrum.exponent * target.source, target.signal)

    def _power(self) -> tuple[AbstractModes, Array]:
        """The positive eigenvalues weighted by target power, and the power on zero eigenvalues."""
        spectrum, target = self.spectrum, self.target_power
        if isinstance(target, PowerLawTarget):
            return self._power_law_modes(target), jnp.zeros_like(target.signal)
        if isinstance(spectrum, PowerLawSpectrum):
            return ListedModes(spectrum._leading(len(target)), target), jnp.zeros_like(target[0])
        assert isinstance(spectrum, ListedSpectrum)
        return spectrum._modes(target), jnp.sum(jnp.where(spectrum.values > 0, 0, target))

    def _direct(self) -> DirectSums:
        return self.spectrum._direct(self._power()[0])

    def _screened(self) -> tuple["Task", Array]:
        """A valid task to compute with, and this one's fault, which broadcasts with the noise."""
        spectrum, fault = self.spectrum._screened()
        target = self.target_power
        if self._infinite:
            assert isinstance(spectrum, PowerLawSpectrum)
            exponent, trace_fault = screen(spectrum.exponent, _FINITE_TRACE, 2.0)
            spectrum, fault = PowerLawSpectrum(exponent, spectrum.scale, None), fault + trace_fault
        if isinstance(target, PowerLawTarget):
            source, source_fault = screen(target.source, POSITIVE if self._infinite else FINITE)
            signal, signal_fault = screen(target.signal, NON_NEGATIVE)
            target, fault = PowerLawTarget(source, signal), fault + source_fault + signal_fault
        else:
            target, power_faults = screen(target, NON_NEGATIVE)
            fault = fault + jnp.sum(power_faults)
        noise, noise_fault = screen(self.noise, NON_NEGATIVE)
        fields = (spectrum, target, noise)
        task = eqx.tree_at(lambda t: (t.spectrum, t.target_power, t.noise), self, fields)
        return task, fault + noise_fault

    def __repr__(self) -> str:
        if is_traced(self) or "(\n" in repr(self.spectrum):
            return eqx.tree_pformat(self)
        target = self.target_power
        power = f"total_power={self.total_power:.6g}"
        if isinstance(target, PowerLawTarget):
            power = f"source={target.source:.6g}, signal={target.signal:.6g}"
        noise = np.array2string(np.asarray(self.noise), precision=6, threshold=6)
        return f"Task({self.spectrum!r}, {power}, noise={noise})"


class SphereTask(Task):
    """A task that remembers its kernel, so that the simulator can use the real one."""

    sphere: Sphere

    def __init__(self, spectrum: Spectrum, target_power: Any, noise: Any, sphere: Sphere):
        super().__init__(spectrum, target_power, noise)
        self.sphere = sphere


class LeadingModes(NamedTuple):
    """A task's modes one by one, and the trace and target power of those left out."""

    eigenvalues: Float[Array, " dim"]
    power: Float[Array, " dim"]
    hidden_trace: Array
    hidden_power: Array


@jax.jit
def _sums(task: Task, kappa: Array) -> Sums:
    counts = task.spectrum._moments(kappa)
    task, fault = eqx.tree_at(lambda t: t.noise, task, jnp.zeros((), kappa.dtype))._screened()
    fault = fault + screen(kappa, NON_NEGATIVE)[1]
    modes, unlearnable = task._power()
    power, lift = moments_at(modes, kappa, task.spectrum)
    lift = jnp.where(task._infinite, kappa > 0, lift)
    sums = (
        counts.a,
        counts.aa,
        counts.ab,
        counts.b,
        power.bb * lift**2 + unlearnable,
        power.ab * lift,
    )
    return Sums(*(value + fault for value in sums))


@jax.jit
def _teacher_sums(task: Task, kappa: Array) -> tuple[Array, Array]:
    task, kappa = cast((task, kappa), common_dtype(task, kappa))
    modes, unlearnable = task._power()
    power, _ = moments_at(modes, kappa, task.spectrum)
    unit = kappa + task.spectrum._range()[0]
    lost = jnp.where(unlearnable > 0, divide_or(unlearnable, kappa, jnp.inf), 0)
    fault = screen(kappa, NON_NEGATIVE)[1]
    return divide_or(power.b, unit, jnp.nan) + lost + fault, divide_or(
        power.ab, unit, jnp.nan
    ) + fault
