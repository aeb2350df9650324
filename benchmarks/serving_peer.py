"""The default models behind FastAPI, pandas and eager PyTorch, as a team would first write it.

It trains the models, saves them for `planogram serve`, and serves the live PyTorch module. Sessions
are DataFrames in this one process. It borrows planogram's feature code, so that the scores are the
same, and keeps no item counters, drift counts or shared state; all of that is in its favour.
"""

import json
import sys
from pathlib import Path
from typing import Any
from unittest.mock import patch

import pandas as pd
import pyarrow as pa
import torch
import uvicorn
from fastapi import FastAPI
from pydantic import BaseModel

import planogram
from benchmarks.serving_harness import shop_of
from planogram.features.counters import Counters
from planogram.features.pages import KEPT_PAGES, Pages
from planogram.rerank import neural


class Page(BaseModel):
    session_id: str
    page_id: str
    user_id: str | None = None
    context: dict[str, Any]
    items: list[dict[str, Any]]
    allowed_layouts: list[str]


class Feedback(BaseModel):
    session_id: str
    page_id: str
    item_id: str
    outcomes: dict[str, float]


def train(folder, sessions):
    log = shop_of(50).play(sessions, seed=1).log
    with patch.object(neural, "to_onnx", wraps=neural.to_onnx) as export:
        planogram.train_reranker(log).save(folder / "reranker")
    planogram.train_layout(log).save(folder / "policy")
    module, example = export.call_args.args[0].eval(), export.call_args.args[1]

    @torch.inference_mode()
    def eager(arrays):
        return [module(*(torch.from_numpy(arrays[name]) for name in example)).numpy()]

    with patch("planogram.bundle.scorers.Graph", lambda _: eager):
        return planogram.load(folder / "reranker"), planogram.load(folder / "policy")


def create_app(reranker, policy, log):
    app, sessions = FastAPI(), {}
    no_counts = Counters.empty(len(reranker.columns.outcomes))

    def as_pages(frame, model):
        return Pages.from_shard(pa.Table.from_pandas(frame, preserve_index=False), model.columns)

    @app.post("/v1/decide")
    async def decide(page: Page):
        slots = range(1, len(page.items) + 1)
        frame = pd.DataFrame(page.items).assign(
            **page.context,
            _owner=f"s:{page.session_id}",
            _first=[slot == 1 for slot in slots],
            session_id=page.session_id,
            page_id=page.page_id,
            timestamp=pd.Timestamp.now("UTC").as_unit("us"),
            position=slots,
            initial_position=slots,
            shown=True,
            randomized=False,
            layout="",
            click=0.0,
        )
        earlier = sessions.setdefault(page.session_id, {})
        history = pd.concat([*list(earlier.values())[-KEPT_PAGES:], frame], ignore_index=True)
        layout = policy.choose_last(as_pages(history, policy), page.allowed_layouts)
        history.loc[history["page_id"] == page.page_id, "layout"] = frame["layout"] = layout
        frame["score"] = reranker.score_last(as_pages(history, reranker), no_counts)
        frame["position"] = frame["score"].rank(method="first", ascending=False).astype(int)
        earlier[page.page_id] = frame
        items = frame.sort_values("position")[["item_id", "score"]].to_dict("records")
        answer = {"page_id": page.page_id, "layout": layout, "propensity": 1.0, "items": items}
        print(json.dumps({**page.model_dump(), "answer": answer}), file=log, flush=True)
        return answer

    @app.post("/v1/feedback")
    async def feedback(event: Feedback):
        frame = sessions[event.session_id][event.page_id]
        frame.loc[frame["item_id"] == event.item_id, "click"] = event.outcomes["click"]
        print(event.model_dump_json(), file=log, flush=True)
        return {}

    return app


if __name__ == "__main__":
    folder, port, sessions = Path(sys.argv[1]), int(sys.argv[2]), int(sys.argv[3])
    models = train(folder, sessions)
    torch.set_num_threads(1)
    with (folder / "peer.jsonl").open("w") as log:
        uvicorn.run(create_app(*models, log), host="127.0.0.1", port=port, log_level="warning")
