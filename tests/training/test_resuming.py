"""A crash costs only time: the resumed model is the one that an unbroken job makes."""

import pytest

import planogram
from planogram.simulation.layout_shop import LayoutShop
from planogram.training import loop


def saved(model, folder):
    model.save(folder)
    return [(folder / name).read_bytes() for name in ("weights.safetensors", "training.jsonl")]


def assert_resumes_exactly(train, stage, folder, monkeypatch):
    def crash(line):
        if line["stage"] == stage:
            raise KeyboardInterrupt

    monkeypatch.setattr(loop, "SECONDS_BETWEEN_CHECKPOINTS", 0)
    with pytest.raises(KeyboardInterrupt):
        train(checkpoints=folder / "checkpoints", callback=crash)
    assert any(folder.glob(f"checkpoints/*/{stage}.safetensors"))
    resumed = train(checkpoints=folder / "checkpoints")
    assert saved(resumed, folder / "resumed") == saved(train(), folder / "unbroken")


@pytest.mark.parametrize("stage", ["pisdr", "critic"])
def test_a_reranker_resumes_with_the_same_dropout(stage, tmp_path, monkeypatch):
    log = planogram.read_log(planogram.simulate(60))

    def train(**how):
        return planogram.train_reranker(log, method="pisdr", settings={"epochs": 2}, **how)

    assert_resumes_exactly(train, stage, tmp_path, monkeypatch)


def test_a_q_network_resumes_with_the_same_target_and_batches(tmp_path, monkeypatch):
    log = planogram.read_log(LayoutShop("mixed").log(200, "uniform"))

    def train(**how):
        settings = {"steps": 60, "width": 16, "target_every": 25}
        return planogram.train_layout(log, method="dqn", settings=settings, **how)

    assert_resumes_exactly(train, "q", tmp_path, monkeypatch)
