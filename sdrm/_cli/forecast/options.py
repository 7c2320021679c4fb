"""The options of `sdrm forecast` that describe the model and the question."""

import dataclasses
import math
from typing import Annotated

import numpy as np

from sdrm._cli.options import Seed, option, parse_range

KERNELS = ("rbf", "laplace", "linear", "polynomial", "nngp", "ntk", "auto")
MODELS = ("boosting", "forest", "linear")
# Spelled out, since the library's own list would import JAX for `--help`.
METRICS = (
    "squared_error r2 absolute_error error_rate accuracy balanced_accuracy auc average_precision "
    "f1 log_loss"
)
MOST_SIZES = 60


@dataclasses.dataclass(frozen=True)
class ForecastOptions:
    kernel: Annotated[
        str | None,
        option(
            "--kernel",
            help=f"One of {', '.join(KERNELS)}; or several to compare, as in `rbf,linear`. By "
            "default rbf, or auto for a table with text or gaps.",
            panel="Model",
            metavar="NAME",
        ),
    ] = None
    standardize: Annotated[
        bool, option("--standardize", help="Give each input mean 0 and variance 1.", panel="Model")
    ] = False
    intercept: Annotated[
        bool, option("--intercept", help="Fit an unpenalized constant.", panel="Model")
    ] = False
    ridge: Annotated[
        float | None,
        option("--ridge", help="A fixed ridge. By default, the best at each size.", panel="Model"),
    ] = None
    width: Annotated[
        float | None,
        option("--width", help="Fit this many random features of the kernel.", panel="Model"),
    ] = None
    samples: Annotated[
        str | None,
        option(
            "--samples",
            help="The training set sizes to forecast. By default, 1 to 8 times the pilot.",
            panel="Question",
            metavar="RANGE",
        ),
    ] = None
    error: Annotated[
        float | None,
        option(
            "--error",
            help="Find the samples that reach this test error. By default, half of the pilot's.",
            panel="Question",
        ),
    ] = None
    pilot: Annotated[
        int | None,
        option("--pilot", help="Use only so many random rows.", panel="Data set", metavar="ROWS"),
    ] = None
    check: Annotated[
        bool,
        option(
            "--check",
            help="Forecast from a fifth of the rows, or from --pilot, and compare with real fits "
            "to more of them.",
            panel="Question",
        ),
    ] = False
    seed: Seed = 0
    accuracy: Annotated[
        float | None,
        option(
            "--accuracy",
            help="Find the samples that reach this accuracy, such as 0.9.",
            panel="Question",
        ),
    ] = None
    log_target: Annotated[
        bool, option("--log-target", help="Fit the target's logarithm.", panel="Model")
    ] = False
    groups: Annotated[
        str | None,
        option(
            "--groups",
            help="The column that names each row's subject. Errors are then for new subjects.",
            panel="Data set",
            metavar="COLUMN",
        ),
    ] = None
    model: Annotated[
        str | None,
        option(
            "--model",
            help=f"Forecast one of scikit-learn's models: {', '.join(MODELS)}. Several, or any "
            "beside --kernel, are compared.",
            panel="Model",
            metavar="NAME",
        ),
    ] = None
    metric: Annotated[
        str | None,
        option(
            "--metric",
            help=f"One of {METRICS.replace(' ', ', ')}. By default the squared error, or the error "
            "rate; with a rare class, the average precision.",
            panel="Question",
            metavar="NAME",
        ),
    ] = None
    goal: Annotated[
        float | None,
        option("--goal", help="Find the samples that reach this in the metric.", panel="Question"),
    ] = None

    @property
    def kernels(self) -> list[str]:
        return _names(self.kernel)

    @property
    def models(self) -> list[str]:
        return _names(self.model)

    def checked_sizes(self) -> np.ndarray | None:
        """The sizes asked for, ascending, once every option has been checked."""
        if not set(self.kernels) <= set(KERNELS):
            raise ValueError(f"--kernel must be one of {', '.join(KERNELS)}, got {self.kernel!r}")
        if not set(self.models) <= set(MODELS):
            raise ValueError(f"--model must be one of {', '.join(MODELS)}, got {self.model!r}")
        if self.metric not in (None, *METRICS.split()):
            names = METRICS.replace(" ", ", ")
            raise ValueError(f"--metric must be one of {names}, got {self.metric!r}")
        shaped = self.standardize or self.intercept or (self.ridge, self.width) != (None, None)
        if shaped and self.models and not self.kernels:
            raise ValueError("--standardize, --intercept, --ridge and --width are for a --kernel")
        if self.ridge is not None and not 0 <= self.ridge < math.inf:
            raise ValueError(f"--ridge must be finite and not negative, got {self.ridge:g}")
        for flag, value in (
            ("--width", self.width),
            ("--error", self.error),
            ("--pilot", self.pilot),
        ):
            if value is not None and not 0 < value < math.inf:
                raise ValueError(f"{flag} must be positive and finite, got {value:g}")
        if self.accuracy is not None and not 0 < self.accuracy < 1:
            raise ValueError(f"--accuracy must be between 0 and 1, got {self.accuracy:g}")
        if [self.error, self.accuracy, self.goal].count(None) < 2:
            raise ValueError("choose one of --error and --accuracy, or --goal")
        if self.check and self.width is not None and self.kernels != ["linear"]:
            raise ValueError("--check can fit random features only with --kernel linear")
        if self.samples is None:
            return None
        sizes = np.sort(parse_range("--samples", self.samples, whole=True))
        if len(sizes) > MOST_SIZES:
            raise ValueError(f"--samples may hold at most {MOST_SIZES} sizes, got {len(sizes):,}")
        if not 1 <= sizes[0] <= sizes[-1] < math.inf:
            raise ValueError(f"--samples must be finite and at least 1, got {self.samples}")
        return sizes


def _names(listing: str | None) -> list[str]:
    """Those between the commas, each once."""
    names = [] if listing is None else listing.lower().split(",")
    return list(dict.fromkeys(name.strip() for name in names))
