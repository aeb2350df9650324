import json

import numpy as np
import pyarrow.parquet as pq
import pytest
from scipy import stats
from typer.testing import CliRunner

import planogram
from planogram.cli import app
from planogram.rerank import compare, train
from planogram.rerank.standings import LOGGED, METRICS, Entry, Marks, tabulate
from planogram.simulation.layout_shop import LayoutShop

BRIEF = {"epochs": 0.5, "width": 8, "trees": 5}


@pytest.fixture(scope="module")
def table():
    return planogram.simulate(150, settings={"visits": 2, "short_pages": 0.2, "unshown": 2})


@pytest.fixture(scope="module")
def log(table):
    return planogram.read_log(table)


def rows_of(result):
    return {row.method: row for row in result.results}


def count_calls(monkeypatch, module, name):
    calls, original = [], getattr(module, name)
    monkeypatch.setattr(module, name, lambda *given: calls.append(given) or original(*given))
    return calls


def test_a_row_is_what_training_and_evaluating_by_hand_give(log):
    rows = rows_of(planogram.compare_rerankers(log, methods="lambdamart", seeds=2))
    earlier, later = log.split(0.2)
    models = [planogram.train_reranker(earlier, method="lambdamart", seed=seed) for seed in (0, 1)]
    judged = [planogram.evaluate(model, later, curve_log=earlier) for model in models]
    own = rows["lambdamart"]
    assert own.by_seed == pytest.approx([each.metrics["ndcg@5"] for each in judged])
    assert own.lift.estimate == pytest.approx(np.mean([each.lift.estimate for each in judged]))
    for name in METRICS:
        mean, logged = (
            np.mean([each.metrics[name] for each in judged]),
            judged[0].logged_metrics[name],
        )
        assert own.metrics[name].estimate == pytest.approx(mean)
        assert rows[LOGGED].metrics[name].estimate == pytest.approx(logged)
        assert own.against_logged[name].estimate == pytest.approx(mean - logged, abs=1e-6)


def entry(*seeds, pages=1):
    columns = (np.tile(np.asarray(values, "f8")[:, None], len(METRICS)) for values in seeds)
    return Entry([Marks(pages * values, np.full(values.shape, pages)) for values in columns])


def test_differences_are_paired_and_an_owners_pages_count_once():
    rng = np.random.default_rng(0)
    logged = rng.random(30)
    better = logged + rng.normal(0.05, 0.02, 30)
    best, last = tabulate({LOGGED: entry(logged, pages=7), "new": entry(better, pages=7)})
    gain, expected = best.against_logged["map@3"], stats.ttest_rel(better, logged)
    assert (best.method, best.against_best) == ("new", {})
    assert (gain.low, gain.high) == pytest.approx(tuple(expected.confidence_interval()))
    assert last.against_best["map@3"].high == pytest.approx(-gain.low)


def test_seeds_that_disagree_widen_the_interval():
    logged = np.linspace(0.1, 0.6, 1_000)
    entries = {LOGGED: entry(logged), "new": entry(logged - 0.1, logged + 0.2)}
    gain = tabulate(entries)[0].against_logged["auc"]
    assert (gain.estimate, gain.high) == pytest.approx((0.05, 0.05 + 1.96 * 0.15), abs=1e-3)


def test_the_papers_protocol_shares_features_and_initial_lists(log, monkeypatch):
    built = count_calls(monkeypatch, compare, "build_dataset")
    ranked = count_calls(monkeypatch, train, "rank_initially")
    result = planogram.compare_rerankers(
        log, methods=["lambdamart", "prm"], seeds=2, settings=BRIEF, paper=True
    )
    assert (len(built), len(ranked), result.initial_ranker) == (1, 1, "lambdamart")
    later = log.split(0.2)[1].to_arrow().to_pandas().query("shown")
    by_hand = planogram.ranking_metrics(
        later.assign(predicted_score=-later["position"]), convention="librerank"
    )
    assert rows_of(result)[LOGGED].metrics["map@5"].estimate == pytest.approx(by_hand["map@5"])
    assert result.test_pages == later["page_id"].nunique()


