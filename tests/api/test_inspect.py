import pandas as pd
import pytest

from terafit.families.feature_names import NameFinder
from terafit.families.linear.description import describe
from terafit.families.linear.description import table as weight_table
from terafit.learner.errors import OptionError
from tests.running import terafit, terafit_json, train, write_lines


def test_colliding_features_are_both_named_and_the_table_is_said_to_be_crowded(tmp_path):
    data = write_lines(tmp_path / "rows.vw", ["1 | 5", "-1 | 262149"] * 50 + ["1 | 5"])
    model = train(data, tmp_path, bits=18, noconstant=True)
    assert model.summary["table_full"] == 1 / 2**18
    (entry,) = terafit_json("inspect", tmp_path / "model", "--names", data)["top_weights"]
    assert (entry["slot"], entry["names"]) == (5, ["262149", "5"])
    assert "100% full" not in terafit("train", data, "-o", tmp_path / "model", "-b", 18).stderr
    assert "try -b" in terafit("train", data, "-o", tmp_path / "model", "-b", 1).stderr


def test_numbers_and_their_crosses_are_named_without_data(tmp_path):
    rows = [f"{2 * x - y + x * y + (x > 3)},{x},{y},{'ab'[x > 3]}" for x in range(8) for y in range(8)]
    data = write_lines(tmp_path / "rows.csv", ["label,x,y,kind", *rows])
    table = weight_table(
        train(data, tmp_path, loss="squared", l2=1e-6, q="x,y"), None, NameFinder()
    ).to_pandas()
    named = dict(table.dropna(subset="name")[["name", "weight"]].values[1:])
    assert named == pytest.approx({"x": 2, "y": -1, "x*y": 1}, abs=1e-3)
    assert list(table[table.name.isna()].names_in_slot) == [0, 0]


def test_exports_hold_every_weight_and_no_formula(tmp_path):
    names = ["=1+1", "+cmd", "-2+3", "@SUM(A1)", 'a,"b"', "\x1b[31m"]
    days = [
        write_lines(tmp_path / f"day{day}.vw", [f"{i % 3} | {names[i]}" for i in range(3 * day, 3 * day + 3)])
        for day in (0, 1)
    ]
    model = train(days, tmp_path, loss="multinomial", l2=1)
    for output in ("weights.csv", "weights.parquet"):
        terafit("inspect", tmp_path / "model", "--names", *days, "-o", tmp_path / output)
    exact, inert = pd.read_parquet(tmp_path / "weights.parquet"), pd.read_csv(tmp_path / "weights.csv")
    assert set(exact.name) == {"(intercept)", *names}
    assert list(inert.name) == ["'" * (name in names[:4]) + name for name in exact.name]
    expected = dict(zip(model.slots.tolist(), model.weights[1:, 2], strict=True))
    for table in (exact, inert):
        assert dict(table[["slot", "weight_2"]].values[1:]) == pytest.approx(expected)
    shown = terafit("inspect", tmp_path / "model", "--names", *days).stdout
    assert "\\x1b[31m" in shown and "\x1b" not in shown


def test_the_top_is_by_size_and_bad_rows_are_reported(tmp_path):
    data = write_lines(tmp_path / "rows.vw", ["1 | small", "-9 | large", "4 | middling"])
    model, notes = train(data, tmp_path, loss="squared", noconstant=True, l2=1), []
    other = write_lines(tmp_path / "other.vw", ["| large", "1 | x:", "| small"])
    top = describe(model, 2, NameFinder(other, note=notes.append))["top_weights"]
    assert [(entry["names"], round(entry["weight"], 3)) for entry in top] == [(["large"], -4.5), ([], 2)]
    assert "other.vw, line 2" in notes[0]
    assert describe(model, 0, NameFinder(other))["top_weights"] == []
    with pytest.raises(OptionError, match="--format"):
        describe(model, 2, NameFinder(reading={"format": "vw"}))


@pytest.mark.parametrize(("output", "message"), [("rows.csv", "overwritten"), ("w.xlsx", ".parquet")])
def test_a_wrong_output_is_refused(tmp_path, output, message):
    data = write_lines(tmp_path / "rows.csv", ["label,x", "1,2.5", "0,1.5"])
    train(data, tmp_path)
    assert (
        message
        in terafit("inspect", tmp_path / "model", "--names", data, "-o", tmp_path / output, code=2).stderr
    )
    assert data.read_text().startswith("label,x")
