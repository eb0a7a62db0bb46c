"""`report=` on data in memory."""

import pandas as pd
import pytest

import terafit
from tests.api.python.samples import SHOP_OPTIONS, matrix, shop
from tests.api.report.test_report import Page

TABLE = {"label": "bought"} | SHOP_OPTIONS
NUMBERS = {f"size{j}": column for j, column in enumerate(matrix()[0].T)} | {"label": matrix()[1]}
NOTES = {"body": ["cats chase mice", "rates hit banks", "dogs fetch sticks"] * 40}


@pytest.mark.parametrize(
    ("command", "columns", "options", "named"),
    [
        ("train", shop().to_dict("list"), TABLE, "city"),
        ("train", NUMBERS, {"model": "boosting", "holdout": 0.2}, "size0"),
        ("train", NUMBERS, {"model": "kernel-svm"}, "size0"),
        ("tune", NUMBERS, {"l2": [1, 10]}, "size0"),
        ("cluster", NOTES, {"k": 3, "text": "body"}, "mice"),
        ("topics", NOTES, {"k": 3, "text": "body"}, "mice"),
    ],
)
def test_a_data_frame_gets_the_report_of_its_file(tmp_path, command, columns, options, named):
    frame, fit = pd.DataFrame(columns), getattr(terafit, command)
    frame.to_parquet(tmp_path / "rows.parquet")
    model = fit(frame, report=tmp_path / "frame.html", **options)
    fit(tmp_path / "rows.parquet", report=tmp_path / "file.html", **options)
    page, expected = (Page((tmp_path / name).read_text()) for name in ("frame.html", "file.html"))
    assert {name: texts for name, texts in expected.plots.items() if name in page.plots} == page.plots
    assert not [name for name in expected.plots.keys() - page.plots.keys() if "worker" not in name.lower()]
    assert named in page.text + str(page.plots)
    assert "curves" not in model.summary


def test_a_matrix_and_an_estimator_get_a_report_too(tmp_path):
    terafit.LinearClassifier(options={"report": tmp_path / "page.html"}).fit(*matrix())
    assert len(Page((tmp_path / "page.html").read_text()).plots) >= 3
