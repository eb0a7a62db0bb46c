"""Ordinary tables under default settings: empty cells, dates, names, declared types and classes."""

import json
import re
import warnings
from datetime import datetime

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from sklearn.impute import SimpleImputer
from sklearn.linear_model import Ridge

import terafit
from terafit.commands.dispatch import Commands
from terafit.learner.data.features.options import Features
from terafit.learner.dataset import shard
from terafit.learner.errors import DataError, OptionError
from tests.learner.data.tables.reading import encode, read
from tests.running import terafit as command
from tests.running import write_lines


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def rmse(found, wanted):
    return float(np.sqrt(np.mean((np.asarray(found) - np.asarray(wanted)) ** 2)))


def saved(frame, path, **options):
    frame.to_csv(path, index=False, **options)
    return path


def columns(model):
    return set(model.fitted.source.features.columns)


def assert_one_row_agrees(model, frame):
    rows = frame.astype(object).where(frame.notna(), None).to_dict("records")
    np.testing.assert_allclose([model.predict_one(row) for row in rows], model.predict(frame), rtol=1e-9)


# Empty cells


@pytest.mark.parametrize("where", ["memory", "disk", "two workers", "crossed"])
def test_an_empty_number_is_the_mean_with_a_weight_of_its_own(tmp_path, rng, monkeypatch, where):
    frame = pd.DataFrame({"year": rng.integers(1990, 2020, 3000) * 1.0, "x": rng.normal(size=3000)})
    y = 0.5 * (frame.year - 2005) + frame.x + rng.normal(size=3000)
    frame = frame.mask(rng.random(frame.shape) < 0.1)
    y += 3 * frame.year.isna()
    filled = SimpleImputer(add_indicator=True).fit_transform(frame)
    options = {"loss": "squared", "l2": 1, "tol": 1e-12}
    if where == "memory":
        model = terafit.train(frame, y, **options)
    else:
        monkeypatch.setattr(shard, "MAX_BYTES_IN_MEMORY", 0)
        options |= {"workers": 2} if where == "two workers" else {"runner": "inline"}
        if where == "crossed":
            options["quadratic"] = "x,x"
            x, empty = filled[:, 1], filled[:, 3]
            filled = np.column_stack([filled, x * x, x * empty, empty])
        path = saved(frame.assign(label=y), tmp_path / "rows.csv")
        Commands().train(path, tmp_path / "model", **options)
        model = terafit.load_model(tmp_path / "model")
    np.testing.assert_allclose(model.predict(frame), Ridge().fit(filled, y).predict(filled), atol=1e-3)
    assert_one_row_agrees(model, frame[:50])


@pytest.mark.parametrize("model", ["linear", "kernel-svm"])
@pytest.mark.parametrize("gap", [None, [None, 100.0], [np.nan, 100.0]], ids=str)
def test_an_empty_vector_or_item_is_not_zero(tmp_path, rng, model, gap):
    points = rng.normal(size=(1500, 2))
    cells = [gap if row % 50 == 7 else point for row, point in enumerate((points + 100).tolist())]
    frame = pd.DataFrame({"v": cells, "label": (points @ [2, 1] > 0) * 1})
    frame.to_parquet(tmp_path / "rows.parquet")
    fitted = terafit.train(tmp_path / "rows.parquet", model=model)
    assert fitted.evaluate(frame)["accuracy"] > 0.97
    scores = [fitted.decision_function_one({"v": cell}) for cell in cells[:60]]
    np.testing.assert_allclose(scores, fitted.decision_function(frame[:60]), rtol=1e-5, atol=1e-5)
    np.testing.assert_allclose(scores[7], fitted.decision_function(frame[7:8]), rtol=1e-5, atol=1e-5)
    if model == "linear":
        assert "v^empty" in fitted.weights(frame)["name"].to_pylist()


