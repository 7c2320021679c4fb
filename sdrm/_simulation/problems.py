"""One trial's random problem: training sets for each draw of data and features, and their test."""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, PRNGKeyArray

from sdrm._model.layers import DrawnLayer, GaussianLayer, NonlinearLayer
from sdrm._model.leading_modes import leading_modes
from sdrm._model.model import Model, stages_of
from sdrm._model.task import SphereTask
from sdrm._numerics.arithmetic import matmul
from sdrm._numerics.ridge_path import RidgePath
from sdrm._numerics.samplers import Sampler, gaussian

_POLES = 32


class Sizes(NamedTuple):
    """What fixes the shapes of one simulation."""

    samples: int
    widths: tuple[int, ...]
    dim: int
    cut: bool  # whether a power law has modes beyond `dim`
    test_samples: int


class Fit(NamedTuple):
    """The ridge paths of the clean labels and of unit label noise, and their errors at test time.

    Errors are vectors, along the first axis, whose inner products are expectations over test
    inputs. `shared` can be compared between any two fits; `private` comes from feature noise and
    only between fits with the same features.
    """

    paths: tuple[RidgePath, ...]
    shared: Float[Array, "probes ridges 2"]
    private: Float[Array, "noise_probes ridges 2"]


# From the keys of the data and of the features, and the ridges.
Fitter = Callable[[PRNGKeyArray, PRNGKeyArray, Array], Fit]


def fitter(model: Model, sizes: Sizes, entries: Sampler, key: PRNGKeyArray) -> tuple[Fitter, Array]:
    """How to make a trial's fits, and the target power that their error vectors leave out."""
    sampling = model.layers[-1]
    assert isinstance(sampling, GaussianLayer)
    dtype = sampling.width.dtype
    # Mixing the rows by the root of their correlation is, up to a rotation, scaling them.
    mixing = jnp.ones((sizes.samples, 1), dtype)
    if sampling.spectrum is not None:
        mixing = jnp.sqrt(sampling.spectrum.expand(sizes.samples))[:, None]
    if isinstance(model.task, SphereTask):
        return _on_sphere(model.task, sizes, mixing, key), jnp.zeros((), dtype)
    return _linear(model, sizes, entries, mixing, key)


def _labels(key: PRNGKeyArray, clean: Array, mixing: Array) -> Float[Array, "samples 2"]:
    return jnp.stack([clean, gaussian(key, clean.shape, clean.dtype)], -1) * mixing


def _columns(build: Callable[[Array], RidgePath], labels: Array) -> tuple[RidgePath, ...]:
    """One path per column of labels; `vmap` shares the decomposition between them."""
    paths = jax.vmap(build, in_axes=1)(labels[..., None])
    return tuple(jax.tree.map(lambda leaf, i=i: leaf[i], paths) for i in range(labels.shape[1]))


def _linear(
    model: Model, sizes: Sizes, entries: Sampler, mixing: Array, test_key: PRNGKeyArray
) -> tuple[Fitter, Array]:
    layers, dtype = model.layers[:-1], mixing.dtype
    head = leading_modes(model.task.spectrum, model.task.target_power, sizes.dim)
    inputs = stages_of(model)[1]
    spread, teacher = jnp.sqrt(head.eigenvalues), jnp.sqrt(head.power)
    shapes = list(zip((sizes.dim, *sizes.widths), sizes.widths, strict=False))
    nonlinear = any(isinstance(layer, NonlinearLayer) for layer in layers)
    tests = entries(test_key, (sizes.test_samples, sizes.dim), dtype) if nonlinear else None

    def draw(key: PRNGKeyArray) -> list[tuple[DrawnLayer, Array | None]]:
        """Each layer, with the variance that the modes beyond `dim` add to its pre-activations."""
        drawn = [
            layer._draw(jax.random.fold_in(key, index), shapes[index], inputs[index], entries)
            for index, layer in enumerate(layers)
        ]
        tail = (
            head.hidden_trace * jnp.mean(drawn[0].matrix ** 2, 0) if sizes.cut and drawn else None
        )
        return [(layer, None if index else tail) for index, layer in enumerate(drawn)]

    def fit(data_key: PRNGKeyArray, feature_key: PRNGKeyArray, ridges: Array) -> Fit:
        input_key, tail_key, label_key, own_key = jax.random.split(data_key, 4)
        weight_key, test_noise_key = jax.random.split(feature_key)
        white = entries(input_key, (sizes.samples, sizes.dim), dtype)
        clean = matmul(white, teacher)
        if sizes.cut:
            clean += jnp.sqrt(head.hidden_power) * gaussian(tail_key, clean.shape, dtype)
        labels, drawn = _labels(label_key, clean, mixing), draw(weight_key)
        # Feature noise belongs to the pair of draws.
        noise_key = jax.random.fold_in(own_key, jax.random.bits(feature_key, dtype=jnp.uint32))
        features = _forward(drawn, white * spread, noise_key) * mixing

        if sizes.cut and not layers:
            gram = matmul(features, features.T) + head.hidden_trace * jnp.diag(mixing[:, 0] ** 2)
            paths = _columns(lambda y: RidgePath.from_gram(gram, y), labels)
            weights = matmul(features.T, _coefficients(paths, ridges))
        else:
            paths = _columns(lambda y: RidgePath.from_features(features, y), labels)
            weights = _coefficients(paths, ridges)

        private = [weights[:0]]
        if tests is not None:
            predictions = matmul(_forward(drawn, tests * spread, test_noise_key), weights)
            shared = _errors(predictions, matmul(tests, teacher)) / len(tests) ** 0.5
        else:
            # A linear model's error is exact, from its weights carried back to the inputs.
            for layer, tail in reversed(drawn):
                private += [
                    jnp.sqrt(v)[..., None] * weights for v in (layer.noise, tail) if v is not None
                ]
                weights = matmul(layer.matrix, weights)
            shared = _errors(spread[:, None] * weights, teacher)
        return Fit(paths, shared, jnp.concatenate(private).reshape(-1, len(ridges), 2))

    return fit, head.hidden_power


