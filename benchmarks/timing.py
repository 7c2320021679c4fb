"""How every benchmark times a call and names the machine."""

import os
import platform
import statistics
import time
from collections.abc import Callable
from typing import Any

import jax


def once(call: Callable[[], Any]) -> float:
    """Seconds for one call, waiting for its JAX results."""
    start = time.perf_counter()
    jax.block_until_ready(call())
    return time.perf_counter() - start


def warm(call: Callable[[], Any], repeats: int = 7) -> float:
    """Median seconds of a call, after one untimed call that compiles it."""
    once(call)
    return statistics.median(once(call) for _ in range(repeats))


def machine() -> str:
    """The device and versions that a figure was measured with."""
    return (
        f"{jax.devices()[0].device_kind}, {os.cpu_count()} CPU cores ({platform.machine()}), "
        f"Python {platform.python_version()}, jax {jax.__version__}"
    )
