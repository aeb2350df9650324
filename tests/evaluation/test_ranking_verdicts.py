import json

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
import pyarrow.parquet as pq
import pytest
from typer.testing import CliRunner

import planogram
from planogram import InputError, evaluate
from planogram.cli import app
from planogram.evaluation.position import PositionCurve
from planogram.evaluation.ranking import ScoredShard, judge_rankings
from planogram.evaluation.ranking_lift import Moves, Reordering
from planogram.evaluation.ranking_pages import LoggedPages
from planogram.simulation.shop import Shop


def scored(log, scores):
    ids = log.select(["page_id", "item_id"])
    return ids.append_column("predicted_score", pa.array(scores, pa.float64()))


def replaced(table, name, values):
    return table.set_column(table.column_names.index(name), name, pa.array(values))


def play(sessions=1_000, **settings):
    return Shop(settings={"few_features": True, "randomized": 0.2, **settings}).play(sessions)


@pytest.fixture(scope="module")
def sample():
    return play()


@pytest.fixture(scope="module")
def log(sample):
    return planogram.read_log(sample.log)


@pytest.fixture(scope="module")
def oracle(sample):
    return scored(sample.log, sample.oracle_scores())


@pytest.fixture(scope="module")
def result(oracle, log):
    return evaluate(oracle, log, by="device")


def test_estimators_match_the_sums_worked_out_on_paper():
    # With attention 1, 1/2, 1/3, both pages are reversed; the second was shuffled.
    rows = {
        "page_id": [1, 1, 1, 2, 2, 2],
        "item_id": list("abcabc"),
        "randomized": [False] * 3 + [True] * 3,
        "click": [1, 0, 1, 0, 0, 1],
    }
    (shard,) = planogram.read_log(pa.table(rows)).shards()
    pages = LoggedPages(shard, {"click": 2.0})
    new_slots = pages.new_slots(pages.column("position").astype(float), np.zeros(6))
    moves = Moves.of(pages, new_slots, np.ones(2, bool))
    curve = PositionCurve(True, 0, np.eye(14)[0], 1e-12 * np.eye(14))

    assert Reordering(moves, curve, "ips").value().estimate == pytest.approx(1 / 3 + 3 + 3)
    assert Reordering(moves, curve, "dr").value().estimate == pytest.approx(1 / 3 + 3 + 18 / 11)


def test_a_better_order_is_called_better_though_the_metrics_favour_the_log(sample, oracle, result):
    assert result.verdict == "better"
    assert result.lift.low < sample.lift(oracle) < result.lift.high
    assert result.estimators["logged"].estimate == pytest.approx(
        pc.sum(sample.log["click"]).as_py() / len(sample.pages)
    )
    expected = planogram.ranking_metrics(oracle.append_column("click", sample.log["click"]))
    assert result.metrics == pytest.approx({name: expected[name] for name in result.metrics})
    assert result.logged_metrics["ndcg@5"] > result.metrics["ndcg@5"]
    assert result.pages_without_click == expected["pages_without_click"]


def test_a_worse_order_is_called_worse(sample, log):
    scores = -sample.true_scores()
    result = evaluate(scored(sample.log, scores), log)
    assert result.verdict == "worse"
    assert result.lift.low < sample.lift(scores) < result.lift.high


def test_weighted_rewards_of_the_size_of_revenue(sample, log):
    reward = {"click": 1, "revenue": 0.1}
    scores = sample.true_scores(reward)
    result = evaluate(scored(sample.log, scores), log, reward=reward)
    assert result.reward == reward
    assert 0 < result.lift.low < sample.lift(scores, reward) < result.lift.high


def test_segments_share_out_the_pages_and_samples_show_both_orders(sample, result):
    for column in ("device", "page number"):
        assert sum(s.pages for s in result.segments if s.column == column) == len(sample.pages)
    first, *_, last = (s for s in result.segments if s.column == "page number")
    assert (first.value, first.pages, last.value) == ("1", 1_000, "5+")
    for page in result.samples:
        assert [item.logged_position for item in page.items] == list(range(1, 13))
        assert sorted(item.predicted_position for item in page.items) == list(range(1, 13))
    assert len(result.samples) == 3


