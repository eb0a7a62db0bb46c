"""Exported models, loaded and scored by the real VW."""

from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose

from terafit.clicks import click_table
from terafit.learner.errors import OptionError
from tests.api.vw.both import predicted, predictions, real_vw, run, terafit_vw, write, write_documents
from tests.running import write_matrix


@pytest.fixture
def served(capsys):
    def serve(data, training, *, kind="", serving="", exporting="", penalty="--l2 1"):
        """terafit's predictions, and VW's from the export."""
        run(f"train {data} -o model {penalty} {training}")
        run(f"predict model {data} -o own {kind}")
        run(f"export model -o model.vw --to vw {exporting}")
        if ".vw" not in str(data):
            capsys.readouterr()
            run(f"features {data} --vw --like model")
            write(data := "lines.vw", capsys.readouterr().out)
        real_vw(f"-d {data} -t -i model.vw -p p {serving}")
        real = predictions().reshape(len(predictions()), -1)
        expected = [line.split()[: real.shape[1]] for line in Path("own").read_text().splitlines()]
        return np.array(expected, float), real

    return serve


def write_table(rows=300):
    random = np.random.default_rng(1)
    lines = ["label,user,url,item,price,note"]
    for _ in range(rows):
        user, url, item = random.integers(6, size=3)
        note = " ".join(random.choice(["Good", "bad", "so", "very", "café"], 4))
        price = "" if url == 0 else round(random.uniform(1, 90), 2)
        label = "yes" if random.normal() + (user + item) % 2 > 0.5 else "no"
        lines.append(f"{label},user {user},http://site/{url}|x,00{item}a,{price},{note}")
    write("shop.csv", "\n".join(lines) + "\n")


@pytest.mark.parametrize(
    "training",
    [
        *("", "--noconstant", "-q ui --cubic uin --ngram i2 --skips i1", "-q :: --ignore_linear n"),
        *("--hash all --hash_seed 9 --ignore u", "-q ii --permutations", "--ngram i3 --skips 10 --keep i"),
        *("-q ui -q iu --leave_duplicate_interactions", "-q item,user", "--loss quantile"),
        "--solver online --negative-rate 0.25",
    ],
)
def test_vw_text(served, training):
    assert_allclose(*served("two.vw", training), atol=1e-5, rtol=0)


def test_documents(served):
    write_documents("rows.vw.gz", 1000)
    assert_allclose(*served("rows.vw.gz", ""), atol=1e-5, rtol=0)


def test_libsvm_with_binary_features(served):
    random = np.random.default_rng(0)
    matrix = random.random((5000, 123)) < 0.11
    labels = np.where(matrix @ random.normal(size=123) + random.logistic(size=5000) > 0, 1, -1)
    assert_allclose(*served(write_matrix(Path("rows.libsvm"), matrix * 1, labels), ""), atol=1e-5, rtol=0)


def test_a_click_log_with_empty_cells(served):
    random = np.random.default_rng(0)
    table = click_table(5000, random).to_pandas().astype(str)
    table.iloc[:, 1:] = table.iloc[:, 1:].mask(random.random((5000, 39)) < 0.15, "")
    table.to_csv("clicks.tsv", sep="\t", header=False, index=False)
    training = "--no-header --label 1 --bucket 2-14 --categorical 15-40"
    assert_allclose(*served("clicks.tsv", training), atol=1e-5, rtol=0)


def test_libsvm_with_interactions(served):
    write(
        "rows.libsvm",
        "".join(f"{i % 3 % 2} {i % 5 + 1}:0.5 {i % 3 + 70000}:{i % 7 + 1}\n" for i in range(99)),
    )
    assert_allclose(*served("rows.libsvm", "-q :: -b 17 --hash all"), atol=1e-5, rtol=0)
    with pytest.raises(OptionError, match="train with -b 17"):
        served("rows.libsvm", "-q :: -b 12")


@pytest.mark.parametrize("training", ["", "-q ::", "-q price,item", "-q item,user", "--ngram note,2 -q ui"])
def test_tables(served, training):
    write_table()
    assert_allclose(*served("shop.csv", f"--text note {training}"), atol=1e-5, rtol=0)


