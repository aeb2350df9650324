"""Every command's report, made from a log full of hostile names, and opened in Chromium."""

import csv
import re
import zlib

import numpy as np
import pytest

import planogram

SCRIPT = "<script>alert(1)</script>"
IMAGE = '"><img src=x onerror=alert(1)>'
FORMULA = "=1+1"
LONG = "a long name, \x01 with é and 漢\n" * 12
COMMANDS = {
    "train-rerank": "train rerank LOG -o reranker --method lambdamart --holdout 0.4",
    "train-layout": "train layout LOG -o policy",
    "evaluate-rerank": "evaluate reranker LATER",
    "evaluate-layout": "evaluate policy LATER",
    "compare-rerank": "compare rerank LOG --methods lambdamart --seeds 1",
    "compare-layout": "compare layout LOG --methods blr,random",
    "abtest": "abtest LOG",
    "inspect": "inspect LOG",
}
VIEWS = {"desktop": (1200, "light"), "phone": (360, "dark")}
MEASURE = """() => {
  const shown = element => element.getClientRects().length > 0;
  const figures = [...document.querySelectorAll("figure")];
  const charts = figures.map(figure => [...figure.querySelectorAll("svg")].filter(shown));
  const labels = charts.flat().flatMap(chart => [...chart.querySelectorAll("text")]);
  const painted = mark => ["fill", "stroke"].some(part => getComputedStyle(mark)[part] != "none");
  return {
    charts: charts.map(each => each.length),
    marks: charts.flat().map(chart => [...chart.querySelectorAll("path")].filter(painted).length),
    sizes: labels.map(text => parseFloat(getComputedStyle(text).fontSize) * text.getScreenCTM().a),
    inks: [...new Set(labels.filter(text => !text.getAttribute("fill").includes("series"))
      .map(text => getComputedStyle(text).fill))],
    paper: getComputedStyle(document.querySelector("article")).backgroundColor,
    lefts: labels.map(text => text.getBoundingClientRect().left),
    width: document.documentElement.scrollWidth,
  };
}"""


def hostile_log(seed):
    log = planogram.simulate(500, seed=seed, settings={"layouts": True, "items": 14}).to_pandas()
    items = log.item_id.value_counts().index
    log["item_id"] = log.item_id.replace(dict(zip(items, [SCRIPT, IMAGE, FORMULA], strict=False)))
    log["layout"] = log.layout.replace({"grid": SCRIPT, "list": FORMULA, "promo": LONG})
    log["device"] = log.device.replace({"phone": SCRIPT, "desktop": "__proto__"})
    suits = log.layout == np.where(log.device == SCRIPT, SCRIPT, FORMULA)
    log.loc[suits & (log.position == 2), "click"] = 1
    log["variant"] = [("control", SCRIPT)[zlib.crc32(u.encode()) % 2] for u in log.user_id]
    return log.drop(columns=["region", "member"]).rename(columns={"device": IMAGE})


@pytest.fixture(scope="module")
def folder(tmp_path_factory, command):
    folder = tmp_path_factory.mktemp("reports")
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(folder)
        hostile_log(seed=0).to_parquet("log.parquet")
        hostile_log(seed=1).to_parquet("later.parquet")
        for name, line in COMMANDS.items():
            words = line.replace("LOG", "log.parquet").replace("LATER", "later.parquet").split()
            command(*words, "--report", f"{name}.html")
    return folder


def contrast(first, second):
    """WCAG's ratio between two CSS colours."""
    channels = np.array([re.findall(r"\d+", colour)[:3] for colour in (first, second)], float) / 255
    linear = np.where(channels < 0.04045, channels / 12.92, ((channels + 0.055) / 1.055) ** 2.4)
    light = linear @ [0.2126, 0.7152, 0.0722] + 0.05
    return light.max() / light.min()


@pytest.mark.parametrize("view", VIEWS)
def test_charts_draw_legibly_with_a_clean_console_and_no_network(browser, folder, view):
    (width, scheme), events = VIEWS[view], []
    page = browser.new_page(viewport={"width": width, "height": 800}, color_scheme=scheme)
    for kind in ("console", "pageerror", "dialog"):
        page.on(kind, lambda event: events.append(event))
    page.on("request", lambda request: events.append(request.url))
    for name in COMMANDS:
        events.clear()
        page.goto(address := (folder / f"{name}.html").as_uri())
        seen = page.evaluate(MEASURE)
        assert events == [address], name
        assert set(seen["charts"]) == {1}, name
        assert min(seen["marks"]) > 0, name
        assert 11 <= min(seen["sizes"]) <= max(seen["sizes"]) <= 16, name
        assert seen["width"] == width and min(seen["lefts"]) >= 0, name
        assert (contrast(seen["paper"], "0 0 0") < 2) == (scheme == "dark")
        assert min(contrast(ink, seen["paper"]) for ink in seen["inks"]) >= 4.5, name


def test_names_stay_text_in_the_browser(browser, folder):
    page = browser.new_page()
    for name in COMMANDS:
        page.goto((folder / f"{name}.html").as_uri())
        assert page.locator("script, img, [onerror]").count() == 0, name
        if not name.startswith("compare"):  # those name only methods
            assert SCRIPT in page.locator("td, th").all_text_contents(), name
    page.goto((folder / "inspect.html").as_uri())
    assert {SCRIPT, FORMULA} <= set(page.locator(".wide text").all_text_contents())


@pytest.mark.parametrize("name", COMMANDS)
def test_a_report_is_one_small_file_with_no_markup_from_the_log(folder, name):
    page = (folder / f"{name}.html").read_text()
    assert not re.search(r"<script|<img|url\(|@import", page)
    assert len(page) < 200_000


def test_evaluate_answers_each_question_after_the_verdict(folder):
    def headings(name):
        return " ".join(re.findall(r"<h\d>(.*?)</h", (folder / f"{name}.html").read_text()))

    shared = (
        "new (order|layout policy).*How large.*estimators.*come from.*{}.*training.*cannot tell"
    )
    assert re.search(shared.format("slot.*features.*before and after"), headings("evaluate-rerank"))
    assert re.search(shared.format("goes where.*features"), headings("evaluate-layout"))
    assert "Lift by &#34;&gt;&lt;img" in (folder / "evaluate-rerank.html").read_text()


def test_a_notebook_shows_the_report_and_keeps_its_own_style(browser, folder):
    cell = planogram.inspect(folder / "log.parquet")._repr_html_()
    page = browser.new_page()
    page.set_content("<h1>A notebook</h1>")
    style = "() => ['h1', 'body'].map(tag => getComputedStyle(document.querySelector(tag)).font)"
    before = page.evaluate(style)
    page.evaluate("cell => document.body.insertAdjacentHTML('beforeend', cell)", cell)
    assert page.evaluate(style) == before
    assert set(page.evaluate(MEASURE)["charts"]) == {1}
    assert page.locator("script").count() == 0


@pytest.mark.parametrize("model", ["reranker", "policy"])
def test_no_cell_of_a_csv_can_run_as_a_formula(command, folder, model):
    command("predict", folder / model, folder / "later.parquet", "-o", folder / "out.csv")
    with (folder / "out.csv").open(newline="") as lines:
        cells = {cell for row in csv.reader(lines) for cell in row}
    assert f"'{FORMULA}" in cells
    assert not [cell for cell in cells if cell.startswith(("=", "+", "@"))]
