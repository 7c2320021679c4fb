"""`scaling.extrapolate` on the 92 learning curves of Alabdulmohsin et al. (2022).

    python benchmarks/extrapolation.py --data DIR

DIR holds benchmark.vision.csv and benchmark.lang.csv, from revisiting_neural_scaling_laws/data in
github.com/google-research/google-research. The score is the root mean square error in log loss on
a curve's held-out rows, averaged over the curves of a domain.
"""

import argparse
from pathlib import Path

import numpy as np
import pandas as pd

from sdrm import scaling

# The scores of the estimator M4 of Alabdulmohsin et al., which is not rerun here.
M4 = {"IC": 0.0415, "NMT": 0.0208, "LM": 0.00094, "BB": 0.0123}


def score(curve):
    seen, hidden = curve[curve.Training == 1], curve[curve.Training == 0]
    forecast = scaling.extrapolate(seen["Seen Examples"], seen.Loss, hidden["Seen Examples"])
    last = seen.groupby("Seen Examples").Loss.mean().iloc[-1]

    def error(predicted):
        return np.sqrt(np.mean(np.log(predicted / hidden.Loss) ** 2))

    covered = hidden.Loss.between(forecast.low, forecast.high).mean()
    return pd.Series({"sdrm": error(forecast.loss), "last value": error(last), "covered": covered})


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--data", type=Path, required=True)
    folder = parser.parse_args().data
    rows = pd.concat(
        pd.read_csv(folder / f"benchmark.{kind}.csv", dtype={"Model": str})
        for kind in ("vision", "lang")
    )
    scores = rows.groupby(["Domain", "Task", "Model"]).apply(score).groupby("Domain")
    table = scores.mean().assign(M4=pd.Series(M4), curves=scores.size())
    print(table.loc[list(M4), ["curves", "sdrm", "M4", "last value", "covered"]].round(5))


if __name__ == "__main__":
    main()
