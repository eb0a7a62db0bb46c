import csv

import pandas as pd
import pyarrow as pa
import pytest

from terafit.commands.dispatch import Commands
from terafit.learner.errors import OptionError
from terafit.outputs.tables import table_writer

IDS = ["007", 'say "hi", then', "two\nlines", "", "-7", "é", "12345678901234567890"]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """A model, and its table in three files, one of them without rows."""
    folder = tmp_path_factory.mktemp("predictions")
    (folder / "rows").mkdir()
    for name, count in [("a", 3000), ("b", 0), ("c", 700)]:
        rows = [(IDS[i % 7], ["no", "yes"][i % 11 > 4], i % 13) for i in range(count)]
        with (folder / "rows" / f"{name}.csv").open("w", newline="", encoding="utf-8") as file:
            csv.writer(file).writerows([("Order ID", "label", "x"), *rows])
    Commands().train(folder / "rows", folder / "model", id="order id", l2=1)
    return folder


@pytest.mark.parametrize(("form", "workers"), [("csv", 1), ("parquet", 1), ("csv", 2), ("parquet", 2)])
def test_tables_hold_the_plain_predictions_and_the_ids_in_order(folder, form, workers):
    Commands().predict(folder / "model", folder / "rows", folder / "plain")
    Commands().predict(folder / "model", folder / "rows", output := folder / f"out.{form}", workers=workers)
    as_written = {"keep_default_na": False, "dtype": {"Order ID": str}}
    table = pd.read_csv(output, **as_written) if form == "csv" else pd.read_parquet(output)
    assert table.to_dict("list") == {
        "prediction": [float(line.split()[0]) for line in (folder / "plain").read_text("utf-8").splitlines()],
        "Order ID": [IDS[i % 7] for i in [*range(3000), *range(700)]],
    }


def test_ids_are_no_formulas_and_stay_in_their_cell(folder):
    (folder / "new.csv").write_text('key,x\n=1+1,1\n@SUM(A1),2\n@name,3\n"a\tb",4\n')
    Commands().predict(
        folder / "model", folder / "new.csv", folder / "out.tsv", id="key", kind="probabilities"
    )
    header, *rows = (line.split("\t") for line in (folder / "out.tsv").read_text().splitlines())
    assert header == ["prediction", "probability_no", "probability_yes", "key"]
    assert [row[3] for row in rows] == ["'=1+1", "'@SUM(A1)", "@name", "a b"]


def test_no_rows_and_no_ids(folder):
    (folder / "none.csv").write_text("x\n")
    Commands().predict(folder / "model", folder / "none.csv", folder / "out.parquet")
    assert pd.read_parquet(folder / "out.parquet").to_dict("list") == {"prediction": []}


def test_what_is_refused(folder):
    with pytest.raises(OptionError, match="not compressed"):
        Commands().predict(folder / "model", folder / "rows", folder / "out.csv.gz")
    (folder / "bare.csv").write_text("x,y\n1,0\n")
    with pytest.raises(OptionError, match="--label; the columns are x, y"):
        Commands().evaluate(folder / "model", folder / "bare.csv")
    with pytest.raises(OptionError, match="--label; the columns are x, y"):
        Commands().train(folder / "bare.csv", folder / "other")


@pytest.mark.parametrize("form", ["csv", "tsv"])
def test_formulas_are_escaped_and_numbers_and_classes_stay_as_written(tmp_path, form):
    formulas = ["+1+1", "-2+3", "-A1", "-x y", "@A1+1", "+1-555-0100", "=7"]
    plain = ["-1", "+1", "-2.5e-3", "-", "a=b", '"=1+1"', '"open']
    classes = ["-ve", "+ve", "+", "=1+1"]
    keys = (formulas + plain) * 2
    rows = {"key": keys, "label": classes * 7, "x": [0, 1, 2, 3] * 7}
    pd.DataFrame(rows).to_parquet(data := tmp_path / "rows.parquet")
    Commands().train(data, tmp_path / "model", id="key", model="tree", loss="multinomial")
    Commands().predict(tmp_path / "model", data, output := tmp_path / f"p.{form}")
    as_written = {"sep": "," if form == "csv" else "\t", "dtype": str, "keep_default_na": False}
    assert pd.read_csv(output, **as_written).to_dict("list") == {
        "prediction": ["-ve", "+ve", "+", "'=1+1"] * 7,
        "key": [f"'{key}" if key in formulas else key for key in keys],
    }
    with table_writer(str(output)) as write:
        write(pa.table({"name": keys}))
    assert list(pd.read_csv(output, **as_written)["name"]) == [f"'{k}" if k in formulas else k for k in keys]
