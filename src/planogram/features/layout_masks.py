"""Which layouts each page allows."""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from planogram.arrays import Array, group_of


def allowed_layouts(pages: pa.Table, layouts: Sequence[str]) -> Array:
    """[layout, page]. A page with no list, or an empty one, allows them all."""
    if "allowed_layouts" not in pages.column_names:
        return np.ones((len(layouts), len(pages)), bool)
    lists = pages["allowed_layouts"].combine_chunks()
    sizes = pc.list_value_length(lists).fill_null(0).to_numpy()
    named = pc.index_in(lists.flatten(), pa.array(layouts)).fill_null(len(layouts)).to_numpy()
    allowed = np.tile(sizes == 0, (len(layouts) + 1, 1))
    allowed[named, group_of(sizes)] = True
    return allowed[:-1]
