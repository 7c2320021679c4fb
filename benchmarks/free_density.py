"""Speed and accuracy of a structured Wishart density, against the freealg package.

freealg evaluates at a height `eta` above the real axis, so it is timed at its default and at
smaller ones. The reference is the physical root of the law's polynomial, from mpmath at 40 digits.
"""

import jax
import mpmath
import numpy as np
from freealg.distributions import DeformedMarchenkoPastur
from timing import machine, once, warm

import sdrm

jax.config.update("jax_enable_x64", True)
mpmath.mp.dps = 40
RATIO, POINTS, CHECKED = 0.5, 2000, slice(None, None, 50)


def exact(values, x):
    """Solves x = ω (1 + q Σ w s / (ω - s)), whose one root above the axis gives the density."""
    poles = [np.array([1, -mpmath.mpf(s)]) for s in values]

    def product(factors):
        result = np.array([mpmath.mpf(1)])
        for factor in factors:
            result = np.convolve(result, factor)
        return result

    polynomial = product([*poles, [1, -mpmath.mpf(x)]])
    for i, s in enumerate(values):
        others = product([*poles[:i], *poles[i + 1 :], [1, 0]])
        polynomial[1:] += others * mpmath.mpf(s) * RATIO / len(values)
    root = max(mpmath.polyroots(polynomial, maxsteps=500, extraprec=200), key=mpmath.im)
    return float(abs(mpmath.im(1 / root)) / (RATIO * mpmath.pi))


def compare(name, values):
    x = np.linspace(0.01, 2 * values.max(), POINTS)
    reference = np.array([exact(values, point) for point in x[CHECKED]])
    law = sdrm.free.Wishart(RATIO, sdrm.Spectrum.from_eigenvalues(values))
    peer = DeformedMarchenkoPastur(values, np.full(len(values), 1 / len(values)), RATIO)
    first, ours = once(lambda: law.density(x)), warm(lambda: law.density(x))
    error = abs(law.density(x)[CHECKED] - reference).max()
    print(
        f"{name}\n  sdrm               {ours * 1e3:8.1f} ms  error {error:.0e}  cold {first:.1f} s"
    )
    for eta in (1e-3, 1e-8, 1e-14):
        time = warm(lambda eta=eta: peer.density(x, eta=eta), repeats=3)
        error = abs(peer.density(x, eta=eta)[CHECKED] - reference).max()
        print(
            f"  freealg, eta {eta:.0e} {time * 1e3:8.1f} ms  error {error:.0e}  {time / ours:.0f}x"
        )


print(f"{machine()}; {POINTS:,} points, D/P = {RATIO}")
compare("three levels", np.array([1.0, 3.0, 10.0]))
compare("ten levels", np.linspace(1, 10, 10))
