"""How often the 90% intervals of fitted laws hold the truth, on generated tables of runs.

python benchmarks/law_intervals.py
"""

import numpy as np

from sdrm import scaling

TABLES = 200
SCATTER = 0.005


def true_loss(params, tokens):
    return 1.8 + 480 / params**0.35 + 2100 / tokens**0.37


def hits(rng, rows):
    """Whether the intervals hold alpha, and the loss of a run ten times larger in both sizes."""
    params = 10 ** rng.uniform(7, 9.5, rows)
    tokens = params * 10 ** rng.uniform(0, 2.5, rows)
    noise = np.exp(SCATTER * rng.standard_normal(rows + 1))
    fit = scaling.fit_chinchilla(
        params, tokens, true_loss(params, tokens) * noise[1:], resamples=192
    )
    larger = (10 * params.max(), 10 * tokens.max())
    (low, high), forecast = fit.interval("alpha"), fit.predict(*larger)
    return low < 0.35 < high, forecast.low < true_loss(*larger) * noise[0] < forecast.high


def main():
    rng = np.random.default_rng(0)
    for rows in (10, 16, 32):
        exponent, new_run = np.mean([hits(rng, rows) for _ in range(TABLES)], axis=0)
        print(f"{rows} runs: alpha {exponent:.0%}, a larger run {new_run:.0%}, of {TABLES} tables")


if __name__ == "__main__":
    main()