def test_a_vector_of_dates_is_refused_by_name():
    table = pa.table({"v": [[datetime(2020, 1, 1)]] * 40, "label": [0, 1] * 20})
    with pytest.raises(DataError, match="cannot read the column v"):
        terafit.train(table, numeric="v")


def test_empty_vectors_take_no_cluster_of_their_own(rng):
    kinds = np.arange(900) % 3
    points = np.column_stack([5 * kinds, 5 * (kinds == 1)]) + rng.normal(100, 0.5, (900, 2))
    frame = pd.DataFrame({"v": [None] * 9 + points[9:].tolist()})
    assert np.bincount(terafit.cluster(frame, k=3).predict(frame)).min() >= 297


@pytest.mark.parametrize("model", ["linear", "kernel-svm"])
@pytest.mark.parametrize("seen", [[np.nan], [0.0], [2019.0], [0.3, 0.1 + 0.2], [0.1, np.nan]], ids=str)
def test_a_column_that_was_constant_in_training_is_ignored(rng, model, seen):
    frame = pd.DataFrame({"x": rng.normal(size=900), "constant": rng.choice(seen, 900)})
    fitted = terafit.train(frame, (frame.x > 0) * 1, model=model)
    later = frame.assign(constant=np.nan_to_num(seen[0]) + 5, label=(frame.x > 0) * 1)
    with warnings.catch_warnings(action="ignore"):
        assert fitted.evaluate(later)["accuracy"] > 0.98


@pytest.mark.parametrize("model", ["linear", "tree"])
@pytest.mark.parametrize("zone", ["+09:00", "-08:00", " UTC", "Europe/Berlin"])
def test_the_weekday_is_that_of_the_columns_time_zone(rng, model, zone):
    times = pd.Timestamp("2021-01-01") + pd.to_timedelta(rng.integers(0, 900 * 24, 2000), "h")
    if "/" in zone:
        cells = times.tz_localize(zone, ambiguous=True, nonexistent="shift_forward")
    else:
        cells = times.strftime(f"%Y-%m-%d %H:%M:%S{zone}")
    frame = pd.DataFrame({"at": cells, "label": (times.day_of_week >= 5) * 1})
    fitted = terafit.train(frame, model=model)
    assert fitted.evaluate(frame)["accuracy"] == 1
    assert_one_row_agrees(fitted, frame[:100])


@pytest.mark.parametrize("unit", [0.08, 0.15, 0.3])
def test_an_estimator_finds_a_column_in_a_small_unit_among_few_rows(rng, unit):
    rows = rng.normal(size=(60, 2))
    fitted = terafit.LinearRegressor().fit(rows * [unit, 1], rows @ [2, 1])
    assert fitted.coef_ * [unit, 1] == pytest.approx([2, 1], rel=0.02)


def test_topics_do_not_depend_on_the_unit_of_the_weights(rng):
    subjects = ["apple pear grape melon", "engine wheel brake clutch", "violin piano flute cello"]
    frame = pd.DataFrame({"body": [" ".join(rng.choice(subjects[i % 3].split(), 12)) for i in range(300)]})
    for weights in np.ones(300), rng.uniform(0.5, 2, 300):
        fits = (terafit.topics(frame, k=3, text="body", weight=weights * unit) for unit in (1, 1e-5))
        usual, light = (fit.evaluate(frame)["perplexity"] for fit in fits)
        assert light == pytest.approx(usual, rel=0.01)


def test_the_kernel_svms_advice_for_a_numeric_label_works(rng):
    frame = pd.DataFrame({"x": rng.normal(size=5000)}).assign(label=lambda rows: 2 * rows.x)
    with pytest.raises(DataError, match="use --model boosting --loss squared"):
        terafit.train(frame, model="kernel-svm")
    assert terafit.train(frame, model="boosting", loss="squared").evaluate(frame)["rmse"] < 0.2


