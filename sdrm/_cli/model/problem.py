"""From the options of `curve`, `sweep` and `regime` to the arguments of `sdrm.sweep`."""

import shlex
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import xarray as xr
from jax.scipy.special import erf

from sdrm import kernels
from sdrm._cli.examples import Examples, read_examples
from sdrm._cli.model.options import ACTIVATIONS, SPHERE_POWER, ModelOptions
from sdrm._cli.model.training import with_training_defaults
from sdrm._cli.options import parse_range
from sdrm._model.layers import AbstractLayer, GaussianLayer, NonlinearLayer, OrthogonalLayer
from sdrm._model.spectrum import Spectrum
from sdrm._model.task import Task
from sdrm._sweep.setup import Setup
from sdrm._sweep.sweep import sweep
from sdrm._sweep.training import TRAINING, is_training

if TYPE_CHECKING:
    from sdrm._files.spectrum import SpectrumFile

DIGITS_RIDGE = 0.01
DEFAULT_SAMPLES = "10:1e4:10"
DEFAULT_SIMULATED_SAMPLES = "16:512:6"
MOST_DEFAULT_ROWS = 2048

_SIZES = ("samples", "dim", "width", "members", "bags", "steps", "batch_size")
_LAYER_SETTINGS = {
    "gaussian": ("width", "variance", "noise", "exponent", "spectrum"),
    "orthogonal": ("width",),
    **dict.fromkeys(ACTIVATIONS, ("width", "gain")),
}
_AXIS_NAMES = {"noise": "feature_noise", "exponent": "weight_exponent"}
_CORRELATION_SETTINGS = {
    "exponential": ("length", "size"),
    "power-law": ("exponent", "size"),
    "file": ("spectrum",),
}
_KERNELS = {
    "rbf": (kernels.RBF, ("lengthscale",)),
    "laplace": (kernels.Laplace, ("lengthscale",)),
    "polynomial": (kernels.Polynomial, ("degree", "offset", "lengthscale")),
    "nngp": (kernels.NNGP, ("depth",)),
    "ntk": (kernels.NTK, ("depth",)),
}
_SOURCES = {
    "a kernel on the sphere": ("kernel", "dim", "target_power", "noise"),
    "a data set": ("data", "target", "drop", "classes", "centre"),
    "a spectrum": ("data", "spectrum", "noise"),
    "a power law": ("capacity", "source", "dim", "noise"),
}


class Problem(NamedTuple):
    """A model, the values of its numbers, and lines that describe it to the user."""

    task: Task
    features: list[AbstractLayer]
    correlation: Spectrum | None
    values: dict[str, np.ndarray]
    summary: list[str]
    data: Examples | None

    def sweep(self, **options: object) -> xr.Dataset:
        """`sdrm.sweep` on this problem; an option may also replace one of the values."""
        model = {"features": self.features, "sample_correlation": self.correlation}
        return sweep(self.task, **{**model, **self.values, **options})


def problem_of(options: ModelOptions) -> Problem:
    """The problem that the options describe. Typing mistakes are refused before a file is read."""
    names = ("capacity", "source", "dim", "noise", "members", "bags", "samples", "sklearn_alpha")
    texts = {name: getattr(options, name) for name in (*names, "ridge", *TRAINING)}
    if options.ridge is not None and options.sklearn_alpha is not None:
        raise ValueError("choose one of --ridge and --sklearn-alpha")
    if (options.ridge or "").lower() in ("optimal", "best"):
        if options.steps or options.time:
            raise ValueError("training has no optimal --ridge; give a weight decay, or none")
        del texts["ridge"]
    values = {name: _axis(_flag(name), name, t) for name, t in texts.items() if t is not None}
    features, layer_values = _layers(options)
    correlation = None if options.correlation is None else _correlation(options.correlation)

    task, about, data = _task(options, values)
    if "samples" not in values:
        sizes = _default_samples(data, options.simulate)
        values["samples"] = np.array(sizes[-1]) if is_training(values) else sizes
    values = with_training_defaults(Setup(task, tuple(features), None), layer_values, values)
    unset = options.ridge is None and not values.keys() & {"ridge", "sklearn_alpha"}
    if data and not options.data and unset:
        values["ridge"] = np.array(DIGITS_RIDGE)
    summary = [about]
    if features:
        summary.append(f"Layers: {'; '.join(options.layer or ['gaussian'])}.")
    if correlation is not None:
        summary.append(f"Correlation between samples: {options.correlation}.")
    return Problem(task, features, correlation, layer_values | values, summary, data)


