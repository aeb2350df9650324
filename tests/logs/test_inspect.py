import json

import numpy as np
import pandas as pd
import pytest
from typer.testing import CliRunner

from planogram import inspect
from planogram.cli import app


def codes(log, **options):
    return {finding.code for finding in inspect(log, **options).findings}


def test_the_command_counts_as_pandas_does(items, as_csv, tmp_path):
    (tmp_path / "log.csv").write_text(as_csv(items.rename(columns={"click": "hit"})))
    command = ["inspect", str(tmp_path / "log.csv"), "--column", "click=hit"]
    found = json.loads(CliRunner().invoke(app, [*command, "--json"]).stdout)
    assert [found[size] for size in ("rows", "pages", "sessions", "users")] == [320, 80, 40, 25]
    assert found["outcomes"][0]["rate"] == pytest.approx(items.click.mean())
    rates = items.groupby("position").click.mean()
    assert {p["position"]: p["rate"] for p in found["positions"]} == pytest.approx(rates.to_dict())
    brand = next(column for column in found["columns"] if column["column"] == "brand")
    assert brand["missing"] == pytest.approx(items.brand.isna().mean())
    assert [s["task"] for s in found["supports"] if s["supported"]] == ["re-ranking"]
    assert "Nothing looks wrong." in CliRunner().invoke(app, command).stdout


@pytest.mark.parametrize(
    ("spoil", "code"),
    [
        (lambda f: pd.concat([f, f[:1]]), "duplicates"),
        (lambda f: f.assign(dwell=f.click * 9.5), "outcome_in_disguise"),
        (lambda f: f.assign(shown=f.position < 4), "orphan_events"),
        (lambda f: f.assign(revenue=5.0), "page_outcome_repeated"),
        (lambda f: f.assign(click=f.click.mask(f.position == 4)), "ambiguous_outcome"),
        (lambda f: f.assign(click_at=f.timestamp - pd.Timedelta("2h")), "outcome_before_page"),
        (lambda f: f.assign(page_id=f.page_id.mask(f.index == 0)), "empty_page_id"),
        (lambda f: f.drop(columns="click"), "no_outcome"),
    ],
)
def test_each_fault_of_an_item_log_is_found(items, spoil, code):
    assert codes(spoil(items)) == {code}


@pytest.mark.parametrize(
    ("spoil", "expected"),
    [
        (lambda f: f, set()),
        (lambda f: pd.concat([f, f[:1]]), {"duplicates"}),
        (lambda f: f.assign(session_id=f.session_id.mask(f.index < 120, "bot")), {"bot_sessions"}),
        (lambda f: f.assign(page_id=f.index // 2), {"duplicates"}),
        (lambda f: f.assign(propensity=0.2), {"propensities_disagree"}),
        (lambda f: f.assign(propensity=0.9), {"propensities_disagree"}),
        (lambda f: f.drop(columns="allowed_layouts").replace("list", "Grid"), {"layouts_alike"}),
    ],
)
def test_each_fault_of_a_layout_log_is_found(layouts, spoil, expected):
    assert codes(spoil(layouts)) == expected


@pytest.mark.parametrize("seed", range(3))
def test_true_propensities_of_a_skewed_logger_pass(seed):
    random = np.random.default_rng(seed)
    chances = random.dirichlet([0.3] * 4, 5000)
    shown = (chances.cumsum(1) < random.random((5000, 1))).sum(1)
    frame = pd.DataFrame({"layout": shown, "propensity": chances[range(5000), shown], "reward": 1})
    assert codes(frame) == set()


def test_a_missing_role_comes_with_its_option(items):
    found = inspect(items.rename(columns={"page_id": "search_id", "user_id": "customer"}))
    advice = " ".join(finding.message for finding in found.findings)
    assert "--column page_id=search_id" in advice
    assert "--column user_id=customer" in advice


def test_a_click_under_another_name_is_not_offered_as_a_feature(items):
    bought = items.click * (items.index % 2)
    found = inspect(items.rename(columns={"click": "clicked"}).assign(purchase=bought))
    assert all("--column click=clicked" in finding.message for finding in found.findings)
    assert len(found.findings) == 2


def test_a_logger_that_never_explores_supports_no_verdict(layouts):
    def verdict(frame):
        return next(s for s in inspect(frame).supports if s.task == "layout verdict")

    assert verdict(layouts).supported
    assert "at random" in verdict(layouts.assign(propensity=1.0)).reason