def test_a_cell_that_is_first_empty_in_use_is_the_training_mean(rng):
    frame = pd.DataFrame({"year": rng.integers(1990, 2020, 500) * 1.0})
    model = terafit.train(frame, frame.year / 2, loss="squared")
    assert model.predict_one({"year": None}) == pytest.approx(frame.year.mean() / 2)


def test_a_mostly_empty_table_stays_sparse(rng):
    values, coefficients = 2000 + rng.normal(size=(6000, 40)), rng.normal(size=40)
    frame = pd.DataFrame(values).add_prefix("x").mask(rng.random(values.shape) < 0.9)
    y = (frame - 2000).fillna(0) @ coefficients
    model = terafit.train(frame, y, loss="squared")
    assert rmse(model.predict(frame), y) < 0.02
    rows = encode(pa.RecordBatch.from_pandas(frame), Features(impute=True, missing_indicators=True)).rows
    assert sum(map(len, rows)) <= 2 * frame.count().sum()
    assert_one_row_agrees(model, frame[:20])


def test_one_empty_date_changes_nothing(tmp_path):
    days = np.arange(5000) % 365
    frame = pd.DataFrame({"day": pd.Timestamp("2026-01-01") + pd.to_timedelta(days, "D"), "label": days})
    path = saved(frame.assign(day=frame.day.mask(frame.index == 0)), tmp_path / "gap.csv")
    assert rmse(terafit.train(path, loss="squared").predict(frame), days) < 0.1


@pytest.mark.parametrize("model", ["linear", "tree"])
def test_categories_are_the_same_as_r_and_pandas_write_them(tmp_path, model):
    train = write_lines(tmp_path / "t.csv", ["shop,y", *["100000,1", "200001,2", "300000,3", "NA,9"] * 60])
    fitted = terafit.train(train, label="y", loss="squared", categorical="shop", model=model)
    for cells in ["100000.0", "200001.0", "300000.0", ""], ["1e+05", "200001", "3e+05", "NA"]:
        query = write_lines(tmp_path / "q.csv", ["shop,k", *(f"{cell},1" for cell in cells)])
        np.testing.assert_allclose(fitted.predict(query), [1, 2, 3, 9], atol=0.05)
        np.testing.assert_allclose([fitted.predict_one({"shop": c}) for c in cells], [1, 2, 3, 9], atol=0.05)


def test_na_beside_empty_cells_or_in_strings_is_a_word(tmp_path):
    frame = pd.DataFrame({"country": ["NA", None, "ZA"] * 50, "label": [1.0, 5.0, 9.0] * 50})
    for data in frame, saved(frame, tmp_path / "t.csv"):
        np.testing.assert_allclose(terafit.train(data, loss="squared").predict(data), frame.label, atol=0.05)


def test_trees_take_infinities(tmp_path):
    cells = ["0.5", "1.5", "inf", "", "-Infinity"]
    path = write_lines(tmp_path / "t.csv", ["ratio,label", *[f"{c},{i}" for i, c in enumerate(cells)] * 30])
    model = terafit.train(path, model="tree", loss="squared")
    typed = pd.DataFrame({"ratio": [0.5, 1.5, np.inf, np.nan, -np.inf]})
    for found in model.predict(path)[:5], model.predict(typed):
        np.testing.assert_allclose(found, range(5), atol=1e-3)
    assert_one_row_agrees(model, typed)
    with pytest.raises(DataError, match=r"line 4: .*'inf' is not a finite number"):
        terafit.train(path, loss="squared")


# Dates


def moments(rng, days, count=6000):
    return pd.Series(pd.Timestamp("2021-01-04") + pd.to_timedelta(rng.integers(0, days * 1440, count), "min"))


def seasonal(at):
    return 3.0 * (at.dt.hour == 9) + 2 * (at.dt.weekday == 5) - 4 * (at.dt.month == 12)


