"""Under quantile loss a huge label counts only by its side, as in the exact linear programme."""

import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import QuantileRegressor
from sklearn.metrics import mean_pinball_loss

import terafit


@pytest.mark.filterwarnings("error::UserWarning")
@pytest.mark.parametrize(("huge", "workers"), [(1e4, 1), (999_999_999, 2), (-1e15, 1)])
def test_one_huge_label_leaves_the_fit_where_it_was(tmp_path, huge, workers):
    random = np.random.default_rng(0)
    frame = pd.DataFrame(random.normal(size=(1000, 2)), columns=["a", "b"])
    labels = (2 * frame.a + frame.b + random.normal(0, 0.3, 1000)).to_numpy(copy=True)
    labels[5] = np.sign(huge) * 100
    exact = QuantileRegressor(alpha=0).fit(frame, labels).predict(frame)
    labels[5] = huge
    frame.assign(label=labels).to_csv(tmp_path / "rows.csv", index=False)
    model = terafit.train(tmp_path / "rows.csv", loss="quantile", workers=workers)
    assert np.abs(model.predict(frame) - exact).mean() < 0.05
    loss = 1000 * mean_pinball_loss(labels, model.predict(frame))
    assert model.summary["objective"] == pytest.approx(loss, rel=0.01)


def test_huge_labels_that_a_column_explains_are_not_clipped():
    random = np.random.default_rng(0)
    sizes = random.lognormal(size=(1000, 1))
    sizes[:3] = 1e5
    labels = 3 * sizes[:, 0] * random.uniform(0.99, 1.01, 1000)
    model = terafit.train(sizes, labels, loss="quantile", l2=1e-6)
    assert model.predict(sizes[:1])[0] == pytest.approx(3e5, rel=0.02)
