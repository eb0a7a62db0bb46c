"""The model file as docs/formats/model-file.md specifies it, and the models that earlier versions saved."""

import json
import random
import re
import shutil
import sys
from dataclasses import asdict
from itertools import pairwise
from pathlib import Path

import numpy as np
import pyarrow as pa
import pytest

from terafit.commands.dispatch import Commands
from terafit.learner.data.encoding.encoder import Encoder
from terafit.learner.data.features.expansion import expand_block
from terafit.learner.data.features.options import Features
from terafit.learner.data.source import Source
from terafit.learner.data.tables.table import Table
from terafit.learner.models.archive import FORMAT_VERSION
from terafit.learner.models.model_file import load_model
from tests.conftest import ROOT
from tests.learner import plain_scorer
from tests.learner.made_up_rows import TABLE_ROLES, write_rows
from tests.running import parse, predict, train, write_lines
from tests.test_layout import imports_of

SAVED = Path(__file__).parent / "saved_models"
EXAMPLES = json.loads(
    re.search("```json(.*?)```", (ROOT / "docs/formats/model-file.md").read_text(), re.DOTALL)[1]
)


def as_header(options):
    return json.loads(json.dumps(asdict(Features.from_json(options))))


def terafits_features(block, features):
    return [
        sorted(zip(rows.slots[begin:end].tolist(), rows.values[begin:end].tolist(), strict=True))
        for rows in expand_block(block, features)
        for begin, end in pairwise(rows.starts)
    ]


def test_the_scorer_stands_alone():
    packages = {name.split(".")[0] for name in imports_of(Path(plain_scorer.__file__))}
    assert packages - sys.stdlib_module_names == {"mmh3", "pyarrow"}


@pytest.mark.parametrize("example", EXAMPLES)
def test_the_pages_examples(example):
    features = Features.from_json(example.get("options", {}) | {"columns": list(example.get("roles", ()))})
    if "cells" in example:
        columns = [
            {"name": name, "role": role, "shape": "single value"} for name, role in example["roles"].items()
        ]
        encoder = Encoder(Source("parquet", features, {"columns": columns}))
        block = encoder.encode(Table.in_memory(pa.RecordBatch.from_pylist([example["cells"]])))
    else:
        form = "vw" if "vw" in example else "libsvm"
        block = parse(example[form].encode(), form, **asdict(features))
    assert terafits_features(block, features) == [list(map(tuple, example["features"]))]


@pytest.mark.parametrize(
    ("name", "labels", "options"),
    [
        ("rows.vw", (-1, 1), {"quadratic": ["ui", "url,title"], "ngram": "t3", "skips": "t1"}),
        ("rows.vw", (0, 1, 5), {"loss": "poisson", "hash": "all", "hash_seed": 7, "bits": 32}),
        ("rows.vw", (1, 2, 3), {"solver": "online", "positive": 2, "noconstant": True, "bits": 6}),
        ("rows.libsvm", (0.5, 3), {"loss": "squared"}),
        ("rows.libsvm", (3, 8), {"loss": "squared-hinge", "quadratic": "::", "bits": 10}),
        ("rows.csv", ("no", "yes"), {"quadratic": "city,:", "ngram": 2, "negative_rate": 0.25}),
        ("rows.csv", ("red", "green", "blue"), {"loss": "multinomial", "hash_seed": 3}),
        ("rows.csv", (0, 1), {"scale": "standard"}),
        ("rows.parquet", (0, 1), {"scale": "standard", "ngram": 2}),
        ("rows.parquet", (0, 1), {"categorical": "city,seen,site", "cubic": "tags,tags,views", "ngram": 2}),
    ],
)
def test_the_scorer_agrees_with_predict(tmp_path, name, labels, options):
    (folder := tmp_path / "site=a%20b").mkdir()
    roles = TABLE_ROLES if name.endswith(("csv", "parquet")) else {}
    train(write_rows(folder / name, labels), tmp_path, l2=0.1, **roles | options)
    rows = write_rows(folder / name, labels, seed=1)
    Commands().predict(tmp_path / "model", rows, tmp_path / "predictions")
    printed = [line.split()[0] for line in (tmp_path / "predictions").read_text().splitlines()]
    scored = plain_scorer.Model(tmp_path / "model").predict_file(rows)
    assert len(set(printed)) > 1
    assert scored == (
        printed if isinstance(scored[0], str) else pytest.approx(list(map(float, printed)), rel=1e-9)
    )


def test_the_scorer_agrees_on_a_spreadsheets_cells(tmp_path):
    amounts = ['"1,200.50"', "#DIV/0!", "-999.0", "3 000.25", "17.5", "8.25", "#ref!"]
    shops = ["north", "#VALUE!", "unknown", "south", "-999"]
    lines = (f"{i % 3 % 2},{amounts[i % 7]},{shops[i % 5]}" for i in range(70))
    rows = write_lines(tmp_path / "rows.csv", ["label,amount,shop", *lines])
    train(rows, tmp_path, l2=0.1, na=["unknown", -999])
    scored = plain_scorer.Model(tmp_path / "model").predict_file(rows)
    assert scored == pytest.approx(predict(tmp_path, rows), rel=1e-9)


@pytest.mark.parametrize("seed", range(40))
def test_the_scorer_expands_any_options_alike(tmp_path, seed):
    rng = random.Random(seed)
    sets = ["u", "t", " ", "url,", "item,title", "\\xc3"]
    terms = [
        "ui",
        "iu",
        "uu",
        "i:",
        "::",
        ":::",
        "u::",
        "t u",
        "iui",
        "url,user",
        "item,:",
        "title,item,title",
    ]
    options = {
        "bits": rng.choice([5, 18, 32]),
        "interactions": rng.sample(terms, rng.randint(0, 3)),
        "ngram": (grams := rng.sample(["2", "i3", "user,2", "t0"], rng.randint(0, 2))),
        "skips": rng.sample(["1", "item,2"], rng.randint(0, len(grams))),
        **{key: rng.sample(sets, rng.choice([0, 0, 0, 2])) for key in ("ignore", "keep", "ignore_linear")},
        **{key: rng.random() < 0.3 for key in ("permutations", "leave_duplicate_interactions")},
    }
    features, header = Features.from_json(options), as_header(options)
    text = write_rows(tmp_path / "rows.vw", count=4, seed=seed).read_bytes().strip()
    rows = (plain_scorer.vw_row(line, header)[1] for line in text.decode().splitlines())
    assert [sorted(plain_scorer.expanded(row, header)) for row in rows] == terafits_features(
        parse(text, **asdict(features)), features
    )


@pytest.mark.parametrize("version", range(1, FORMAT_VERSION + 1))
@pytest.mark.parametrize("name", ["text.vw", "table.csv"])
def test_saved_models_predict_as_they_did_and_serve_as_priors(tmp_path, version, name):
    rows = SAVED / f"version-{version}" / name
    then = np.loadtxt(rows.with_suffix(".predictions"), usecols=0)
    model = shutil.copy(rows.with_suffix(".model"), tmp_path / "model")
    np.testing.assert_allclose(predict(tmp_path, rows), then, rtol=1e-12)
    np.testing.assert_allclose(plain_scorer.Model(model).predict_file(rows), then, rtol=1e-9)
    solver = (
        {"solver": "online", "learning_rate": 1e-9}
        if name == "text.vw"
        else {"l2": 1e9, "negative_rate": 0.5}
    )
    assert bool(load_model(str(model)).online_state) == (name == "text.vw")
    train(rows, tmp_path, prior=model, **solver)
    np.testing.assert_allclose(predict(tmp_path, rows), then, atol=1e-3)