@pytest.mark.parametrize("model", ["linear", "boosting"])
def test_dates_give_hour_weekday_and_month(rng, model):
    at, later = moments(rng, 1000), moments(rng, 1000) + pd.Timedelta(days=1200)
    fitted = terafit.train(pd.DataFrame({"at": at}), seasonal(at), loss="squared", model=model)
    assert rmse(fitted.predict(pd.DataFrame({"at": later})), seasonal(later)) < 0.1
    assert_one_row_agrees(fitted, pd.DataFrame({"at": later[:30]}))


@pytest.mark.parametrize(
    "options", [{}, {"solver": "online"}, {"model": "boosting"}, {"model": "kernel-svm"}]
)
def test_parts_that_the_training_dates_do_not_cover_are_left_out(rng, options):
    frame = pd.DataFrame({"at": moments(rng, 100, 2000).dt.normalize().sort_values()})
    y = (frame["at"].dt.month == 2) ^ (rng.random(2000) < 0.2)
    model = terafit.train(frame, y, validation=frame.assign(label=y), **options)
    assert columns(model) == {"at", "at.weekday"}
    name = model.fitted.loss_metric
    assert model.evaluate(frame, y)[name] == pytest.approx(model.summary["validation"][name], rel=1e-4)


def test_a_trend_is_flat_outside_the_training_dates(rng):
    frame = pd.DataFrame({"at": moments(rng, 100)})
    frame["label"] = (frame["at"] - frame["at"].min()) / pd.Timedelta(days=1)
    later = frame.assign(at=frame["at"] + pd.Timedelta(days=700), label=100.0)
    model = terafit.train(frame, loss="squared", validation=later, early_stop=0)
    assert model.summary["validation"]["rmse"] < 0.1
    assert rmse(model.predict(later), 100) < 0.1
    plain = terafit.train(frame, loss="squared", numeric="at")
    assert columns(plain) == {"at"} and rmse(plain.predict(later), frame.label + 700) < 0.5
    renewed = terafit.train(later.assign(label=frame.label + 700), init=model)
    assert rmse(renewed.predict(later), frame.label + 700) < 0.1


@pytest.mark.parametrize("form", ["%y%m%d%H", "%d/%m/%Y %H:%M", "%b %d, %Y %I %p", "%s"])
def test_dates_in_a_format(tmp_path, rng, form):
    at = moments(rng, 800, 2000).dt.floor("h")
    written = at.astype("M8[s]").astype(int) if form == "%s" else at.dt.strftime(form)
    path = saved(pd.DataFrame({"at": written, "label": 1}), tmp_path / "t.csv")
    iso = saved(pd.DataFrame({"at": at, "label": 1}), tmp_path / "iso.csv")
    assert read(path, date=f"at={form}").rows == read(iso).rows
    assert encode(pa.RecordBatch.from_pandas(pd.read_csv(path)), date={"at": form}).rows == read(iso).rows


def test_a_date_that_does_not_exist_is_a_bad_row(tmp_path):
    path = write_lines(tmp_path / "t.csv", ["at,label", "28/02/2024,1", "31/02/2024,0"])
    [fault] = read(path, date="at=%d/%m/%Y").faults
    assert "line 3" in fault and "'31/02/2024' is not one like %d/%m/%Y" in fault
    with pytest.raises(OptionError, match="not a format"):
        read(path, date="at=dd/MM/yyyy")


def test_the_advised_format_works(tmp_path):
    path = write_lines(tmp_path / "t.csv", ["at,label", "1/31/2024 9:30,1", "2/1/2024 17:00,0"])
    advice = command("train", path, "-o", tmp_path / "m", code=2).stderr
    [flag] = re.findall(r"--date '(.*?)'", advice)
    command("train", path, "-o", tmp_path / "m", "--date", flag)


def test_an_hour_of_one_digit(tmp_path):
    short, full = (
        write_lines(tmp_path / f"{hour}.csv", ["at", f"2017-11-07 {hour}:30"]) for hour in ("9", "09")
    )
    assert read(short).rows == read(full).rows


