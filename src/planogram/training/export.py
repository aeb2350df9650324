"""A trained network as an ONNX graph."""

import copy
import io
import warnings
from collections.abc import Mapping, Sequence

import torch
from torch import Tensor, nn


def to_onnx(model: nn.Module, example: Mapping[str, Tensor], outputs: Sequence[str]) -> bytes:
    """Trace `model(*example.values())`, with every axis of every input left free.

    A trace unrolls Python loops and branches, so `model` may have none that depend on a size.
    """
    graph = io.BytesIO()
    free_axes = {
        name: {axis: f"{name}_{axis}" for axis in range(tensor.ndim)}
        for name, tensor in example.items()
    }
    with warnings.catch_warnings(), torch.no_grad():
        # The tracing exporter is deprecated, but takes one second where its successor takes ten.
        warnings.simplefilter("ignore")
        torch.onnx.export(
            copy.deepcopy(model).cpu().eval(),
            tuple(tensor.cpu() for tensor in example.values()),
            graph,  # type: ignore[arg-type]
            input_names=list(example),
            output_names=list(outputs),
            dynamic_axes=free_axes,
            opset_version=18,
            dynamo=False,
        )
    return graph.getvalue()
