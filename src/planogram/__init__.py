"""Learn page layouts and item order from logs, judge them before launch, and serve them."""

from importlib import import_module
from typing import Any

# Loaded on first use, so that the command line and the server start without torch.
_HOMES = {
    "Decider": "serving.decider",
    "InputError": "errors",
    "Log": "logs.log",
    "abtest": "evaluation.experiment",
    "compare_layouts": "layout.compare",
    "compare_rerankers": "rerank.compare",
    "evaluate": "evaluation.judge",
    "import_log": "logs.importers",
    "inspect": "logs.inspection",
    "load": "bundle.loading",
    "ranking_metrics": "evaluation.metrics",
    "read_log": "logs.reading",
    "simulate": "simulation.shop",
    "train_layout": "layout.train",
    "train_reranker": "rerank.train",
}
__all__ = list(_HOMES)


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'planogram' has no attribute {name!r}")
    return getattr(import_module(f"planogram.{_HOMES[name]}"), name)
