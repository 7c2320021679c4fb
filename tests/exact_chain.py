"""The chain in mpmath, by plain subtraction and bisection, sharing nothing with the library."""

import mpmath as mp

DIGITS = 90
# Stands for a zero ridge, which is a limit.
NEARLY_ZERO = mp.mpf(10) ** -50


def gaussian(width, variance=None, spectrum=None, noise=0):
    """A map (κ, n) → (κ', n'), or None past its pole. `spectrum` lists (value, share)."""
    width, noise = mp.mpf(width), mp.mpf(noise)
    variance = 1 / width if variance is None else mp.mpf(variance)

    def white(kappa, count):
        count = count + noise / (variance * kappa)
        return (kappa * variance * (width - count), count) if count < width else None

    def structured(kappa, count):
        modes = [(mp.mpf(value), width * share) for value, share in spectrum]
        if count >= sum(m for value, m in modes if value > 0):
            return None
        z = mp.mpf(0)
        while True:  # The count is convex in z, so Newton's method climbs to the root.
            surplus = sum(m * s / (s + z) for s, m in modes if s) - count
            step = surplus / sum(m * s / (s + z) ** 2 for s, m in modes if s)
            z += step
            if step <= z * mp.mpf(10) ** -85 or surplus < mp.mpf(10) ** -85:
                break
        scale = variance * kappa * count
        ridge = scale * z - noise
        if ridge <= 0:
            return None
        return ridge, sum(m * (scale * s + noise) / (scale * s + noise + ridge) for s, m in modes)

    return white if spectrum is None else structured


def orthogonal(width, dim):
    return lambda kappa, n: (kappa * (width - n) / (dim - n), n) if n < width else None


@mp.workdps(DIGITS)
def solve(modes, noise, samples, ridge, stages=()):
    """Every field of a prediction. `modes` lists (eigenvalue, multiplicity, power)."""
    modes = [tuple(map(mp.mpf, mode)) for mode in modes]
    samples, ridge = mp.mpf(samples), mp.mpf(ridge) or NEARLY_ZERO

    def through(kappa):
        state = kappa, sum(m * e / (e + kappa) for e, m, _ in modes)
        for stage in stages:
            state = state and stage(*state)
        return state

    low, high = mp.mpf(-200), mp.mpf(100)
    for _ in range(270):
        middle = (low + high) / 2
        state = through(mp.exp(middle))
        below = state is None or state[0] * (1 - state[1] / samples) < ridge
        low, high = (middle, high) if below else (low, middle)

    kappa, step = mp.exp(high), mp.mpf(10) ** -25
    (kappa1, count), (kappa1_up, count_up) = through(kappa), through(kappa * (1 + step))
    rho = step * kappa1 / (kappa1_up - kappa1)
    gamma1 = (kappa1_up * count_up - kappa1 * count) / (kappa1_up - kappa1) / samples
    dof2 = sum(m * (e / (e + kappa)) ** 2 for e, m, _ in modes)
    odds1, odds2 = gamma1 / (1 - gamma1), dof2 / (samples - dof2)
    bias = sum(p * (kappa / (e + kappa)) ** 2 for e, _, p in modes)
    var_features = (1 - rho) * sum(p * e * kappa / (e + kappa) ** 2 for e, _, p in modes)
    excess = (bias + var_features + gamma1 * noise) / (1 - gamma1)
    return {
        "excess_error": excess,
        "test_error": excess + noise,
        "train_error": (ridge / kappa1) ** 2 * (excess + noise),
        "bias": bias,
        "var_features": var_features,
        "var_data": odds2 * bias,
        "var_data_features": odds1 * (bias + var_features) - odds2 * bias,
        "var_data_noise": odds2 * noise,
        "var_data_features_noise": (odds1 - odds2) * noise,
        "kappa": kappa,
        "kappa_data": kappa1,
        "dof1": sum(m * e / (e + kappa) for e, m, _ in modes),
        "dof2": dof2,
        "dof_fit": count,
        "gamma1": gamma1,
        "gamma2": dof2 / samples,
    }
