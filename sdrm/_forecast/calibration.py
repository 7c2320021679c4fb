"""The constants that were fitted to real learning curves, by benchmarks/forecast_calibration.py."""

import json
from pathlib import Path
from typing import NamedTuple

PATH = Path(__file__).with_name("calibration.json")
# They are fitted to the fall: what this multiple of the pilot's rows takes from the log of a loss.
MULTIPLE = 8


class Priors(NamedTuple):
    """How a kernel's spectrum and target are read on the pilot, and continued.

    Attributes:
        even: Up to this `Pilot.unevenness`, leverages count as even.
        caution: Past it, the spectrum is read only to the last df over one plus this.
        systematic: The doubt about the amplification, over the noise of the error.
        trust: The power of df by which the posterior takes over from the pilot's own errors.
        sinking: The exponent with which a floor may sink.
        drift: The largest drift of the target's exponent, relative to its size.
        memory: The span of log n that the drift remembers.
        paired: `Surface.paired`, times the samples. For independent rows it is about 4.
        amplified: As in `Surface`.
    """

    even: float
    caution: float
    systematic: float
    trust: float
    sinking: float
    drift: float
    memory: float
    paired: float
    amplified: float


class Calibration(NamedTuple):
    """Weights multiply measurements on the pilot, and doubts set the 90% bands.

    Attributes:
        dependence: Rows share their fits, so the noise of their mean is this times their scatter's.
        flattery: The share of a held-out residual that the weights remove, over the row's leverage.
        tempering: The power and the cap of `tempering.gain_factor`.
        tail_doubt: The share by which a kernel's fall may differ, if a few rows hold its error.
        links: For each metric of a kernel, the weights of `links.Line.signs`.
        mistakes: With so many in the pilot, those slopes count half, and a slope of 1 the rest.
        link_doubts: The weights of `links.Line.causes`, in what a metric adds to the band.
        crowded: At so many `crowds.rows_per_pair`, the classes count as half crowded.
        kernel_crowds: For each metric of a kernel, the constants of `crowds.Crowd`.
        families: For each family of models, the weights of `trends.Signs`.
        family_doubts: The shares by which its real fall may be larger and smaller, and the weight
            of the slope's noise.
        transfers: For each metric of a model, the weights of `trends.Trend.signs`.
        transfer_doubts: The weights of `trends.Trend.causes`.
        model_crowds: For each metric of a model, the constants of `crowds.Crowd`.
        decays: For each family, how fast the curve's slope dies away, in log rows.
        shared: The correlation between two models' misses, from the same rows.
    """

    priors: Priors
    dependence: float
    flattery: float
    tempering: list[float]
    tail_doubt: float
    links: dict[str, list[float]]
    mistakes: float
    link_doubts: list[float]
    crowded: float
    kernel_crowds: dict[str, list[float]]
    families: dict[str, list[float]]
    family_doubts: dict[str, list[float]]
    transfers: dict[str, list[float]]
    transfer_doubts: list[float]
    model_crowds: dict[str, list[float]]
    decays: dict[str, float]
    shared: float


_saved = json.loads(PATH.read_text(encoding="utf-8"))
CALIBRATION = Calibration(**_saved | {"priors": Priors(**_saved["priors"])})