def test_multiclass_scores(served):
    expected, real = served("three.vw", "--loss multinomial -b 16 -q ui", kind="--scores", serving="--scores")
    assert_allclose(expected, real, atol=1e-5, rtol=0)


@pytest.mark.parametrize(("name", "loss"), [("three.vw", "multinomial"), ("two.vw", "hinge")])
def test_classes(served, name, loss):
    assert_allclose(*served(name, f"--loss {loss} -b 18"))


@pytest.mark.parametrize("loss", ["squared", "poisson"])
def test_predictions_are_not_clipped(served, loss):
    write("rows.vw", "1 | x:1\n2 | x:2\n3 | x:3\n" * 50 + "| x:6\n")
    expected, real = served("rows.vw", f"--loss {loss}")
    assert real[-1] > 5
    assert_allclose(expected, real, atol=1e-5, rtol=0)


def test_a_model_of_terafit_vw_keeps_its_link_and_range():
    terafit_vw("-d two.vw -q ui -b 6 --link glf1 -f model")
    run("export model -o model.vw --to vw")
    real = predicted(real_vw, "-d two.vw -t -i model.vw")
    assert_allclose(predicted(terafit_vw, "-d two.vw -t -i model"), real, atol=1e-5)


def test_a_readable_export_comes_back(served):
    expected, _ = served("two.vw", "-q item,user")
    run("export model -o model.txt --to vw-readable")
    assert_allclose(predicted(terafit_vw, "-d two.vw -t -i model.txt"), expected[:, 0], atol=1e-5)


def test_a_feature_in_the_intercepts_slot(served, capsys):
    write("rows.vw", "1 | 11650396\n1 | 11650396 3\n-1 | 3\n-1 | 4\n-1 | 4\n")
    with pytest.raises(OptionError, match="where VW keeps the intercept"):
        served("rows.vw", "")
    assert not Path("model.vw").exists()
    expected, _ = served("rows.vw", "", kind="--scores", serving="-r raw", exporting="--without-intercept")
    intercept = float(capsys.readouterr().err.split("the intercept: ")[1].split()[0])
    assert_allclose(predictions("raw") + intercept, expected[:, 0], atol=1e-5)


def test_columns_far_from_zero_are_refused(served):
    write("rows.vw", "".join(f"{int(i % 28 + i % 5 > 16)} | day:{20240101 + i % 28}\n" for i in range(200)))
    for exporting in "", "--check rows.vw":
        with pytest.raises(OptionError, match="32-bit floats"):
            served("rows.vw", "", exporting=exporting)
    expected, real = served("rows.vw", "", exporting="--tolerance 10")
    assert np.abs(expected - real).max() > 1e-3


def test_a_check_finds_columns_that_cancel_each_other(served):
    rows = ((10**4 * (1 + i % 7), i % 9) for i in range(200))
    write("rows.vw", "".join(f"{span} | start:{start} end:{start + span}\n" for start, span in rows))
    with pytest.raises(OptionError, match="floats move"):
        served("rows.vw", "--loss squared", exporting="--check rows.vw")
    served("two.vw", "", exporting="--check two.vw")


@pytest.mark.parametrize(
    ("name", "training", "remedy"),
    [
        ("shop.csv", "--text note,url --ngram 2", r"rename columns.*\(url, user\)"),
        ("two.vw", "--ignore user,", "train with first letters"),
    ],
)
def test_feature_options_that_vw_lacks(served, name, training, remedy):
    write_table()
    with pytest.raises(OptionError, match=remedy):
        served(name, training)


@pytest.mark.parametrize(
    "training", ["-q user,url", "-q url,user", "-q user,url -q user,item", "--ngram 2", "-q note,item"]
)
def test_default_models_of_tables(served, training):
    write_table()
    assert_allclose(*served("shop.csv", f"--text note {training}", penalty=""), atol=1e-5, rtol=0)
    run(f"train shop.csv -o next --prior model --text note {training}")
