"""Opening a saved model."""

from pathlib import Path

import msgspec

from planogram.bundle.archive import damaged, read_bundle
from planogram.bundle.layout_policy import LayoutPolicy
from planogram.bundle.reranker import Reranker


def load(path: str | Path) -> Reranker | LayoutPolicy:
    """Load the model that `train` or `save` wrote at `path`."""
    manifest, files = read_bundle(path)
    kind = Reranker if manifest.task == "rerank" else LayoutPolicy
    try:
        return kind(manifest, files)
    except (msgspec.ValidationError, KeyError) as error:
        raise damaged(path, f"its manifest does not match its files ({error})") from error
