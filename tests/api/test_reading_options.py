"""`--na`, `--encoding` and `--skip-rows` give the model of the clean file, wherever rows come from."""

import numpy as np
import pandas as pd
import pytest

import terafit
from terafit.learner.errors import OptionError

NA = ["?", "-999", "k.A."]


@pytest.fixture(scope="module")
def frames():
    rng = np.random.default_rng(0)
    clean = pd.DataFrame({"x": rng.normal(size=200).round(2), "n": rng.integers(9, size=200) * 1.0})
    clean["city"] = rng.choice(["Köln", "Bonn", "0999"], 200)
    clean["label"] = clean.x + (clean.city == "Köln")
    clean = clean.mask(rng.random(clean.shape) < 0.1)
    return clean, clean.fillna({"x": -999, "n": -999, "city": "k.A.", "label": -999}).astype({"n": int})


@pytest.mark.parametrize("model", ["linear", "tree"])
def test_missing_words_are_kept_by_the_model(frames, tmp_path, model):
    clean, marked = frames
    clean.to_csv(tmp_path / "clean.csv", index=False)
    marked.to_csv(tmp_path / "marked.csv", index=False, float_format="%.18e")
    marked.to_json(tmp_path / "marked.jsonl", orient="records", lines=True)
    expected = terafit.train(tmp_path / "clean.csv", model=model, loss="squared").predict(clean)
    for data in tmp_path / "marked.csv", marked:
        terafit.train(data, model=model, loss="squared", na=NA).save(tmp_path / "model")
        fitted = terafit.load_model(tmp_path / "model")
        for rows in marked, marked.astype({"city": "category"}), *tmp_path.glob("marked.*"):
            np.testing.assert_allclose(fitted.predict(rows), expected, atol=1e-6)
        for rows in marked, marked.astype(str):
            one_by_one = [fitted.predict_one(row) for row in rows.to_dict("records")]
            np.testing.assert_allclose(one_by_one, expected, atol=1e-6)


def test_an_id_is_never_missing(tmp_path):
    (tmp_path / "rows.csv").write_text("id,x,label\n0,1,1\n1,0,2\n2,3,4\n")
    model = terafit.train(tmp_path / "rows.csv", id="id", loss="squared", na=0)
    model.predict(tmp_path / "rows.csv", output=tmp_path / "out.csv")
    assert pd.read_csv(tmp_path / "out.csv").id.tolist() == [0, 1, 2]


def test_the_options_reach_the_validation_rows(frames, tmp_path):
    clean, marked = frames
    for name, rows in ("train", slice(150)), ("held", slice(150, None)):
        clean[rows].to_csv(tmp_path / f"{name}.csv", index=False)
        text = "1,2,3,4\n" + marked[rows].to_csv(index=False)
        (tmp_path / f"{name}16.csv").write_text(text, "utf-16")
    expected = terafit.train(tmp_path / "train.csv", validation=tmp_path / "held.csv", loss="squared")
    options = {"encoding": "utf-16", "skip_rows": 1}
    found = terafit.train(
        tmp_path / "train16.csv", validation=tmp_path / "held16.csv", loss="squared", na=NA, **options
    )
    np.testing.assert_allclose(
        found.predict(tmp_path / "held16.csv", **options), expected.predict(clean[150:])
    )
    assert found.summary["validation"] == pytest.approx(expected.summary["validation"])


@pytest.mark.parametrize("option", [{"encoding": "cp1252"}, {"skip_rows": 1}, {"escape": "none"}])
def test_options_for_text_are_refused_elsewhere(frames, tmp_path, option):
    frames[0].to_parquet(tmp_path / "rows.parquet")
    for data in frames[0], tmp_path / "rows.parquet":
        with pytest.raises(OptionError, match="is for"):
            terafit.train(data, **option)
