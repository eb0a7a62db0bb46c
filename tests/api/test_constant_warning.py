"""Every supervised family says when it is no better than a constant, and only then."""

import warnings

import numpy as np
import pandas as pd
import pytest

import terafit

NO_BETTER = "no better than a constant"
FITS = [
    *({"model": model} for model in ("linear", "kernel-svm", "tree", "forest", "boosting")),
    *({"model": model, "loss": "squared"} for model in ("linear", "forest", "boosting")),
    {"loss": "quantile", "tau": 0.9},
    {"solver": "online"},
    {"model": "boosting", "class_weight": "balanced"},
    {"model": "boosting", "holdout": 0.3},
    {"model": "linear", "holdout": 0.3},
]


def table(options, strength):
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(rng.normal(size=(3000, 4)), columns=list("abcd"))
    signal = strength * (frame.a - frame.b) + rng.logistic(size=len(frame))
    return frame.assign(label=signal + 1e9 if "loss" in options else (signal > 0.5) * 1)


@pytest.mark.parametrize("options", FITS, ids=str)
def test_a_fit_to_noise_warns(options):
    with pytest.warns(UserWarning, match=NO_BETTER):
        model = terafit.train(table(options, 0), **options)
    assert NO_BETTER in model.summary["warning"]
    assert ("validation" in model.summary) == ("holdout" in options)


@pytest.mark.parametrize("options", FITS, ids=str)
def test_a_fit_to_a_signal_does_not(options):
    with warnings.catch_warnings(action="error"):
        assert "warning" not in terafit.train(table(options, 1.5), **options).summary


def test_a_signal_that_no_column_shows_alone_is_no_cause_for_a_warning():
    frame = table({}, 0)
    frame["label"] = (frame.a * frame.b > 0) * 1
    assert "warning" not in terafit.train(frame, model="boosting").summary


@pytest.mark.parametrize("model", ["linear", "kernel-svm", "boosting"])
def test_several_workers_warn_and_keep_the_fit_to_all_rows(model, tmp_path):
    table({}, 0).to_csv(tmp_path / "noise.csv", index=False)
    with pytest.warns(UserWarning, match=NO_BETTER):
        fitted = terafit.train(tmp_path / "noise.csv", model=model, workers=2)
    assert fitted.summary["rows"] == 3000