def _flag(name: str) -> str:
    return "a file" if name == "data" else f"--{name.replace('_', '-')}"


def _axis(flag: str, name: str, text: str) -> np.ndarray:
    return parse_range(flag, text, whole=name in _SIZES).squeeze()


def _default_samples(data: Examples | None, simulated: bool) -> np.ndarray:
    if data is None:
        text = DEFAULT_SIMULATED_SAMPLES if simulated else DEFAULT_SAMPLES
        return parse_range("--samples", text, whole=True)
    # The data stand for the population, which holds while a fit sees a small part of them.
    largest = np.clip(len(data.x) / 3, 1, MOST_DEFAULT_ROWS)
    return 2.0 ** np.arange(int(np.log2(largest)) + 1)[-6:]


def _task(
    options: ModelOptions, values: dict[str, np.ndarray]
) -> tuple[Task, str, Examples | None]:
    if options.capacity or options.source:
        _require_only(options, "a power law")
        if not (options.capacity and options.source):
            raise ValueError("a power law needs both --capacity and --source")
        if "dim" in values and np.isinf(values["dim"]).all():
            del values["dim"]
        first = {n: values[n].flat[0] for n in ("capacity", "source", "dim") if n in values}
        extent = "" if "dim" in values else " in infinite dimension"
        return Task.power_law(**first), f"Power-law task{extent}.", None

    if options.kernel and not options.data:
        return _sphere_task(options, options.kernel, values.pop("dim", None))
    if options.spectrum and options.data:
        raise ValueError("give a data set or --spectrum, not both")
    target, drop = options.target or (), options.drop or ()
    if path := options.spectrum or options.data:
        from sdrm._files.examples import columns_of
        from sdrm._files.formats import read_table
        from sdrm._files.spectrum import holds_spectrum, spectrum_of

        table = read_table(path, [*target, *drop])
        if options.spectrum or (not target and holds_spectrum(table)):
            return _spectrum_task(options, path, spectrum_of(table))
        data = Examples.of(columns_of(table, target, drop), options.classes)
    else:
        data = read_examples(None, target, drop)
    _require_only(options, "a data set")
    if options.centre:
        data = data._replace(x=data.x - data.x.mean(axis=0), y=data.y - data.y.mean(axis=0))
    return Task.from_data(data.x, data.y), data.describe(), data


def _sphere_task(
    options: ModelOptions, spec: str, dim: np.ndarray | None
) -> tuple[Task, str, None]:
    _require_only(options, "a kernel on the sphere")
    if dim is None or dim.ndim:
        raise ValueError("--kernel needs one --dim, the dimension that holds the sphere")
    kind, settings = parse_spec("--kernel", spec, {k: names for k, (_, names) in _KERNELS.items()})
    kernel = _KERNELS[kind][0](**_scalars("--kernel", settings)) if settings else kind
    listed = options.target_power or SPHERE_POWER
    power = np.concatenate([parse_range("--target-power", text) for text in listed.split(",")])
    task = Task.on_sphere(kernel, dim.item(), power)
    return task, f"Kernel {spec} on the sphere in {dim:g} dimensions, target power {listed}.", None


def _spectrum_task(
    options: ModelOptions, path: Path, file: "SpectrumFile"
) -> tuple[Task, str, None]:
    _require_only(options, "a spectrum")
    spectrum = Spectrum.from_eigenvalues(file.eigenvalues, file.multiplicities)
    about = f"{path.name}: a spectrum of dimension {float(spectrum.dim):,.0f}"
    if file.target_power is None:
        return Task.isotropic(spectrum), f"{about}, with an isotropic target of power 1.", None
    power = f"target power {file.target_power.sum():.4g}"
    return Task(spectrum, file.target_power), f"{about}, with {power}.", None


