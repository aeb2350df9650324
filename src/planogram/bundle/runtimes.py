"""Running saved graphs and trees, without torch."""

from collections.abc import Mapping
from typing import TYPE_CHECKING

import onnxruntime

from planogram.arrays import Array

if TYPE_CHECKING:
    import lightgbm


class Graph:
    """An ONNX graph. It runs on the calling thread; callers with many batches use several."""

    def __init__(self, saved: bytes) -> None:
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = 1
        options.log_severity_level = 3
        options.enable_mem_pattern = False  # it keeps a plan for each input shape, without bound
        self._session = onnxruntime.InferenceSession(saved, options, ["CPUExecutionProvider"])
        self._inputs = [graph_input.name for graph_input in self._session.get_inputs()]

    def __call__(self, arrays: Mapping[str, Array]) -> list[Array]:
        """Every output, from those of `arrays` that the graph reads."""
        outputs: list[Array] = self._session.run(
            None, {name: arrays[name] for name in self._inputs}
        )
        return outputs


def load_trees(saved: bytes) -> "lightgbm.Booster":
    import lightgbm  # slow to import, and many models have no trees

    return lightgbm.Booster(model_str=saved.decode())
