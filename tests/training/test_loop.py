from itertools import count

import pytest
import torch

from planogram.training import loop
from planogram.training.loop import Plan, fit
from planogram.training.run import Run


def train(run, plan, validate=None, crash_at=None):
    """Fit y = 3x, and return the model with the steps that ran."""
    torch.manual_seed(0)
    model, steps = torch.nn.Linear(1, 1), []

    def loss(step):
        if step == crash_at:
            raise KeyboardInterrupt
        steps.append(step)
        x = torch.randn(16, 1, generator=torch.Generator().manual_seed(step))
        return (model(x) - 3 * x).square().mean()

    check = validate and (lambda: validate(model))
    fit(model, stage="line", run=run, plan=plan, batches=count, loss=loss, validate=check)
    return model, steps


def test_it_stops_when_patience_runs_out_and_keeps_the_best_weights():
    plan = Plan(steps=500, check_every=5, learning_rate=0.02, patience=2)
    model, steps = train(Run(), plan, validate=lambda model: -abs(model.weight.item() - 1))
    assert model.weight.item() == pytest.approx(1, abs=0.06)
    assert len(steps) < 100


def test_a_crashed_job_resumes_to_the_same_weights(tmp_path, monkeypatch):
    monkeypatch.setattr(loop, "SECONDS_BETWEEN_CHECKPOINTS", 0)
    plan, folder = (
        Plan(steps=30, check_every=10, learning_rate=0.1, averaging=0.9),
        tmp_path / "kept",
    )

    def attempt(job, crash_at=None):
        run = Run()
        with run.resumable(folder, job):
            return train(run, plan, crash_at=crash_at)

    with pytest.raises(KeyboardInterrupt):
        attempt("this job", crash_at=17)
    assert attempt("another job")[1][0] == 0
    resumed, steps = attempt("this job")
    assert steps == list(range(17, 30))
    assert resumed.weight.item() == train(Run(), plan)[0].weight.item()
    assert not folder.exists()


def test_the_callback_hears_each_check():
    heard = []
    train(Run(callback=heard.append), Plan(steps=20, check_every=10), validate=lambda _: 1.0)
    assert [(line["stage"], line["step"], line["validation"]) for line in heard] == [
        ("line", 10, 1.0),
        ("line", 20, 1.0),
    ]
