import numpy as np
import pytest

from planogram.arrays import count_below, in_unsorted_groups, stable_order
from planogram.codes import mapped


@pytest.mark.parametrize("mask", [0, 0xFF, 0xFFFF_FFFF, 0x3_0000_0003, 2**63 - 1])
@pytest.mark.parametrize("size", [0, 7, 5_000])
def test_radix_and_hashing_agree_with_plain_numpy(mask, size):
    keys = np.random.default_rng(0).integers(2**63, size=size) & mask
    np.testing.assert_array_equal(stable_order(keys), keys.argsort(kind="stable"))
    np.testing.assert_array_equal(mapped(np.sqrt, keys), np.sqrt(keys))


@pytest.mark.parametrize("size", [0, 1, 2, 3, 64, 1_001])
def test_searches_in_lockstep_agree_with_plain_numpy(size):
    random = np.random.default_rng(size)
    keys, wanted = np.sort(random.integers(200, size=size)), random.integers(-5, 205, 3_000)
    np.testing.assert_array_equal(count_below(keys, wanted), keys.searchsorted(wanted))


def test_a_fall_a_tie_or_a_gap_makes_a_group_unsorted():
    values = np.array([1, 2, 2, 1, 0, 5, 5, 1, np.nan, 0, 3])
    group = np.array([0, 0, 4, 4, 5, 7, 7, 8, 8, 9, 9])
    assert list(in_unsorted_groups(values, group)) == [2, 3, 5, 6, 7, 8]
