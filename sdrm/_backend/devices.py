"""What kind of device runs a call, and how much it should take at once."""

from typing import Any

import jax

from sdrm._backend import namespace as xp

# Fewer numbers cross to the host sooner than a program for them could start.
_FEW_NUMBERS = 2**16


def default_device() -> Any:
    """Where JAX would run a call made here."""
    device = getattr(jax.config, "jax_default_device", None) or jax.local_devices()[0]
    return jax.local_devices(backend=device)[0] if isinstance(device, str) else device


def platform() -> str:
    return default_device().platform


def stays_on_device(value: object) -> bool:
    """Whether this is a large array on an accelerator, which the host should not read."""
    return isinstance(value, jax.Array) and value.size > _FEW_NUMBERS and platform() != "cpu"


def memory() -> int:
    """The bytes that JAX may use on an accelerator."""
    return (default_device().memory_stats() or {}).get("bytes_limit", 2**33)


def points_at_once() -> int:
    """For elementwise work. A CPU's should stay in cache; an accelerator pays for each kernel."""
    return 2**16 if xp.uses_numpy() or platform() == "cpu" else 1 << memory().bit_length() - 12
