"""How a log is stored never changes a prediction."""

import numpy as np
import pandas as pd
import pytest

import planogram


def stored_differently(frame, random, folder, as_csv):
    """The rows, shuffled and dealt into files of any format, each with its own column order."""
    folder.mkdir()
    files = random.integers(0, random.integers(1, 5), len(frame))
    for file, part in frame.groupby(files):
        part = part.sample(frac=1, random_state=random)[random.permutation(frame.columns)]
        match random.choice(["csv", "tsv", "parquet", "jsonl"]):
            case "parquet":
                part.to_parquet(folder / f"{file}.parquet")
            case "jsonl":
                part.to_json(
                    folder / f"{file}.jsonl", orient="records", lines=True, date_format="iso"
                )
            case suffix:
                text = as_csv(part, sep="," if suffix == "csv" else "\t")
                (folder / f"{file}.{suffix}").write_text(text)
    return folder


@pytest.mark.parametrize("seed", range(5))
@pytest.mark.parametrize("kind", ["items", "layouts"])
def test_training_and_predicting_give_the_same(kind, seed, request, as_csv, tmp_path):
    frame = request.getfixturevalue(kind)
    # Pages that share an instant are where the order of rows could creep in.
    frame["timestamp"] = frame.timestamp.dt.floor("h")
    if kind == "items":
        train, method, key = planogram.train_reranker, "lambdamart", ["page_id", "item_id"]
    else:
        frame["reward"] += 3 * ((frame.layout == "grid") == (frame.platform == "ios"))
        train, method, key = planogram.train_layout, "fqi", ["session_id", "basket"]

    def predictions(source):
        predicted = train(source, method=method).predict(source).to_pandas()
        return predicted.set_index(key).filter(like="predicted_").sort_index()

    expected = predictions(frame)
    assert expected.iloc[:, 0].nunique() > 1
    other = stored_differently(frame, np.random.default_rng(seed), tmp_path / "log", as_csv)
    pd.testing.assert_frame_equal(predictions(other), expected, check_exact=True)
