"""The demo, and the example on a public log."""

import re
import subprocess
import sys
from pathlib import Path

import pytest

from planogram import InputError

ROOT = Path(__file__).parents[2]
HILLSTROM = ROOT.parent / "shared/data/hillstrom/hillstrom.csv.gz"


def test_the_demo_sets_estimates_beside_the_truth_and_leaves_other_files(command, tmp_path):
    (tmp_path / "notes.txt").write_text("mine")
    result = command("demo", "--sessions", 300, "-o", tmp_path)
    page = Path(result["report"]).read_text().replace("\N{MINUS SIGN}", "-")
    for trial in (result["rerank"], result["layout"]):
        assert trial["true_lift"] < trial["best_possible_lift"]
        assert f"is {trial['true_lift']:+.1%}" in page
    assert page.count("<h1>") == 3
    assert (tmp_path / "notes.txt").read_text() == "mine"
    again = command("evaluate", tmp_path / "policy", tmp_path / "layouts-test.parquet")
    assert again["lift"] == pytest.approx(result["layout"]["lift"])


def test_the_demo_will_not_replace_a_file_that_it_did_not_write(command, tmp_path):
    (tmp_path / "report.html").write_text("mine")
    with pytest.raises(InputError, match="did not write"):
        command("demo", "-o", tmp_path)
    assert [path.read_text() for path in tmp_path.iterdir()] == ["mine"]


@pytest.mark.skipif(not HILLSTROM.exists(), reason="Hillstrom's data is not in ../shared/data")
def test_the_hillstrom_example_finds_that_e_mail_brings_visits(tmp_path):
    words = [sys.executable, ROOT / "examples/hillstrom.py", HILLSTROM]
    printed = subprocess.check_output(words, cwd=tmp_path, text=True)
    assert "at random: better" in printed
    # The published visit rates are 18.3% for that e-mail and 14.7% over all three arms.
    low, high = map(float, re.search(r"everyone.*interval (\S+)% to (\S+)%", printed).groups())
    assert low < 100 * (18.3 / 14.7 - 1) < high
    assert "Mens E-Mail" in (tmp_path / "hillstrom.html").read_text()