def _require_only(options: ModelOptions, source: str) -> None:
    for name in dict.fromkeys(name for names in _SOURCES.values() for name in names):
        if getattr(options, name) and name not in _SOURCES[source]:
            owners = " or ".join(other for other, names in _SOURCES.items() if name in names)
            raise ValueError(f"{_flag(name)} describes {owners}, but the task is {source}")


def _layers(options: ModelOptions) -> tuple[list[AbstractLayer], dict[str, np.ndarray]]:
    specs = options.layer or ["gaussian"] * (options.width is not None)
    parsed = [parse_spec("--layer", spec, _LAYER_SETTINGS) for spec in specs]
    values = {} if options.width is None else {"width": _axis("--width", "width", options.width)}
    if bool(values) == all("width" in settings for _, settings in parsed):
        raise ValueError(
            "--width has no effect, since every layer states its own"
            if values
            else 'every layer needs a width: give --width, or --layer "gaussian width=256"'
        )
    layers = []
    for position, (kind, settings) in enumerate(parsed, 1):
        layers.append(_layer(kind, settings))
        suffix = f"_{position}" if len(parsed) > 1 else ""
        for name, text in settings.items():
            if name != "spectrum":
                values[_AXIS_NAMES.get(name, name) + suffix] = _axis(f"--layer {name}", name, text)
    return layers, values


def _layer(kind: str, settings: Mapping[str, str]) -> AbstractLayer:
    """A layer of the right kind, whose numbers the sweep replaces."""
    if kind == "orthogonal":
        return OrthogonalLayer(1)
    if kind != "gaussian":
        return NonlinearLayer(1, getattr(jax.nn, kind, None) or getattr(jnp, kind, erf))
    if "exponent" in settings and "spectrum" in settings:
        raise ValueError("--layer gaussian takes exponent or spectrum, not both")
    if "spectrum" in settings:
        return GaussianLayer(1, spectrum=_spectrum_in(settings["spectrum"]))
    return GaussianLayer(1, spectrum=Spectrum.power_law(1.0) if "exponent" in settings else None)


def _correlation(spec: str) -> Spectrum:
    kind, settings = parse_spec("--correlation", spec, _CORRELATION_SETTINGS)
    needed = _CORRELATION_SETTINGS[kind][0]
    if needed not in settings:
        raise ValueError(f'--correlation needs a value, as in "{kind} {needed}=..."')
    if kind == "file":
        return _spectrum_in(settings["spectrum"])
    build = getattr(Spectrum, f"{kind.replace('-', '_')}_correlation")
    return build(**_scalars("--correlation", settings))


def _spectrum_in(path: str) -> Spectrum:
    from sdrm._files.spectrum import read_spectrum

    file = read_spectrum(Path(path))
    return Spectrum.from_eigenvalues(file.eigenvalues, file.multiplicities)


def _scalars(flag: str, settings: Mapping[str, str]) -> dict[str, float]:
    numbers = {name: parse_range(f"{flag} {name}", text) for name, text in settings.items()}
    if several := [name for name, values in numbers.items() if len(values) > 1]:
        raise ValueError(f"{flag} {several[0]} must be one number, got {settings[several[0]]}")
    return {name: values.item() for name, values in numbers.items()}


def parse_spec(
    flag: str, spec: str, kinds: Mapping[str, Collection[str]]
) -> tuple[str, dict[str, str]]:
    """The kind and the settings in a SPEC such as "gaussian width=64 noise=0.1"."""
    try:
        kind, *words = shlex.split(spec.replace("\\", "\\\\")) or [""]
    except ValueError:
        raise ValueError(f"{flag} has an unclosed quote: {spec}") from None
    kind = kind.lower()
    if kind not in kinds:
        raise ValueError(f"{flag} must begin with one of {', '.join(kinds)}, got {spec!r}")
    settings = {}
    for word in words:
        name, _, value = word.partition("=")
        if name not in kinds[kind] or not value or name in settings:
            takes = ", ".join(f"{setting}=..." for setting in kinds[kind])
            raise ValueError(f"{flag} {kind} takes {takes}, each at most once, got {word!r}")
        settings[name] = value
    return kind, settings
