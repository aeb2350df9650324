"""One epoch of allRank's own loader, model and training step. Runs in allRank's environment."""

import json
import sys
import time
from unittest.mock import MagicMock

import numpy as np
import scipy.sparse
import torch

# allRank imports these for cloud storage and for chaining two transforms. Neither is used here.
for unused in ("gcsfs", "pkg_resources", "torchvision", "torchvision.transforms"):
    sys.modules[unused] = MagicMock()

from allrank.config import PositionalEncoding, TransformerConfig  # noqa: E402
from allrank.data import dataset_loading as loading  # noqa: E402
from allrank.models.losses import listNet  # noqa: E402
from allrank.models.model import make_model  # noqa: E402
from allrank.training.train_utils import loss_batch  # noqa: E402


def main(path, width, layers, heads, pages_per_batch, threads):
    torch.set_num_threads(threads)
    rows = np.load(path)
    features, longest = rows["features"], int(np.bincount(rows["page"]).max())
    pad, to_tensor = loading.FixLength(longest), loading.ToTensor()
    data = loading.LibSVMDataset(
        scipy.sparse.csr_matrix(features), rows["click"], rows["page"], lambda x: to_tensor(pad(x))
    )
    model = make_model(
        {"sizes": [width], "input_norm": False, "activation": None, "dropout": 0},
        TransformerConfig(layers, 2 * width, heads, PositionalEncoding("learned", longest), 0.0),
        {"d_output": 1},
        features.shape[1],
    )
    optimizer, seconds = torch.optim.Adam(model.parameters()), []
    for workers in (0, 1):
        loader, _ = loading.create_data_loaders(data, data, workers, pages_per_batch)
        began = time.perf_counter()
        for batch in loader:
            loss_batch(model, listNet, *batch, None, optimizer)
        seconds.append(time.perf_counter() - began)
    print(json.dumps(len(features) / min(seconds)))


if __name__ == "__main__":
    main(sys.argv[1], *map(int, sys.argv[2:]))
