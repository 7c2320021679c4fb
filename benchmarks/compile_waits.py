"""How long does a jitted call take to trace and compile, in float32?

    python benchmarks/compile_waits.py

The yardstick is the same wait for one step of Adam on a network of eight layers. Times are the
processor's, summed over its threads.
"""

import statistics
import time

import jax
import jax.numpy as jnp
import numpy as np
import optax
from timing import machine

import sdrm

SIZES, LAYERS = np.geomspace(10, 1e4, 100), [sdrm.GaussianLayer(300)]


def law(capacity):
    return sdrm.Task.power_law(capacity, 0.4, noise=0.01)


def predict(capacity):
    return sdrm.predict(law(capacity), SIZES, 1e-4, LAYERS).test_error.sum()


def optimal_ridge(capacity):
    return sdrm.optimal_ridge(law(capacity), SIZES, LAYERS).sum()


def predict_training(capacity):
    run = sdrm.SGD(SIZES, 0.1, 8)
    return sdrm.predict_training(law(capacity), 500, 0, LAYERS, optimizer=run).test_error.sum()


def wait(function, *arguments) -> tuple[float, int]:
    """The seconds, and the number of kernels."""
    start = time.process_time()
    program = jax.jit(function).lower(*arguments).compile()
    return time.process_time() - start, program.as_text().count(" fusion(")


def network_wait(width: int) -> float:
    adam = optax.adam(1e-3)
    layers = [jnp.ones((side, side + 1)) for side in range(width, width + 8)]

    def loss(layers, rows):
        for matrix in layers:
            rows = jax.nn.gelu(jax.nn.standardize(rows @ matrix))
        return jnp.square(rows).mean()

    def step(layers, moments, rows):
        moves, moments = adam.update(jax.grad(loss)(layers, rows), moments)
        return optax.apply_updates(layers, moves), moments

    return wait(step, layers, adam.init(layers), jnp.ones((32, width)))[0]


def main() -> None:
    print(machine())
    unit, total = statistics.median([network_wait(width) for width in (8, 20, 40, 60)][1:]), 0.0
    print(f"the network's step: {unit:.1f} s")
    for question in predict, optimal_ridge, predict_training:
        for name, route in ("", question), ("the gradient of ", jax.value_and_grad(question)):
            jax.clear_caches()
            seconds, kernels = wait(route, 1.5)
            total += seconds / unit
            print(
                f"{name}{question.__name__}: {seconds:.1f} s, {kernels} kernels, "
                f"{seconds / unit:.1f} times the step"
            )
    print(f"all six: {total:.0f} times the step")


if __name__ == "__main__":
    main()
