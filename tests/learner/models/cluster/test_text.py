"""Clustered text loses the words that topic models leave out."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.metrics import adjusted_rand_score

import terafit
from tests.learner.models.cluster.samples import texts
from tests.learner.models.trees.samples import fit_on_ranks
from tests.running import write_lines

STYLES = ["he his him was had", "she her were has been"]


def texts_in_two_styles(count):
    """Function words, a number and a unique word join each text. The function words split the rows another way."""
    bodies, topics = texts(count)
    return [f"{body} {STYLES[i % 2] * (i % 10 < 9)} {i % 7} only{i}" for i, body in enumerate(bodies)], topics


@pytest.mark.parametrize("options", [{}, {"min_df": 8}, {"max_df": 1}, {"stop_words": ["Bread"]}], ids=str)
def test_the_words_are_those_of_topics_and_no_other_counts(options):
    table = {"body": texts_in_two_styles(300)[0]}
    kept = terafit.topics(table, text="body", k=2, passes=1, **options).fitted.words
    model = terafit.cluster(table, text="body", k=3, **options)
    centres = model.weights(table).to_pydict()
    assert sorted(centres["name"]) == kept
    vectorizer = TfidfVectorizer(vocabulary=centres["name"], token_pattern=r"\w+").fit(table["body"])
    vectors = np.array([centres[f"cluster_{cluster}"] for cluster in range(3)]) * vectorizer.idf_
    new = ["bread and the oven unheard", "he won the match only3"]
    expected = np.sqrt(2 - 2 * (vectorizer.transform(new) @ vectors.T).max(axis=1))
    assert_allclose(model.decision_function({"body": new})[:, 1], expected, atol=1e-5)


def test_function_words_and_large_numbers_do_not_decide_the_clusters(tmp_path):
    bodies, topics = texts_in_two_styles(300)
    table = {"body": bodies, "price": np.random.default_rng(0).normal(1e4, 1e3, 300)}
    terafit.cluster(table, text="body", k=3).save(tmp_path / "model")
    model = terafit.load_model(tmp_path / "model")
    assert adjusted_rand_score(topics, model.predict(table)) == 1
    assert model.evaluate(table)["inertia"] == pytest.approx(model.summary["inertia"])


def test_any_ranks_and_a_search_keep_the_same_words(tmp_path):
    path = write_lines(tmp_path / "a.csv", ["body", *texts_in_two_styles(600)[0]])
    one, many = (fit_on_ranks(path, ranks, model="kmeans", k=3, text="body")[0] for ranks in (1, 3))
    assert_array_equal(one.slots, many.slots)
    assert_allclose(one.centres, many.centres, atol=1e-9)
    tuned = terafit.tune(path, model="kmeans", k=[2, 3, 6], text="body", threads=2, parallel="trials")
    assert_array_equal(tuned.fitted.slots, one.slots)
    assert tuned.summary["k"] == 3


def test_the_default_pruning_leaves_no_large_cluster_without_words():
    table = {"t": ["red apple"] * 7 + ["blue sky"] * 3}
    model = terafit.cluster(table, text="t", k=2)
    assert adjusted_rand_score([0] * 7 + [1] * 3, model.predict(table)) == 1
    with pytest.raises(terafit.DataError, match="no word is left"):
        terafit.cluster(table, text="t", k=2, min_df=8)
    with pytest.raises(terafit.OptionError, match="--min-df applies only to the words of --text"):
        terafit.cluster(np.eye(3), k=2, min_df=2)
