"""Tasks: a spectrum, the target's power in each eigenspace, and label noise."""

from collections.abc import Callable
from typing import Literal

import equinox as eqx
import jax
import numpy as np
from jaxtyping import Array, ArrayLike, Float, PRNGKeyArray

from sdrm._backend.arguments import (
    PublicModule,
    as_count,
    as_float,
    as_scalar,
    cast,
    common_dtype,
    replaced,
)
from sdrm._backend.arithmetic import safe_sqrt
from sdrm._backend.operations import matmul
from sdrm._backend.rules import (
    FINITE,
    NON_NEGATIVE,
    POSITIVE,
    Numbers,
    Rule,
    is_traced,
    require,
    screen,
)
from sdrm._model import population
from sdrm._model.coordinates import Coordinates, eigenbasis
from sdrm._model.leading_modes import drawn_dim, leading_modes
from sdrm._model.spectrum import PowerLawSpectrum, Spectrum, per_eigenvalue
from sdrm._model.sphere import Sphere
from sdrm._model.target import (
    FINITE_TRACE,
    PowerLawTarget,
    Sums,
    Target,
    all_sums,
    isotropic_target,
    screened,
    total_power,
    weighted_modes,
)
from sdrm._numerics.modes import AbstractModes
from sdrm._numerics.samplers import Sampler, entry_sampler, gaussian
from sdrm._ridge.kernels import AbstractKernel

_FINITE_POWER = Rule("positive for a finite target, or else give a finite dim", lambda x: x > 0)
_MOST_SAMPLED = 2**30
_SAMPLED_MODES = 8192

Labels = Literal["auto", "sign", "clusters"]


