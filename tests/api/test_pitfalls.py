"""Inputs and calls that could give a poor model in silence, or a message that misleads."""

import numpy as np
import pandas as pd
import pytest

import terafit
from terafit import DataError, OptionError
from tests.running import terafit as command


@pytest.fixture
def frame():
    a, b = np.random.default_rng(0).normal(size=(2, 400))
    return pd.DataFrame({"a": a, "b": b, "y": np.where(a + b > 0.1, "yes", "no")})


def test_model_names_a_family_of_the_command(frame):
    assert terafit.cluster(frame, k=2, model="spectral").family == "spectral"
    with pytest.raises(OptionError, match="kmeans or spectral, not 'forest'"):
        terafit.cluster(frame, k=2, model="forest")
    with pytest.raises(OptionError, match="differ"):
        terafit.cluster(frame, k=2, model="spectral", method="kmeans")
    with pytest.raises(OptionError, match="must be lda"):
        terafit.topics(frame, model="kmeans")


def test_the_kernel_svms_default_cost_follows_small_weights(frame):
    options = {"model": "kernel-svm", "label": "y", "weight": np.full(400, 1 / 400)}
    model = terafit.train(frame, **options)
    assert model.summary["C"] == 400
    assert model.evaluate(frame)["accuracy"] > 0.95
    with pytest.warns(UserWarning, match="no better than a constant"):
        assert terafit.train(frame, C=1, **options).summary["C"] == 1
    with pytest.raises(OptionError, match="-C must be"):
        terafit.train(frame, C=0, **options)


def test_an_estimators_column_called_label_is_a_feature(frame):
    X = frame[["a", "b"]].rename(columns={"b": "label"})
    fitted = terafit.KMeans(2).fit(X)
    assert fitted.cluster_centers_.shape == (2, 2)
    assert fitted.predict(X).tolist() == fitted.labels_.tolist()
    assert terafit.KMeans(2, label="label").fit(X).feature_names_in_.tolist() == ["a"]


def test_tau_needs_quantile_loss(frame):
    options = {"label": "a", "loss": "squared"}
    with pytest.raises(OptionError, match="--tau applies only"):
        terafit.train(frame, model="boosting", tau=0.9, **options)
    for tau in 0.5, 0.9:
        notes = terafit.train(frame, tau=tau, l2=1, **options).notes
        assert any("--tau" in note for note in notes) == (tau != 0.5)


@pytest.mark.parametrize("model", ["linear", "tree", "boosting"])
def test_two_classes_must_have_weight(frame, model):
    with pytest.raises(DataError, match="only one class has weight: every row that is not 'yes'"):
        terafit.train(frame, model=model, label="y", weight=(frame.y == "yes") * 1.0)


def test_clusters_that_mean_little_come_with_a_warning(frame):
    with pytest.warns(UserWarning, match=r"too few rows are distinct \(2\)"):
        terafit.cluster(np.tile([[1.0, 2], [2, 1]], (100, 1)), k=3, method="spectral")
    with pytest.warns(UserWarning, match="the column b has 100.0% of the variance"):
        model = terafit.cluster(frame.assign(b=frame.b * 1e4), k=5, scale="none")
    assert {tuple(each["leading"][0]["names"]) for each in model.describe()["clusters"]} == {("b",)}
    with pytest.raises(DataError, match="every row has weight 0"):
        terafit.cluster(frame, k=3, weight=np.zeros(400))


def test_numbers_past_the_limit_are_no_categories_but_hex_ids_are(frame, tmp_path):
    frame.assign(a=frame.a * 1e300).to_csv(path := tmp_path / "rows.csv", index=False)
    with pytest.raises(OptionError, match=r"the column a .* past the limit of ±1e\+37"):
        terafit.train(path, label="y")
    ids = frame.assign(a=[f"{row % 9 + 1}e52{row % 7}4" for row in range(400)])
    assert "categories: a" in terafit.train(ids, label="y", l2=1).notes


def words_of(documents, **options):
    titles = [f"A title that is prose, number {row}" for row in range(len(documents))]
    model = terafit.topics({"title": titles, "body": documents}, text="body", k=2, passes=2, **options)
    assert not any("--categorical" in note for note in model.notes)
    return set(model.fitted.words)


def test_english_text_loses_its_stop_words_unless_told_otherwise():
    documents = ["It is oil", "They have 39 bread", "That was tax"] * 5
    assert words_of(documents) == {"oil", "bread", "tax"}
    assert words_of(documents, stop_words=["oil"]) == words_of(documents, max_df=1) - {"oil"} > {"it", "39"}


def test_other_languages_lose_their_short_frequent_words():
    short, long = ["der", "die", "und", "mit", "auf"], [f"wort{number}" for number in range(1200)]
    documents = [f"{short[row % 5]} {long[row % 1200]} regierung{row % 3}" for row in range(2400)]
    assert words_of(documents) == {*long, "regierung0", "regierung1", "regierung2"}


def test_scikit_learns_habits():
    assert terafit.LatentDirichletAllocation(3).n_components == 3
    assert terafit.KMeans(2, random_state=7).fit(np.eye(4)).model_.fitted.settings.seed == 7
    with pytest.raises(DataError, match="A list of strings names files"):
        terafit.topics(["bread and butter", "keeper and penalty"], k=2)


def test_inspect_shows_of_trees_only_what_applies(frame, tmp_path):
    terafit.train(frame, model="tree", label="y", output=(model := tmp_path / "model"))
    shown = {line.split()[0] for line in command("inspect", model).stdout.splitlines() if line.strip()}
    assert "loss" in shown
    assert not shown & {"tau", "bits", "hash", "dense"}
    assert "wrote 2 importances" in command("inspect", model, "-o", tmp_path / "out.csv").stderr
    assert list(pd.read_csv(tmp_path / "out.csv")) == ["name", "importance"]