def test_sparks_timestamps_reach_the_year_9999(tmp_path):
    table = pa.table({"valid_to": [datetime(9999, 12, 31), datetime(2020, 1, 2)]})
    pq.write_table(table, tmp_path / "plain.parquet")
    pq.write_table(
        table, tmp_path / "spark.parquet", use_deprecated_int96_timestamps=True, store_schema=False
    )
    assert read(tmp_path / "spark.parquet").rows == read(tmp_path / "plain.parquet").rows


# Names and declared types


@pytest.mark.parametrize("model", ["linear", "boosting", "kernel-svm"])
def test_columns_whose_names_collide_have_their_own_weights(rng, model):
    frame = pd.DataFrame(rng.normal(size=(500, 2)), columns=["V418", "V630"])
    y = frame.V418 > frame.V630
    fitted = terafit.train(frame, y, model=model)
    assert fitted.evaluate(frame, y)["accuracy"] > 0.98
    assert_one_row_agrees(fitted, frame[:20]) if model != "kernel-svm" else None
    if model == "linear":
        assert {"v418", "v630"} <= set(fitted.weights(frame)["name"].to_pylist())


@pytest.mark.parametrize(("bits", "width"), [(24, 20_000), (4, 300)])
def test_no_positions_or_columns_share_a_slot(bits, width):
    vector = pa.array([np.arange(1.0, width + 1)])
    batch = pa.record_batch({"a": vector, "b": vector} | {f"x{i}": [1.0] for i in range(200)})
    [row] = encode(batch, Features(bits=bits)).rows
    assert len({slot for slot, _ in row}) == 2 * width + 200


@pytest.mark.parametrize("suffix", ["csv", "parquet", "jsonl"])
def test_titles_that_differ_only_in_case_or_spaces(tmp_path, rng, suffix):
    frame = pd.DataFrame(rng.normal(size=(200, 4)), columns=["T", "t", "a b", "a_b"])
    frame["label"] = frame @ [1, -2, 3, 0]
    path = tmp_path / f"t.{suffix}"
    if suffix == "jsonl":
        frame.to_json(path, orient="records", lines=True)
    else:
        frame.to_parquet(path) if suffix == "parquet" else saved(frame, path)
    model = terafit.train(path, loss="squared", drop="a_b")
    others = frame[["a b", "t", "T"]]
    for data in path, others:
        np.testing.assert_allclose(model.predict(data), frame.label, atol=0.02)
    assert_one_row_agrees(model, others[:5])


