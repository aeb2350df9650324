import numpy as np
import pytest

from planogram.arrays import stable_order
from planogram.codes import mapped


@pytest.mark.parametrize("mask", [0, 0xFF, 0xFFFF_FFFF, 0x3_0000_0003, 2**63 - 1])
@pytest.mark.parametrize("size", [0, 7, 5_000])
def test_radix_and_hashing_agree_with_plain_numpy(mask, size):
    keys = np.random.default_rng(0).integers(2**63, size=size) & mask
    np.testing.assert_array_equal(stable_order(keys), keys.argsort(kind="stable"))
    np.testing.assert_array_equal(mapped(np.sqrt, keys), np.sqrt(keys))
