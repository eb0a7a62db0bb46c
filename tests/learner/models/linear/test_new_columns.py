"""`--prior` on a table that has gained columns, and with new crosses."""

import numpy as np
import pandas as pd
import pytest

import terafit
from terafit.commands.dispatch import Commands
from terafit.jobs.listener import Quiet
from terafit.learner.errors import DataError, OptionError
from terafit.learner.models.model_file import load_model
from tests.running import predict, train, write_lines

ROWS = 400


@pytest.fixture
def table():
    rng = np.random.default_rng(0)
    frame = pd.DataFrame({"x": rng.normal(size=ROWS), "c": rng.choice(list("abc"), ROWS)})
    frame["big"], frame["d"] = rng.normal(5000, 1000, ROWS), rng.choice(list("pq"), ROWS)
    signal = frame.x * (1 + (frame.d == "p")) + (frame.c == "a") + frame.big / 1000
    frame["label"] = signal + rng.normal(size=ROWS)
    frame.loc[::5, "big"] = np.nan
    return frame.round(3)


@pytest.fixture
def fit(tmp_path):
    """Trains on a data frame saved as CSV, from the last model if `prior` is true. It collects the notes."""

    class Notes(Quiet):
        def note(self, text):
            fit.notes += f"{text}\n"

    def fit(frame, prior=False, **options):
        frame.to_csv(rows := tmp_path / "rows.csv", index=False)
        fit.notes, start = "", {"prior": tmp_path / "model"} if prior else {"loss": "squared"}
        Commands(Notes()).train(rows, tmp_path / "model", **start | {"l2": 1} | options)
        fit.predictions = lambda: predict(tmp_path, rows)
        return load_model(str(tmp_path / "model"))

    return fit


def ridge(matrix, labels, l2, centre=0):
    """Returns the weights and fitted values of least squares with a free intercept and a centred penalty."""
    x, y = matrix - matrix.mean(axis=0), labels - labels.mean()
    weights = np.linalg.solve(x.T @ x + l2 * np.eye(x.shape[1]), x.T @ y + l2 * centre)
    return weights, x @ weights + labels.mean()


def roles(model):
    return {column.name: column.role.value for column in model.source.schema.columns}


@pytest.mark.parametrize("workers", [1, 2])
def test_new_columns_and_crosses_give_the_closed_form(fit, table, workers):
    def old_features(rows):
        return np.column_stack([rows.x, pd.get_dummies(rows.c)])

    before, after = table[:200], table[200:]
    fit(before[["x", "c", "label"]])
    centre = ridge(old_features(before), before.label.to_numpy(), 1)[0]
    fit(after, True, l2=30, quadratic="x,d", workers=workers, tol=1e-12)
    assert "new to the model, numbers: big\nnew to the model, categories: d\n" in fit.notes
    assert "new to the model, crosses: x,d" in fit.notes

    d = pd.get_dummies(after.d).to_numpy()
    new = [after.big.fillna(after.big.mean()), after.big.isna(), d, d * after[["x"]].to_numpy()]
    matrix = np.column_stack([old_features(after), *new]).astype(float)
    expected = ridge(matrix, after.label.to_numpy(), 30, np.append(centre, np.zeros(6)))[1]
    np.testing.assert_allclose(fit.predictions(), expected, atol=2e-4)


@pytest.mark.parametrize("options", [{}, {"solver": "online", "l2": None}, {"scale": "standard"}])
def test_new_columns_are_prepared_as_in_a_fresh_run(fit, table, options):
    table["at"] = pd.date_range("2027-01-01", periods=ROWS, freq="h")  # Too short a time for months.
    table["body"], table["zip"] = table.c + " and " + table.d + " and so on", np.arange(ROWS) % 4
    named = {"text": "body", "categorical": "zip", "ngram": "2"}
    fresh = fit(table, **named | options)
    fit(table[["x", "label"]], **options | {"scale": None})
    model = fit(table, True, **named | options)
    assert {c.name: c for c in model.source.schema.columns} == {
        c.name: c for c in fresh.source.schema.columns
    }
    assert model.source.features == fresh.source.features and set(model.slots) == set(fresh.slots)
    assert model.source.schema.numbers[-1].parts == ("hour", "weekday")


