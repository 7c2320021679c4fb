import jax
import numpy as np
import pytest
from numpy.testing import assert_array_equal

from sdrm._backend import keys
from sdrm._numerics.samplers import NAMED_SAMPLERS


@pytest.fixture(autouse=True, scope="module")
def draws_compiled_like_the_rest():
    """Their last bit depends on XLA's optimizations, which other tests may have switched on."""
    keys._normal_block.clear_cache()


@pytest.mark.parametrize("seed", [0, 2**31 - 1, -5])
def test_plain_keys_give_the_draws_of_jax_bit_for_bit(seed):
    key, plain = jax.random.key(seed), keys.plain(seed)
    assert isinstance(plain, np.ndarray)
    assert_array_equal(keys.split(plain, 3), jax.random.key_data(keys.split(key, 3)))
    last = 2**32 - 1
    assert_array_equal(keys.fold_in(plain, last), jax.random.key_data(keys.fold_in(key, last)))
    assert keys.word(plain) == keys.word(key)
    # These take two rounds of sorting, and two blocks.
    assert_array_equal(keys.permutation(plain, 2000), keys.permutation(key, 2000))
    assert_array_equal(keys.normal(plain, (130, 170)), keys.normal(key, (130, 170)))


def test_other_entries_are_cut_from_a_longer_row():
    sample = NAMED_SAMPLERS["uniform"]
    whole = sample(jax.random.key(1), (5, 7), np.float32)
    assert_array_equal(sample(keys.plain(1), (5, 7), np.float32), whole)


def test_other_generators_are_left_to_jax():
    assert not isinstance(keys.plain(jax.random.key(0, impl="rbg")), np.ndarray)
    with jax.threefry_partitionable(False):
        assert not isinstance(keys.plain(0), np.ndarray)
