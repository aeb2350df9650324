"""What reports say and draw, for results whose right reading is known."""

import re
from xml.etree import ElementTree

import numpy as np
import pandas as pd
import pytest

import planogram
from planogram import InputError
from planogram.evaluation.layout.result import LayoutEvaluation
from planogram.evaluation.result import Interval, Segment
from planogram.evaluation.usual_segments import usual_segments
from planogram.layout.paper_table import PaperCell, PaperTable
from planogram.reports.document import chapter_of
from planogram.reports.permutation import permutation_importances
from planogram.reports.row_charts import Estimate, bars, commonest, intervals, shares
from planogram.reports.wording import AMOUNT, LIFT


def evaluation(verdict, lift, **more):
    sizes = {"reward": {"revenue": 1}, "pages": 900, "sessions": 300}
    return LayoutEvaluation(
        task="layout", verdict=verdict, reason="So.", lift=lift, **sizes, **more
    )


def cheap_items_win(pages, seed):
    random, count = np.random.default_rng(seed), pages * 6
    price = random.random(count)
    return pd.DataFrame(
        {
            "page_id": [f"{seed}-{row // 6}" for row in range(count)],
            "item_id": random.integers(10**9, size=count),
            "device": random.choice(["phone", "desktop"], pages).repeat(6),
            "town": random.choice(list("abcdefghijkl"), pages).repeat(6),
            "colour": random.choice(["red", "blue"], count),
            "weight": random.random(count),
            "price": price,
            "click": (random.random(count) < 0.8 * (1 - price) ** 3).astype(int),
        }
    )


@pytest.fixture(scope="module")
def network():
    return planogram.train_reranker(
        cheap_items_win(1500, 0), method="setrank", settings={"epochs": 4}
    )


@pytest.mark.parametrize(
    ("verdict", "lift", "headline"),
    [
        ("better", Interval(0.123, 0.05, 0.2), "would raise revenue per session by about 12.3%."),
        (
            "worse",
            Interval(-0.0042, -0.01, -0.001),
            "would lower revenue per session by about 0.42%.",
        ),
        ("better", None, "would raise revenue per session."),
        ("unclear", Interval(0.3, 0.1, 0.5), "cannot tell"),
        ("unclear", None, "cannot tell"),
    ],
)
def test_the_headline_follows_the_verdict(verdict, lift, headline):
    chapter = chapter_of(evaluation(verdict, lift))
    assert headline in chapter.headline
    assert chapter.tone == verdict


def test_a_withheld_verdict_paints_nothing_as_a_gain():
    gain = Interval(0.3, 0.1, 0.5)
    parts = [Segment("device", "phone", 500, gain)]
    assert 'fill="var(--better)"' in evaluation("better", gain, segments=parts)._repr_html_()
    assert 'fill="var(--better)"' not in evaluation("unclear", gain, segments=parts)._repr_html_()


@pytest.mark.parametrize(
    ("rate", "users", "headline"),
    [
        (0.6, 1000, "“new” raises clicks per session"),
        (0.1, 1000, "Keep “control”"),
        (0.3, 1000, "no variant is clearly better"),
        (0.6, 500, "cannot be trusted"),
    ],
)
def test_an_experiment_s_headline(rate, users, headline):
    arms = [("control", 0.3, 1000), ("new", rate, users)]
    rows = [(name, int(user < share * size)) for name, share, size in arms for user in range(size)]
    result = planogram.abtest(pd.DataFrame(rows, columns=["variant", "click"]))
    assert headline in chapter_of(result).headline


def test_a_faulty_log_is_not_called_ready():
    log = pd.DataFrame({"layout": ["a", "b"] * 9, "propensity": 0.5, "click": [0, 0, 1] * 6})
    assert chapter_of(planogram.inspect(log)).headline == "This log can train a layout policy."
    assert "1 error" in chapter_of(planogram.inspect(log.assign(propensity=1.5))).headline


def test_the_paper_s_table_counts_true_gains():
    figures = {"logged": 1.0, "replayed": None, "replay_improvement": None, "true_improvement": 0.1}
    cells = [
        PaperCell(platform=name, logger="blr", lift=None, true_lift=truth, **figures)
        for name, truth in (("desktop", 0.2), ("mobile", -0.1))
    ]
    table = PaperTable(method="dqn", family="fatigue", sessions=10, cells=cells)
    assert "in 1 of 2 cases" in table._repr_html_()


def test_marks_stand_where_their_values_are():
    row = Estimate("a", Interval(0.1, -0.1, 0.3), "better", truth=0.2)
    svg = ElementTree.fromstring(intervals("", [row], LIFT).wide)
    labels = {text.text: text.get("transform") for text in svg.findall(".//{*}text")}
    placed = [path for path in svg.findall(".//{*}path") if path.get("transform")]
    symbols = {path.get("fill"): path.get("transform") for path in placed}

    def x(transform):
        return float(re.search(r"[\d.]+", transform)[0])

    assert x(symbols["var(--better)"]) == pytest.approx(x(labels["+10%"]), abs=1)
    assert x(symbols["var(--accent)"]) == pytest.approx(x(labels["+20%"]), abs=1)
    assert "+10.0% (\N{MINUS SIGN}10.0% to +30.0%)" in labels


def test_an_endless_interval_is_not_drawn():
    chart = intervals("", [Estimate("a", Interval(0.1, -np.inf, np.inf))], LIFT)
    assert "too little data" in chart.wide
    assert "NaN" not in chart.wide


def test_any_name_can_be_drawn():
    names = ["", " ", "\x00\x1b", "]]>&amp;", "שלום " * 50, "x" * 10**5]
    names += [lead + "\N{GRINNING FACE}" * 150 for lead in ("", "a")]
    chart = bars("", dict.fromkeys(names, 1.0), AMOUNT)
    labels = [text.text for text in ElementTree.fromstring(chart.narrow).findall(".//{*}text")]
    assert "]]>&amp;" in labels
    assert [name for name, _ in chart.numbers.rows] == names


def test_rare_layouts_share_one_colour():
    split = {f"rare {n}": 0.01 for n in range(30)} | {f"usual {n}": 0.1 for n in range(7)}
    chart = shares("", [("all", split)], commonest([split]))
    assert chart.numbers.rows == [("all", *["10.0%"] * 7, "30.0%")]


def test_amounts_keep_three_digits_and_no_powers_of_ten():
    written = list(map(AMOUNT, [0.012345, 1.5, 123.4, 1234567.8, None]))
    assert written == ["0.0123", "1.50", "123", "1,234,568", "\N{EN DASH}"]


def test_shuffling_finds_the_feature_that_a_network_uses(network):
    importances = permutation_importances(network, cheap_items_win(300, 1))
    assert sum(importances.values()) == pytest.approx(1)
    assert sum(share for name, share in importances.items() if name.startswith("price")) > 0.6


def test_usual_segments_are_few_valued_and_hold_for_a_whole_page(network):
    later = cheap_items_win(300, 1)
    assert usual_segments(network, planogram.read_log(later)) == ["device"]
    later.loc[0, "device"] = "tablet"
    assert usual_segments(network, planogram.read_log(later)) == []


@pytest.mark.parametrize("name", ["log.csv", "folder.html", "log.csv/report.html"])
def test_a_bad_path_is_refused_before_any_work(command, tmp_path, name):
    (tmp_path / "log.csv").write_text("precious")
    (tmp_path / "folder.html").mkdir()
    with pytest.raises(InputError, match=r"Cannot write|must end in \.html"):
        command("inspect", tmp_path / "absent.csv", "--report", tmp_path / name)
    assert (tmp_path / "log.csv").read_text() == "precious"