def test_ablations_switch_off_one_part_each_and_settings_go_where_they_fit():
    chosen = compare.contenders("lambdamart", BRIEF, ablations=True)
    assert list(chosen) == ["lambdamart", "pisdr", *compare.ABLATIONS]
    assert chosen["lambdamart"].settings.trees == 5
    parts = {
        name: (s.pretrain, s.page_transformer, s.item_transformer, s.critic_weight > 0, s.width)
        for name, (method, s) in chosen.items()
        if method == "pisdr"
    }
    assert parts == {
        "pisdr": (True, True, True, True, 8),
        "pisdr -SLPE": (False, True, True, True, 8),
        "pisdr -GPSD": (True, False, True, True, 8),
        "pisdr -STDM": (True, False, False, True, 8),
        "pisdr -critic": (True, True, True, False, 8),
    }


def test_test_pages_that_were_trained_on_are_left_out(log):
    earlier, later = log.split(0.3)
    fresh, mixed = (
        planogram.compare_rerankers(earlier, test=test, methods="lambdamart", seeds=1)
        for test in (later, log)
    )
    assert mixed.test_pages == fresh.test_pages
    assert rows_of(mixed)["lambdamart"].by_seed == pytest.approx(
        rows_of(fresh)["lambdamart"].by_seed
    )
    assert any("were trained on" in line for line in mixed.caveats)
    with pytest.raises(planogram.InputError, match="trained on"):
        planogram.compare_rerankers(log, test=later, methods="lambdamart", seeds=1)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"methods": "prm,pmr"}, "Unknown re-rank method 'pmr'"),
        ({"methods": ","}, "at least one"),
        ({"seeds": 0}, "1 seed or more"),
        ({"methods": "prm", "settings": {"trees": 5}}, "setting 'trees'"),
        ({"settings": {"epochs": -1}}, "epochs"),
        ({"test": "no-such-file.csv"}, "no-such-file"),
    ],
)
def test_bad_arguments_are_refused_before_any_training(log, arguments, message, monkeypatch):
    monkeypatch.delattr(compare, "build_dataset")
    with pytest.raises(planogram.InputError, match=message):
        planogram.compare_rerankers(log, **arguments)


def test_the_command_prints_tables_or_json(table, tmp_path):
    pq.write_table(table, tmp_path / "log.parquet")
    pq.write_table(planogram.simulate(40, seed=1), tmp_path / "later.parquet")
    command = ["compare", "rerank", str(tmp_path / "log.parquet"), "--methods", "lambdamart"]
    command += ["--seeds", "1", "--test", str(tmp_path / "later.parquet"), "--set", "trees=5"]
    text, as_json = (CliRunner().invoke(app, command + extra).stdout for extra in ([], ["--json"]))
    rows = {row["method"]: row for row in json.loads(as_json)["results"]}
    assert rows.keys() == {"lambdamart", LOGGED}
    assert rows["lambdamart"]["seconds"] > 0
    for name in METRICS:
        assert name.upper() in text
        assert f"{rows['lambdamart']['metrics'][name]['estimate']:.4f}" in text


def test_the_layout_command_needs_either_a_log_or_the_papers_shop(tmp_path):
    path = tmp_path / "log.parquet"
    pq.write_table(LayoutShop().log(400), path)
    command = ["compare", "layout", "--methods", "blr,random"]
    text = CliRunner().invoke(app, [*command, str(path)]).stdout
    for row in planogram.compare_layouts(path, methods="blr,random").results:
        assert f"{row.lift.estimate:+.1%}" in text
    for wrong in ([], [str(path), "--paper"]):
        assert isinstance(CliRunner().invoke(app, command + wrong).exception, planogram.InputError)