def test_an_index_is_left_out(tmp_path, rng):
    frame = pd.DataFrame({"a": rng.normal(size=50), "label": np.arange(50) // 25})
    frame.set_axis(pd.Index(np.arange(50) ** 2, name="__null_dask_index__")).to_parquet(
        tmp_path / "d.parquet"
    )
    assert read(tmp_path / "d.parquet").roles["__null_dask_index__"] == "drop"
    assert (
        read(tmp_path / "d.parquet", numeric="__null_dask_index__").roles["__null_dask_index__"] == "number"
    )


@pytest.mark.parametrize(
    ("cells", "role"),
    [
        (pd.Categorical(["10%", "20%"] * 2), "category"),
        (pd.Categorical(["1.2", "1.10"] * 2), "category"),
        (pd.Categorical([3, 5] * 2), "category"),
        (1_700_000_000_000_000 + np.arange(4), "number"),
        (1_700_000_000_000_000_000 + np.arange(4), "number"),
        (np.array([-(2**63) + 5, 2**62 + 7, 2**61, -(2**60)]), "category"),
    ],
)
def test_a_declared_type_beats_a_guess(tmp_path, cells, role):
    frame = pd.DataFrame({"x": cells, "label": [0.0, 1.0] * 2})
    frame.to_parquet(tmp_path / "t.parquet")
    assert read(tmp_path / "t.parquet").roles["x"] == role
    assert terafit.train(frame, loss="squared", l2=1).fitted.source.layout["columns"][0]["role"] == role


def test_hive_never_quotes_and_writes_nulls(tmp_path):
    lines = ['yes\x011\x01"tall', "no\x01\\N\x01\\N", '\\N\x012\x01wide"']
    path = write_lines(tmp_path / "000000_0", lines)
    found = read(path, form="csv", header=False, label=1, text=3)
    assert (found.labels, list(map(len, found.rows))) == (["yes", "no", None], [2, 0, 2])


def test_a_late_point_in_a_semicolon_file_is_refused(tmp_path):
    path = write_lines(tmp_path / "t.csv", ["label;price", *["1;120", "0;7"] * 150_000, "1;1.500", "0;2.5"])
    [fault] = read(path).faults
    assert "line 300002: 1.500 in the column price may have a decimal mark" in fault
    assert not read(path, decimal=".").faults


# Classes


@pytest.mark.parametrize("model", ["linear", "tree"])
@pytest.mark.parametrize(
    ("names", "options"),
    [
        (["a", "A", "Dog"], []),
        (["250.1", "250.10", "250.2"], ["--categorical", "label"]),
        (["01", "1", "007"], []),
        ([str(2**53 + step) for step in (0, 1, 3)], []),
    ],
)
def test_classes_come_back_as_written(tmp_path, model, names, options):
    rows = [f"k{index},{name}" for index, name in enumerate(names)] * 30
    path, model_path = write_lines(tmp_path / "t.csv", ["x,label", *rows]), tmp_path / "model"
    stderr = command("train", path, "-o", model_path, "--model", model, *options).stderr
    assert ("differ only in letter case stay apart: A, a" in stderr) == ("A" in names)
    Commands().predict(model_path, path, tmp_path / "p.csv")
    assert pd.read_csv(tmp_path / "p.csv", dtype=str).prediction.tolist() == names * 30
    loaded = terafit.load_model(model_path)
    assert list(map(str, loaded.predict(path)[:3])) == names
    assert loaded.evaluate(path)["accuracy"] == 1


@pytest.mark.parametrize(
    "classes",
    [
        np.array(["1", "2", "10"]),
        np.array(["1.0", "1", "NA"]),
        np.array([2**53, 2**53 + 1, 2**53 + 3]),
        pd.Categorical([4, 5, 6]),
    ],
)
def test_classes_from_python_keep_their_type(classes):
    x = np.arange(90) % 3
    y = classes[x]
    for data, labels in (x[:, None], y), (pd.DataFrame({"x": x, "label": y}), None):
        assert terafit.train(data, labels, model="tree").predict(data).tolist() == y.tolist()
    assert terafit.TreeClassifier().fit(x[:, None], y).predict(x[:, None]).tolist() == y.tolist()


def test_yes_and_no_ignore_case_and_na_is_no_label(tmp_path):
    path = write_lines(tmp_path / "t.csv", ["x,label", *["1,YES", "2,Yes", "-1,No", "-2,NO", "0,NA"] * 9])
    done = command("train", path, "-o", tmp_path / "model", "--json")
    summary = json.loads(done.stdout)
    assert (summary["rows"], summary["unlabelled_rows"], summary["positive_class"]) == (36, 9, "Yes")
    assert "to make that a class, add --categorical label" in done.stderr
    assert terafit.train(path, categorical="label", model="tree").classes.tolist() == ["NA", "No", "Yes"]


def test_padded_labels_are_numbers_for_regression(tmp_path):
    path = write_lines(tmp_path / "t.csv", ["x,label", *["1,01", "7,007", "12,12"] * 9])
    np.testing.assert_allclose(terafit.train(path, loss="squared").predict(path)[:3], [1, 7, 12], atol=0.01)
    x = np.array([[1], [7], [12]] * 9)
    found = terafit.train(x, ["01", "7.0", "12"] * 9, loss="squared").predict(x)
    np.testing.assert_allclose(found[:3], [1, 7, 12], atol=0.01)