class Task(PublicModule):
    r"""What is to be learned: inputs with a given spectrum, a linear target, and label noise.

    Every constructor is traceable. A task made from matrices or data remembers their coordinates,
    for `predict_weights`.

    Args:
        spectrum: The inputs' covariance spectrum. Its trace must be finite.
        target_power: $p = \eta \bar w^2$ for each eigenvalue, summed over its eigenspace and over
            outputs. Power on a zero eigenvalue is never learned. On a power law it may stop short
            of the last mode.
        noise: The label noise's variance. An array broadcasts with `samples` and `ridge`.
    """

    spectrum: Spectrum
    target_power: Target
    noise: Array

    def __init__(
        self, spectrum: Spectrum, target_power: Numbers | PowerLawTarget, noise: Numbers = 0.0
    ):
        if not isinstance(spectrum, Spectrum):
            raise ValueError(
                f"spectrum must be a Spectrum, got {type(spectrum).__name__}; "
                "for eigenvalues, use Task.from_spectrum"
            )
        if not isinstance(spectrum, PowerLawSpectrum):
            assert not isinstance(target_power, PowerLawTarget)
            target_power = per_eigenvalue("target_power", target_power, len(spectrum.eigenvalues))
        elif not isinstance(target_power, PowerLawTarget):
            modes = max(as_float("target_power", target_power).size, 1)
            if spectrum.size is not None and not is_traced(spectrum.size):
                modes = min(modes, int(np.ceil(np.asarray(spectrum.size))))
            target_power = per_eigenvalue("target_power", target_power, modes)
        if isinstance(spectrum, PowerLawSpectrum) and spectrum._infinite:
            require("capacity (the spectrum's exponent)", spectrum.exponent, FINITE_TRACE)
        self.spectrum = spectrum
        self.target_power = target_power
        self.noise = as_float("noise", noise, NON_NEGATIVE)

    @staticmethod
    def from_spectrum(
        eigenvalues: Numbers,
        target_power: Numbers,
        multiplicities: Numbers | None = None,
        noise: Numbers = 0.0,
    ) -> "Task":
        """A task from eigenvalues in any order, and the target's power in each eigenspace."""
        return Task(Spectrum.from_eigenvalues(eigenvalues, multiplicities), target_power, noise)

    @staticmethod
    def power_law(
        capacity: ArrayLike,
        source: ArrayLike,
        dim: ArrayLike | None = None,
        noise: Numbers = 0.0,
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
        if spectrum._infinite:
            require("source", target.source, _FINITE_POWER)
        return task

    @staticmethod
    def isotropic(spectrum: Spectrum, noise: Numbers = 0.0, *, signal: ArrayLike = 1.0) -> "Task":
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
        return Task(spectrum, isotropic_target(spectrum, signal), noise)

    @staticmethod
    def from_data(x: Numbers, y: Numbers) -> "Task":
        """A data set taken as the population: its second moments, with no centring.

        What the best linear fit leaves unexplained becomes the noise. Predictions hold for sample
        counts well below the number of rows; beyond that, use `forecast`.

        Args:
            x: Inputs, one row per example. The shorter side may be at most 20,000.
            y: Targets, a vector or one column per output. Two values are also remembered as
                classes, for `predict_classification`.
        """
        return _located(*population.of_data(x, y))

    @staticmethod
    def from_covariance(covariance: Numbers, teacher: Numbers, noise: Numbers = 0.0) -> "Task":
        r"""The task $y = \bar w^\top x + \epsilon$ for inputs with a full covariance matrix.

        Args:
            covariance: $\Sigma$, of shape (D, D).
            teacher: $\bar w$, of shape (D,) or (D, outputs).
            noise: The label noise's variance.
        """
        return _located(population.of_covariance(covariance, teacher), noise)

    @staticmethod
    def from_feature_map(
        covariance: Numbers,
        teacher: Numbers,
        feature_map: Numbers,
        noise: Numbers = 0.0,
        *,
        feature_noise: Numbers = 0.0,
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
        return _located(modes, noise)

    @staticmethod
    def on_sphere(
        kernel: str | AbstractKernel | Callable[[Array], Array],
        dim: int,
        target_power: Numbers,
        noise: Numbers = 0.0,
        *,
        degrees: int | None = None,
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
        return total_power(self.spectrum, self.target_power)

    def sums(self, kappa: Numbers) -> Sums:
        """The task's unnormalized sums at each renormalized ridge `kappa`."""
        return self._all_sums(kappa)[0]

    def df1(self, kappa: Numbers) -> Array:
        r"""$\operatorname{tr}[\Sigma (\Sigma + \kappa)^{-1}] / D$, as in the paper."""
        return self.spectrum.df1(kappa)

    def df2(self, kappa: Numbers) -> Array:
        r"""$\operatorname{tr}[\Sigma^2 (\Sigma + \kappa)^{-2}] / D$, as in the paper."""
        return self.spectrum.df2(kappa)

    def tf1(self, kappa: Numbers) -> Array:
        r"""The paper's $\mathrm{tf}_1 = \sum p / (\eta + \kappa)$."""
        return self._all_sums(kappa)[1]

    def tf2(self, kappa: Numbers) -> Array:
        r"""The paper's $\mathrm{tf}_2 = \sum p \eta / (\eta + \kappa)^2$."""
        return self._all_sums(kappa)[2]

    def learnability(self, kappa: Numbers) -> Float[Array, "... modes"]:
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
            dim: For a power law, how many leading modes become columns: by default all, or 8,192
                of an infinite one. The rest's trace is spread evenly over the columns, and its
                power joins the noise, which is faithful while `dim` is well above `samples`.
            entries: `"gaussian"`, `"rademacher"`, `"uniform"`, `"laplace"`, or a function of
                `(key, shape, dtype)` with mean 0 and variance 1.
        """
        samples = as_count("samples", samples)
        dim = drawn_dim(
            self.spectrum, _SAMPLED_MODES if dim is None and self.spectrum._infinite else dim
        )
        if samples * dim > _MOST_SAMPLED:
            raise ValueError(
                f"{samples:,} samples of dimension {dim:,} exceed the limit of "
                f"{_MOST_SAMPLED:,} entries; lower samples or dim"
            )
        if self.noise.ndim:
            raise ValueError(f"noise must be one number to sample, got shape {self.noise.shape}")
        dtype = common_dtype(self)
        head = leading_modes(cast(self.spectrum, dtype), cast(self.target_power, dtype), dim)
        input_key, noise_key = jax.random.split(key)
        white = entry_sampler(entries)(input_key, (samples, dim), dtype)
        noise = safe_sqrt(self.noise + head.hidden_power) * gaussian(noise_key, (samples,), dtype)
        x = white * safe_sqrt(head.eigenvalues + head.hidden_trace / dim)
        return x, matmul(white, safe_sqrt(head.power)) + noise

    def _all_sums(self, kappa: Numbers) -> tuple[Sums, Array, Array]:
        return all_sums(self.spectrum, self.target_power, as_float("kappa", kappa, NON_NEGATIVE))

    def _coordinates(self) -> Coordinates:
        return eigenbasis(self.spectrum, self.target_power)

    def _bare(self) -> "Task":
        """The task without its coordinates, which would only weigh down a solve."""
        return self

    def _power(self) -> tuple[AbstractModes, Array]:
        return weighted_modes(self.spectrum, self.target_power)

    def _screened(self) -> tuple["Task", Array]:
        """A valid task to compute with, and this one's fault, which broadcasts with the noise."""
        spectrum, target, fault = screened(self.spectrum, self.target_power)
        noise, noise_fault = screen(self.noise, NON_NEGATIVE)
        return replaced(
            self, spectrum=spectrum, target_power=target, noise=noise
        ), fault + noise_fault

    def __repr__(self) -> str:
        if is_traced(self) or "(\n" in repr(self.spectrum):
            return eqx.tree_pformat(self)
        target = self.target_power
        power = f"total_power={self.total_power:.6g}"
        if isinstance(target, PowerLawTarget):
            power = f"source={target.source:.6g}, signal={target.signal:.6g}"
        noise = np.array2string(np.asarray(self.noise), precision=6, threshold=6)
        return f"Task({self.spectrum!r}, {power}, noise={noise})"


class LocatedTask(Task):
    """A task that remembers the coordinates that it was given in."""

    coordinates: Coordinates
    classes: population.Classes | None

    def __init__(
        self,
        spectrum: Spectrum,
        target_power: Numbers,
        noise: Numbers,
        coordinates: Coordinates,
        classes: population.Classes | None,
    ):
        super().__init__(spectrum, target_power, noise)
        self.coordinates, self.classes = coordinates, classes

    def _coordinates(self) -> Coordinates:
        return self.coordinates

    def _bare(self) -> Task:
        bare = object.__new__(Task)
        vars(bare).update(spectrum=self.spectrum, target_power=self.target_power, noise=self.noise)
        return bare


def _located(
    modes: population.Population, noise: Numbers, classes: population.Classes | None = None
) -> Task:
    spectrum = Spectrum.from_eigenvalues(modes.eigenvalues, modes.multiplicities)
    return LocatedTask(spectrum, modes.power, noise, modes.coordinates, classes)


def labelled(task: Task, labels: Labels) -> tuple[Task, population.Clusters | None]:
    """The task that a classifier learns, and its clusters unless the labels are signs."""
    if labels not in ("auto", "sign", "clusters"):
        raise ValueError(f'labels must be "auto", "sign" or "clusters", got {labels!r:.60}')
    clusters = population.Clusters(as_float("share", 0.5), None, as_float("one", 1))
    if isinstance(task, LocatedTask) and task.classes is not None:
        own, power, noise = task.classes
        clusters = own if labels == "auto" else own._replace(chosen=clusters.chosen)
        task = replaced(task._bare(), target_power=power, noise=noise)
    elif labels == "auto":
        return task, None
    return task, None if labels == "sign" else clusters


class SphereTask(Task):
    """A task that remembers its kernel, so that the simulator can use the real one."""

    sphere: Sphere

    def __init__(self, spectrum: Spectrum, target_power: Numbers, noise: Numbers, sphere: Sphere):
        super().__init__(spectrum, target_power, noise)
        self.sphere = sphere
