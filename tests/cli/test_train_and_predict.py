import json
import subprocess
import sys

import pandas as pd
import pytest

import planogram
from planogram.cli import main


@pytest.fixture
def run(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)

    def command(line):
        monkeypatch.setattr(sys, "argv", ["planogram", *line.split()])
        with pytest.raises(SystemExit) as stopped:
            main()
        return stopped.value.code, *capsys.readouterr()

    return command


@pytest.fixture(scope="module")
def frame():
    return planogram.simulate(80).to_pandas()


def test_a_model_remembers_its_mapping_and_predicts_in_input_order(run, frame):
    renamed = frame.rename(columns={"item_id": "sku"}).sample(frac=1, random_state=0)
    renamed.to_csv("log.csv", index=False)
    code, out, _ = run(
        "train rerank log.csv -o model --method lambdamart --column item_id=sku --json"
    )
    assert code == 0
    assert {"verdict", "reason", "lift", "estimators", "metrics"} <= json.loads(out).keys()
    renamed.drop(columns=["click", "purchase", "revenue"]).to_parquet("new.parquet")
    assert run("predict model new.parquet -o out.parquet")[0] == 0
    predicted = pd.read_parquet("out.parquet")
    assert predicted["sku"].tolist() == renamed["sku"].tolist()
    assert (predicted.groupby("page_id")["predicted_position"].min() == 1).all()


@pytest.mark.parametrize(
    ("spoil", "options", "message"),
    [
        (lambda f: f.drop(columns=["click", "purchase", "revenue"]), "", "no outcome column"),
        (lambda f: f.assign(click=0), "", "no click at all"),
        (lambda f: f.iloc[:0], "", "no rows"),
        (lambda f: f.assign(item_id="same"), "", "same"),
        (lambda f: f, "--set epoch=1", "Unknown setting 'epoch'"),
        (lambda f: f, "--set width=wide", "width"),
        (lambda f: f, "--set heads=5", "multiple of heads"),
        (lambda f: f, "--method magic", "Unknown re-rank method"),
        (lambda f: f, "--holdout 2", "between 0 and 1"),
    ],
)
def test_bad_input_gets_one_message_and_harms_nothing(
    run, frame, tmp_path, spoil, options, message
):
    earlier = planogram.train_reranker(frame.head(200), method="lambdamart")
    earlier.save("model")
    spoil(frame).to_csv("log.csv", index=False)
    code, out, err = run(f"train rerank log.csv -o model {options}")
    assert (code, out, err.count("Error:")) == (2, "", 1)
    assert message in err
    assert planogram.load("model").files == earlier.files
    assert sorted(path.name for path in tmp_path.iterdir()) == ["log.csv", "model"]


def test_help_imports_no_numerical_library():
    command = [sys.executable, "-X", "importtime", "-m", "planogram", "--help"]
    lines = subprocess.run(command, capture_output=True, text=True, check=True).stderr.splitlines()
    imported = {line.rpartition("|")[2].strip().partition(".")[0] for line in lines}
    assert "typer" in imported
    assert not imported & {
        "numpy",
        "scipy",
        "torch",
        "pyarrow",
        "duckdb",
        "lightgbm",
        "onnxruntime",
    }
