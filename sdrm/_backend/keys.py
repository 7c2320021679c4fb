"""JAX's random numbers without a program for each shape.

JAX's default generator hashes a key with each flat index (Threefry; Salmon, Moraes, Dror and Shaw,
2011), so an entry does not depend on its array's shape. A *plain* key is the same two words in a
NumPy array, which `jax.random` accepts too. Here it gives what `jax.random` would, bit for bit.
"""

import math
from typing import Any, TypeAlias

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int, UInt32

from sdrm._backend.arguments import as_key

Key: TypeAlias = Any  # JAX's, or a plain one
Words: TypeAlias = Any  # 32 bits in an int, or in each entry of any array

_ROTATIONS = ((13, 15, 26, 6), (17, 29, 16, 24))
_BLOCK = 2**14
# For draws that are only looked at.
ANY: Key = np.zeros(2, np.uint32)


def hashes_indices(key: Key) -> bool:
    """Whether the key's draws depend on flat indices alone, as they do by default."""
    config = jax.config
    return (
        getattr(config, "jax_threefry_partitionable", True)
        and getattr(config, "jax_default_prng_impl", "threefry2x32") == "threefry2x32"
        and (key.dtype == np.uint32 or jax.random.key_impl(key) == "threefry2x32")
    )


def plain(key: Key | int | None) -> Key:
    """A concrete key or a seed, as a plain key if it is of the default kind."""
    if isinstance(key, int) and 0 <= key < 2**31:
        seeded = np.array([0, key], np.uint32)
        if hashes_indices(seeded) and not getattr(jax.config, "jax_random_seed_offset", 0):
            return seeded
    key = as_key(key)
    return np.asarray(jax.random.key_data(key)) if hashes_indices(key) else key


def fold_in(key: Key, index: int | Array) -> Key:
    if not isinstance(key, np.ndarray):
        return jax.random.fold_in(key, index)
    return np.array(_threefry(int(key[0]), int(key[1]), int(index)), np.uint32)


def split(key: Key, count: int = 2) -> Key:
    if not isinstance(key, np.ndarray):
        return jax.random.split(key, count)
    return np.array([fold_in(key, index) for index in range(count)], np.uint32)


def word(key: Key) -> int | Array:
    """Thirty-two random bits."""
    if not isinstance(key, np.ndarray):
        return jax.random.bits(key, dtype=jnp.uint32)
    high, low = _threefry(int(key[0]), int(key[1]), 0)
    return high ^ low


def permutation(key: Key, size: int) -> Int[np.ndarray, " size"]:
    if not isinstance(key, np.ndarray):
        return np.asarray(jax.random.permutation(key, size))
    order = np.arange(size)
    # Sort by random words often enough that ties leave no trace.
    for _ in range(math.ceil(3 * math.log(size) / math.log(2**32 - 1))):
        key, own = split(key)
        words = np.bitwise_xor(*_threefry(own[:1], own[1:], np.arange(size, dtype=np.uint32)))
        order = order[np.argsort(words, kind="stable")]
    return order


def normal(key: Key, shape: tuple[int, ...]) -> Float[Array | np.ndarray, "..."]:
    """Standard normal entries in float32."""
    size = math.prod(shape)
    if not isinstance(key, np.ndarray) or not 0 < size < 2**32:
        return jax.random.normal(key, shape, jnp.float32)
    blocks = [_normal_block(np.array([*key, start], np.uint32)) for start in range(0, size, _BLOCK)]
    return np.concatenate(blocks)[:size].reshape(shape)


@jax.jit
def _normal_block(words: UInt32[Array, "3"]) -> Float[Array, " block"]:
    """From a key and a first index. Only XLA itself rounds the inverse error function its way."""
    high, low = _threefry(words[0], words[1], words[2] + jnp.arange(_BLOCK, dtype=jnp.uint32))
    mantissa = ((high ^ low) >> 9) | np.float32(1).view(np.uint32)
    least = np.nextafter(np.float32(-1), np.float32(0))
    uniform = (mantissa.view(jnp.float32) - 1) * (1 - least) + least
    return np.float32(2**0.5) * jax.lax.erf_inv(jnp.maximum(least, uniform))


def _threefry(first: Words, second: Words, index: Words) -> tuple[Words, Words]:
    # Python's integers, unlike the arrays', do not wrap around.
    mask = 2**32 - 1 if isinstance(index, int) else np.uint32(2**32 - 1)
    schedule = (first, second, first ^ second ^ 0x1BD11BDA)
    high, low = first, (index + second) & mask
    for step in range(1, 6):
        for bits in _ROTATIONS[1 - step % 2]:
            high = (high + low) & mask
            low = (((low << bits) | (low >> (32 - bits))) & mask) ^ high
        high = (high + schedule[step % 3]) & mask
        low = (low + schedule[(step + 1) % 3] + step) & mask
    return high, low
