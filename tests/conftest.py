import gc
import os
from pathlib import Path

import jax
import numpy as np
import pytest
from hypothesis import settings

os.environ.setdefault("MPLBACKEND", "agg")
# For the parallel workers, which inherit it and already fill the cores.
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
# Each full collection walks everything that JAX has traced so far.
gc.set_threshold(100_000)

jax.config.update("jax_enable_x64", True)
# Tests compile far longer than they run, and workers and reruns share many programs.
jax.config.update("jax_compilation_cache_dir", str(Path(__file__).parents[1] / ".cache" / "jax"))
jax.config.update("jax_persistent_cache_min_compile_time_secs", 0.2)
jax.config.update("jax_traceback_in_locations_limit", 0)

settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=25)
settings.load_profile("seeded")


@pytest.fixture(autouse=True)
def fresh_draws(request, monkeypatch):
    """Restarts a module's `RNG`, so that a test's draws do not depend on which tests ran before."""
    monkeypatch.setattr(request.module, "RNG", np.random.default_rng(1), raising=False)


@pytest.fixture(params=["float64", "float32"])
def precision(request):
    """Runs a test with JAX's default float set to each width; gives that dtype's name."""
    with jax.enable_x64(request.param == "float64"):
        yield request.param
