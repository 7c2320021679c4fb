"""What the options of training leave unsaid."""

import numpy as np

from sdrm._backend.arguments import as_float
from sdrm._sweep.setup import Setup
from sdrm._sweep.training import is_training
from sdrm._theory.training.questions import largest_learning_rate

Values = dict[str, np.ndarray]


def with_training_defaults(setup: Setup, layer_values: Values, values: Values) -> Values:
    """The values, with no weight decay and a stable learning rate unless those are given."""
    if not is_training(values):
        return values
    if not values.keys() & {"ridge", "sklearn_alpha"}:
        values = values | {"ridge": np.zeros(())}
    if "steps" not in values or "learning_rate" in values:
        return values

    def largest(point: dict[str, float]) -> float:
        numbers = {name: as_float(name, number) for name, number in point.items()}
        task, features, _ = setup.at(numbers).rebuilt()
        samples, batch = point["samples"], point.get("batch_size")
        ridge = point["ridge"] if "ridge" in point else point["sklearn_alpha"] / samples
        return float(largest_learning_rate(task, samples, ridge, features, batch_size=batch))

    named = (layer_values | values).items()
    limit = min(largest({name: float(end(x)) for name, x in named}) for end in (np.min, np.max))
    return values | {"learning_rate": np.array(float(f"{limit / 2:.2g}"))}
