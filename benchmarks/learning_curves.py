"""How fast and how exact is `predict`, beside direct-sum solvers and a bare elementwise kernel?

python benchmarks/learning_curves.py
"""

import resource
import sys

import baselines
import jax
import jax.numpy as jnp
import numpy as np
from timing import machine, once, warm

import sdrm

NOISE = 0.01
SAMPLES = np.geomspace(10, 1e6, 100)[:, None, None]
WIDTHS = np.geomspace(10, 1e6, 100)[:, None]
RIDGES = np.geomspace(1e-10, 1, 100)
POINTS, CHECKED = 10**6, 64


def modes(dim):
    k = np.arange(1.0, dim + 1)
    return k**-1.5, k**-2.2


def sweep(task, **layer):
    return sdrm.predict(task, SAMPLES, RIDGES, [sdrm.GaussianLayer(WIDTHS, **layer)])


def disagreement(got, want, index=...):
    return max(
        np.max(abs(np.asarray(getattr(got, name))[index] / v - 1)) for name, v in want.items()
    )


def peak_gigabytes():
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / (
        1e9 if sys.platform == "darwin" else 1e6
    )


def main() -> None:
    jax.config.update("jax_enable_x64", True)
    print(machine())
    values, power = modes(10**5)
    task = sdrm.Task.from_spectrum(values, power, noise=NOISE)
    first, white = once(lambda: sweep(task)), warm(lambda: sweep(task))
    print(
        f"10⁶ points, 10⁵ eigenvalues: {white:.3f} s, after {first - white:.1f} s of compilation; "
        f"the process peaks at {peak_gigabytes():.2f} GB"
    )

    got = sweep(task).raise_if_failed()
    index = tuple(np.random.default_rng(0).integers(100, size=(3, CHECKED)))
    points = [axis.ravel()[i] for axis, i in zip((SAMPLES, WIDTHS, RIDGES), index, strict=True)]
    for solver in baselines.scipy_brentq, baselines.optimistix_newton:
        seconds = warm(lambda solver=solver: solver(values, power, NOISE, *points), 3) / CHECKED
        error = disagreement(got, solver(values, power, NOISE, *points), index)
        print(
            f"  {seconds * POINTS / white:,.0f} times as fast per point as {solver.__name__} "
            f"({seconds * 1e3:.2f} ms), and within {error:.0e} of it"
        )

    x, arrays = jnp.linspace(1, 2, POINTS), len(jax.tree.leaves(got)) - 1
    elementwise = jax.jit(lambda x: [jnp.exp(x / i) + jnp.log(x + i) for i in range(1, arrays + 1)])
    ratio = white / warm(lambda: elementwise(x))
    print(f"  {ratio:.2f} times an elementwise kernel that writes the same {arrays} arrays")
    copies = jax.jit(lambda x: [x + i for i in range(arrays)])
    print(f"  {white / warm(lambda: copies(x)):.2f} times one that does nothing but write them")

    # The kernel's tables do not reach κ near 0, so it gets fewer samples than there are modes.
    axes = [jnp.asarray(x) for x in (SAMPLES**0.7, 1.1 * WIDTHS**0.7, RIDGES)]
    kernel = baselines.lean_kernel(values, power, NOISE)

    def ours():
        return sdrm.predict(task, axes[0], axes[2], [sdrm.GaussianLayer(axes[1])])

    print(
        f"  {warm(ours) / warm(lambda: kernel(*axes)):.2f} times a bare kernel for this one model, "
        f"whose errors are {np.max(abs(kernel(*axes)['test_error'] / ours().test_error - 1)):.0e}"
    )

    large = sdrm.Task.from_spectrum(*modes(10**6), noise=NOISE)
    flat = [jnp.asarray(axis.ravel()) for axis in np.broadcast_arrays(SAMPLES, WIDTHS, RIDGES)]
    mapped = jax.jit(jax.vmap(lambda p, n, r: sdrm.predict(task, p, r, [sdrm.GaussianLayer(n)])))
    listed = sdrm.Spectrum.from_eigenvalues(np.arange(1.0, 1001) ** -0.7)
    variants = {
        "10⁶ eigenvalues": lambda: sweep(large),
        "a vmap over the points": lambda: mapped(*flat),
        "a second layer": lambda: sdrm.predict(
            task, SAMPLES, RIDGES, [sdrm.GaussianLayer(2 * WIDTHS), sdrm.GaussianLayer(WIDTHS)]
        ),
        "a noisy layer": lambda: sweep(task, noise=1e-6),
        "a layer of 1,000 weight eigenvalues": lambda: sweep(task, spectrum=listed),
        "a power-law layer cut at each width": lambda: sweep(
            task, spectrum=sdrm.Spectrum.power_law(0.7)
        ),
    }
    for name, call in variants.items():
        call().raise_if_failed()
        print(f"with {name}: {warm(call, 5) / white:.2f} times that sweep")

    alone = jax.jit(lambda p, n, r: sdrm.predict(task, p, r, [sdrm.GaussianLayer(n)]).test_error)
    print(
        f"with test_error alone: {warm(lambda: alone(SAMPLES, WIDTHS, RIDGES)) / white:.2f} times"
    )

    def predict_law(parameters):
        return sweep(sdrm.Task.power_law(parameters[0], parameters[1], 10**5, parameters[2]))

    def loss(parameters):
        return jnp.mean(jnp.log(predict_law(parameters).test_error))

    parameters = jnp.array([1.5, 0.4, NOISE])
    gradient, value = jax.jit(jax.grad(loss)).lower(parameters).compile(), jax.jit(loss)
    steps = np.diag(1e-5 * parameters)
    differences = [(value(parameters + h) - value(parameters - h)) / (2 * h.sum()) for h in steps]
    seconds = warm(lambda: gradient(parameters), 5)
    forward, alone = warm(lambda: predict_law(parameters), 5), warm(lambda: value(parameters), 5)
    print(
        f"gradient in capacity, source and noise: {seconds / forward:.2f} times the forward sweep "
        f"({seconds / alone:.2f} times the loss alone), "
        f"{gradient.memory_analysis().temp_size_in_bytes / 1e9:.2f} GB, "
        f"within {np.max(abs(gradient(parameters) / np.array(differences) - 1)):.0e} of differences"
    )

    values, power = modes(10**4)
    small, samples = sdrm.Task.from_spectrum(values, power, noise=NOISE), SAMPLES.ravel()

    def curve(task, samples):
        return sdrm.predict(task, samples, 1e-6, [sdrm.GaussianLayer(3000)])

    def looped():
        return baselines.numpy_newton(values, power, NOISE, samples, 3000, 1e-6)

    baseline, compiled = warm(looped, 21), jax.jit(curve)
    print(f"100 points, 10⁴ eigenvalues: a NumPy Newton loop takes {baseline * 1e3:.1f} ms")
    for name, call in {"predict": curve, "predict under jit": compiled}.items():
        ours = warm(lambda call=call: call(small, samples), 101)
        print(
            f"  {name}: {ours * 1e3:.2f} ms, {baseline / ours:.1f} times as fast, "
            f"and within {disagreement(call(small, samples), looped()):.0e} of it"
        )


if __name__ == "__main__":
    main()
