"""The samplers against their closed form, variational Bayes against scikit-learn, and both on planted topics."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse, special, stats
from sklearn.decomposition import LatentDirichletAllocation

import terafit
from benchmarks import topic_corpora
from terafit.learner.dataset.sparse import Csr
from terafit.learner.models.lda.gibbs import chain, dense_sampler, sparse_sampler
from terafit.learner.models.lda.gibbs.tables import (
    DRAW_UNIT,
    Scratch,
    Tokens,
    TopicTables,
    topic_rows,
    update_phi,
)
from terafit.learner.models.lda.inference import Method, Posterior, expected_phi, infer
from tests.learner.models.lda.planted import ALPHA, EVERY_WORD, TOPICS, K, documents, matched


@pytest.mark.parametrize("sampler", [dense_sampler, sparse_sampler])
@pytest.mark.parametrize("k", [1, 3, 16, 37])
def test_draws_follow_the_conditional_distribution(sampler, k):
    random, copies, length, eta = np.random.default_rng(k), 4000, 9, 0.4
    words, old = random.integers(0, 6, length), random.integers(0, k, length)
    counts, alpha = random.poisson(0.5, (6, k)).astype(np.int32), random.uniform(0.05, 0.5, k)
    np.add.at(counts, (words, old), 1)
    sizes = counts.sum(axis=0) + 6 * eta
    tables = TopicTables(topic_rows(6, k), np.empty(6, np.float32), np.float32(alpha), np.float32(1 / sizes))
    update_phi(counts, eta, 0, 6, tables)
    repeated = np.tile(words, copies).astype(np.uint32), np.tile(old, copies).astype(np.uint16)
    seeds, drawn = random.integers(0, 2**64, copies, np.uint64), repeated[1].copy()
    tokens = Tokens(np.arange(copies + 1) * length, repeated[0], seeds, repeated[1], drawn)
    logs = sampler.resample(tokens, 0, copies, tables, scratch := Scratch.allocate(k))

    one, true_logs, prior_draws = np.eye(k), 0.0, 0.0
    n_dk = np.tile(one[old].sum(axis=0), (copies, 1))
    for word, before, after in zip(words, old, drawn.reshape(copies, length).T, strict=True):
        n_dk -= one[before]
        phi = (counts[word] - one[before] + eta) / (sizes - one[before])
        masses = (n_dk + alpha) * phi
        true_logs += np.log(masses.sum(axis=1)).sum()
        prior_draws += (alpha * phi / masses.sum(axis=1, keepdims=True)).sum(axis=0)
        expected = (masses / masses.sum(axis=1, keepdims=True)).sum(axis=0)
        assert k == 1 or stats.chisquare(np.bincount(after, minlength=k), expected).pvalue > 1e-4
        n_dk += one[after]
    assert logs == pytest.approx(true_logs, 1e-5)
    assert_array_equal(scratch.size_changes[:k], n_dk.sum(axis=0) - copies * one[old].sum(axis=0))
    assert (np.abs(scratch.prior_draws[:k] / DRAW_UNIT - prior_draws) < 5 * np.sqrt(prior_draws)).all()


def test_variational_shares_are_those_of_scikit_learn():
    counts = documents(50)[0]
    reference = LatentDirichletAllocation(
        K, max_iter=3, mean_change_tol=1e-7, max_doc_update_iter=300, random_state=0
    )
    expected, weights = (
        reference.fit_transform(counts),
        np.ascontiguousarray(reference.components_.T, np.float32),
    )
    phi, scale = np.empty_like(weights), np.exp(-special.digamma(weights.sum(axis=0)))
    expected_phi(weights, 0.0, scale, 0, len(phi), phi)
    assert_allclose(phi, reference.exp_dirichlet_component_.T, rtol=2e-4)
    arrays = counts.indptr.astype(np.int64), counts.indices.astype(np.uint32), counts.data.astype(np.float32)
    gamma, _, _ = posterior = Posterior.allocate(bags := Csr(*arrays), K)
    alpha, totals = np.full(K, 1 / K, np.float32), np.zeros(K, np.float32)
    infer(bags, (0, 50), phi, alpha, Method(True, 300, 0.0), posterior, totals)
    assert_allclose(gamma / gamma.sum(axis=1, keepdims=True), expected, atol=1e-3)


@pytest.mark.parametrize("way", ["dense", "sparse", "online"])
def test_planted_topics_and_shares_are_recovered(way, monkeypatch):
    monkeypatch.setattr(chain, "MAX_DENSE_TOPICS", 0 if way == "sparse" else K)
    solver = "online" if way == "online" else "gibbs"
    model = terafit.topics(documents()[0], k=K, solver=solver, threads=1, **EVERY_WORD)
    order, distance = matched(model.fitted)
    assert distance < 0.07
    unseen, shares = documents(200, seed=2)
    assert np.abs(model.predict_proba(unseen)[:, order] - shares).mean() < 0.04
    assert solver == "online" or model.fitted.estimate.alpha == pytest.approx(ALPHA, 0.3)

    # No model can predict the words better than their true topics and shares do.
    entries = unseen.tocoo()
    best = np.exp(-np.average(np.log((shares @ TOPICS)[entries.coords]), weights=entries.data))
    metrics = model.evaluate(unseen)
    assert best < metrics["perplexity"] < 1.1 * best < metrics["unigram_perplexity"]


@pytest.mark.parametrize("solver", ["gibbs", "online"])
def test_the_model_depends_on_the_seed_and_not_on_the_threads(solver):
    first, second, third = (
        terafit.topics(documents(100)[0], k=3, passes=6, solver=solver, **options).fitted.estimate.counts
        for options in ({"threads": 1}, {"threads": 3}, {"seed": 1})
    )
    assert_array_equal(first, second)
    assert not np.allclose(first, third)


def test_weights_and_fractions_go_to_the_online_solver():
    counts, weights = sparse.csr_array([[2, 0, 1], [0, 3, 0], [0, 0, 4]]), np.array([5.0, 1, 0])
    model = terafit.topics(counts, k=1, weight=weights, **EVERY_WORD)
    assert model.summary["solver"] == "online" and model.summary["rows"] == 2
    batch = terafit.topics(
        counts, k=1, weight=weights, solver="online", batch_size=9, passes=99, **EVERY_WORD
    )
    mean_weight = 3
    assert_allclose(batch.fitted.estimate.counts[:, 0] * mean_weight, [10, 3, 5], rtol=1e-3)
    with pytest.raises(terafit.DataError, match="not whole numbers, which needs --solver online"):
        terafit.topics(counts / 2, solver="gibbs", **EVERY_WORD)


def test_perplexity_on_the_associated_press_corpus(data, tmp_path):
    """tomotopy's, after 1,000 sweeps and by the same measure, is 2,336."""
    corpus = topic_corpora.Corpus("AP", 1, tmp_path)
    model = terafit.LatentDirichletAllocation(n_components=100, passes=100).fit(corpus.matrices[0])
    reference = corpus.perplexity(model.components_, model.doc_topic_prior_)
    assert reference < 1.02 * 2336
    assert model.perplexity(corpus.matrices[1]) == pytest.approx(reference, 0.03)