def test_row_order_and_sharding_change_nothing(sample, oracle, log, result):
    rng = np.random.default_rng(0)
    mixed = [table.take(rng.permutation(len(table))) for table in (oracle, sample.log)]
    assert evaluate(*mixed, by="device").to_dict() == result.to_dict()

    shards = (ScoredShard(shard, oracle.take(shard["_row"])) for shard in log.shards(9_000))
    sharded = judge_rankings(shards, {"click": 1.0})
    assert (sharded.lift.low, sharded.lift.high) == pytest.approx(
        (result.lift.low, result.lift.high)
    )
    assert sharded.metrics == pytest.approx(result.metrics)


def test_without_randomized_pages_the_interval_spans_the_plausible_curves():
    sample = play(randomized=0, upstream_insight=1.0)
    log = planogram.read_log(sample.log)
    position = sample.log["position"].to_numpy()
    reverse = evaluate(scored(sample.log, position), log)
    assert reverse.verdict == "unclear"
    assert reverse.lift.low < sample.lift(position) < 0
    assert "randomized" in reverse.reason
    assert len(reverse.scenarios) == 5

    same = evaluate(scored(sample.log, -position), log)
    assert (same.verdict, same.lift.low, same.lift.high) == ("unclear", 0, 0)


def test_no_gain_is_claimed_where_position_does_not_matter():
    sample = play(position_bias=0)
    result = evaluate(scored(sample.log, sample.true_scores()), sample.log)
    assert result.verdict == "unclear"
    assert result.lift.low < 0 < result.lift.high


def test_promoting_candidates_that_were_never_shown_gets_no_verdict():
    sample = play(unshown=6)
    scores = sample.log["position"].to_numpy()
    result = evaluate(scored(sample.log, scores), sample.log)
    assert result.verdict == "unclear"
    assert "never showed" in result.reason
    assert result.lift.low < sample.lift(scores) < result.lift.high


def test_unknown_outcomes_are_left_out_and_not_read_as_misses(sample, oracle):
    late = np.arange(len(sample.log)) >= len(sample.log) - 1_200
    click = pa.array(sample.log["click"].to_numpy(), mask=late)
    log = planogram.read_log(replaced(sample.log, "click", click), empty={"click": "unknown"})
    result = evaluate(oracle, log)
    assert result.pages == len(sample.pages) - 100
    assert result.lift == evaluate(oracle, sample.log.filter(~late)).lift


def test_a_thin_log_gets_no_verdict(sample, oracle):
    result = evaluate(oracle, sample.log.slice(0, 600))
    assert result.verdict == "unclear"
    assert "longer log" in result.reason


def test_pages_that_the_model_trained_on_are_never_judged(sample, tmp_path):
    train, test = sample.split(0.5)
    planogram.train_reranker(train.log, method="lambdamart").save(tmp_path / "model")

    seen = evaluate(tmp_path / "model", train.log)
    assert (seen.verdict, seen.lift) == ("unclear", None)
    assert "trained on" in seen.reason

    mixed = evaluate(tmp_path / "model", sample.log)
    assert (mixed.pages, mixed.pages_trained_on) == (len(test.pages), len(train.pages))


@pytest.mark.parametrize(
    ("change", "options", "message"),
    [
        (lambda table: table.slice(12), {}, "no score for some shown items"),
        (lambda table: pa.concat_tables([table, table[:1]]), {}, "several rows for one item"),
        (lambda table: table.drop_columns("page_id"), {}, "no page_id column"),
        (lambda table: table.drop_columns("predicted_score"), {}, "neither a saved model"),
        (lambda table: table.append_column("predicted_layout", table[0]), {}, "--task"),
        (lambda table: table, {"by": "colour"}, "no such column"),
        (lambda table: table, {"by": "category"}, "differs between the items"),
    ],
)
def test_bad_input_names_the_cause(oracle, log, change, options, message):
    with pytest.raises(InputError, match=message):
        evaluate(change(oracle), log, **options)


def test_the_command_prints_what_python_returns(sample, oracle, result, tmp_path):
    pyarrow.csv.write_csv(oracle.rename_columns({"item_id": "sku"}), tmp_path / "scores.csv")
    pq.write_table(sample.log.rename_columns({"item_id": "sku"}), tmp_path / "log.parquet")
    paths = [str(tmp_path / name) for name in ("scores.csv", "log.parquet")]
    command = ["evaluate", *paths, "--column", "item_id=sku", "--by", "device"]

    assert json.loads(CliRunner().invoke(app, [*command, "--json"]).stdout) == result.to_dict()
    assert CliRunner().invoke(app, command).stdout.startswith("Verdict: better.")