def _forward(drawn: list[tuple[DrawnLayer, Array | None]], rows: Array, key: PRNGKeyArray) -> Array:
    for index, (layer, tail) in enumerate(drawn):
        tail_key, noise_key = jax.random.split(jax.random.fold_in(key, index))
        rows = matmul(rows, layer.matrix)
        if tail is not None:
            rows += jnp.sqrt(tail) * gaussian(tail_key, rows.shape, rows.dtype)
        if layer.activation is not None:
            rows = layer.activation(rows)
        if layer.noise is not None:
            rows += jnp.sqrt(layer.noise) * gaussian(noise_key, rows.shape, rows.dtype)
    return rows


def _coefficients(paths: tuple[RidgePath, ...], ridges: Array) -> Float[Array, "inputs columns"]:
    """Every ridge's two fits side by side, so that one product carries them all."""
    both = jnp.concatenate([path.coefficients(ridges) for path in paths], -1)
    return jnp.moveaxis(both, 0, 1).reshape(both.shape[1], -1)


def _errors(predictions: Array, target: Array) -> Float[Array, "probes ridges 2"]:
    wanted = jnp.stack([target, jnp.zeros_like(target)], -1)[:, None]
    return predictions.reshape(len(predictions), -1, 2) - wanted


def _on_sphere(task: SphereTask, sizes: Sizes, mixing: Array, key: PRNGKeyArray) -> Fitter:
    sphere, dtype = task.sphere, mixing.dtype
    pole_key, sign_key, test_key = jax.random.split(key, 3)

    def points(key: PRNGKeyArray, count: int) -> Array:
        x = gaussian(key, (count, sphere.dim), dtype)
        return x / jnp.linalg.norm(x, axis=1, keepdims=True)

    # Zonal harmonics about many poles make a target with that power in each degree, on average.
    poles, signs = points(pole_key, _POLES), jax.random.rademacher(sign_key, (_POLES,), dtype)
    constant = jnp.sqrt(sphere.power[0])

    def target(x: Array) -> Array:
        varying = sphere.harmonics(matmul(x, poles.T)) - constant
        return constant + matmul(varying, signs) / _POLES**0.5

    tests = points(test_key, sizes.test_samples)

    def fit(data_key: PRNGKeyArray, feature_key: PRNGKeyArray, ridges: Array) -> Fit:
        input_key, label_key = jax.random.split(data_key)
        x = points(input_key, sizes.samples)
        gram = sphere.kernel.evaluate(x, x)
        # A kernel with a cusp would magnify the round-off in a point's distance from itself.
        exact = jnp.eye(1, 2, dtype=dtype)
        gram = jnp.fill_diagonal(gram, sphere.kernel.evaluate(exact, exact)[0, 0], inplace=False)
        labels = _labels(label_key, target(x), mixing)
        paths = _columns(lambda y: RidgePath.from_gram(gram, y), labels)
        predictions = matmul(sphere.kernel.evaluate(tests, x), _coefficients(paths, ridges))
        shared = _errors(predictions, target(tests)) / len(tests) ** 0.5
        return Fit(paths, shared, shared[:0])

    return fit