def test_what_the_model_left_out_stays_out_until_it_is_named(fit, table):
    fit(table, drop="big,d")
    assert "big" not in fit(table.drop(columns="big"), True).source.features.columns
    model = fit(table.assign(w=2, junk="a"), True, weight="w", drop="junk")
    assert model.source.features.columns == ("x", "c") and roles(model)["w"] == "weight"
    assert roles(fit(table, True, bucket="big")).items() >= {"big": "bucket", "d": "drop"}.items()
    with pytest.raises(OptionError, match="the model has settled its columns"):
        fit(table, True, categorical="x")
    with pytest.raises(OptionError, match="no column is called 'bog'"):
        fit(table, True, numeric="bog")


def test_new_numbers_take_no_slot_that_has_a_weight_and_old_ones_keep_theirs(fit):
    rng = np.random.default_rng(1)
    frame = pd.DataFrame(rng.normal(size=(ROWS, 61)), columns=["label", *(f"n{i}" for i in range(60))])
    frame.insert(1, "c", [f"v{i % 70}" for i in range(ROWS)])
    before = fit(frame.iloc[:, :32], bits=9)
    after = fit(frame, True)
    old, new = before.source.number_slots(), after.source.number_slots()
    assert new.items() >= old.items() and len(set(new.values())) == 60
    assert not {new[name] for name in new.keys() - old.keys()} & set(before.slots.tolist())
    assert any(column.renamed for column in after.source.schema.columns[32:])
    fit(frame.iloc[:, :3], bits=5)
    with pytest.raises(OptionError, match="-b 5 has no room for the numbers in n1, "):
        fit(frame, True)


def test_the_models_crosses_keep_their_slots(fit, table):
    before = fit(table, quadratic="x,c")
    assert fit(table, True, quadratic="c,x").source.features == before.source.features
    after = fit(table, True, cubic="x,c,d")
    assert after.source.features.interactions == ("x,c", "x,c,d")
    assert len(after.slots) == len(before.slots) + 6
    with pytest.raises(OptionError, match="crossing :: would give some of the model's features other slots"):
        fit(table, True, quadratic="::")
    fit(table.assign(xx=1), True)
    assert "to export it, train without --prior" in fit.notes


def test_vw_text_takes_new_crosses(tmp_path):
    rows = write_lines(
        tmp_path / "rows.vw", ["1 |u a |i a", "1 |u b |i b", "-1 |u a |i b", "-1 |u b |i a"] * 9
    )
    train(rows, tmp_path, l2=1)
    train(rows, tmp_path, l2=1, prior=tmp_path / "model", quadratic="ui")
    assert (predict(tmp_path, rows)[:4] > [0.8, 0.8, 0.2, 0.2]).tolist() == [True, True, False, False]


def test_a_json_key_that_comes_late_is_refused_until_it_is_named(tmp_path):
    lines = ['{"label": 1, "x": 2}', '{"label": 0, "x": 1}'] * 30_000
    train(write_lines(tmp_path / "old.jsonl", lines[:20]), tmp_path, l2=1)
    rows = write_lines(tmp_path / "new.jsonl", [*lines, '{"label": 1, "x": 1, "late": "a"}'])
    with pytest.raises(DataError, match="the key late was not in the first rows"):
        train(rows, tmp_path, l2=1, prior=tmp_path / "model")
    model = train(rows, tmp_path, l2=1, prior=tmp_path / "model", categorical="late")
    assert model.source.features.columns == ("x", "late")


def test_a_data_frame_gains_columns_and_init_says_what_it_leaves_out(table):
    rows, labels = table.drop(columns="label"), table.label
    old = terafit.train(rows[["x"]], labels, loss="squared", l2=1)
    assert terafit.train(rows, labels, prior=old).fitted.source.features.columns == ("x", "c", "big", "d")
    assert "--init leaves out the columns that its model has never seen: c, big, d" in (
        terafit.train(rows, labels, init=old).notes
    )
