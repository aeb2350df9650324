from types import SimpleNamespace

import numpy as np
import pytest

from planogram import InputError
from planogram.scratch import Scratch


def test_a_view_is_copied_so_that_it_pins_nothing():
    whole = np.arange(100)
    assert Scratch().keep(whole) is whole
    kept = Scratch().keep(whole[:10])
    assert (kept.tolist(), np.shares_memory(kept, whole)) == (list(range(10)), False)


def test_a_full_disk_is_named(monkeypatch):
    monkeypatch.setattr("shutil.disk_usage", lambda _: SimpleNamespace(free=1_000))
    with pytest.raises(InputError, match="TMPDIR"):
        Scratch(on_disk=True).empty((1_000,), "f8")
