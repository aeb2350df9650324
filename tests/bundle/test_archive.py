import json

import pytest

import planogram


@pytest.fixture(scope="module")
def model():
    return planogram.train_reranker(planogram.simulate(40), method="lambdamart")


def edit_manifest(folder, **changes):
    path = folder / "manifest.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | changes))


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (
            lambda folder: (folder / "lambdamart.txt").write_text("tree"),
            "lambdamart.txt has changed",
        ),
        (lambda folder: (folder / "lambdamart.txt").unlink(), "lambdamart.txt is missing"),
        (lambda folder: (folder / "manifest.json").write_text('{"form'), "cannot be read"),
        (lambda folder: (folder / "manifest.json").unlink(), "is not a model"),
        (lambda folder: edit_manifest(folder, format_version=99), "Upgrade planogram"),
        (lambda folder: edit_manifest(folder, details={}), "does not match its files"),
    ],
)
def test_a_damaged_bundle_is_refused_with_its_cause(model, tmp_path, damage, message):
    model.save(tmp_path)
    damage(tmp_path)
    with pytest.raises(planogram.InputError, match=message):
        planogram.load(tmp_path)


def test_saving_replaces_a_model_but_nothing_else(model, tmp_path):
    model.save(tmp_path / "model")
    model.save(tmp_path / "model")
    (tmp_path / "model" / "notes.txt").write_text("mine")
    with pytest.raises(planogram.InputError, match=r"notes\.txt"):
        model.save(tmp_path / "model")
    assert (tmp_path / "model" / "notes.txt").read_text() == "mine"
    assert [path.name for path in tmp_path.iterdir()] == ["model"]
    assert planogram.load(tmp_path / "model").files == model.files
