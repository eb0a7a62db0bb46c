"""Topic models, as a scikit-learn transformer."""

from dataclasses import field
from typing import Any, Self

import numpy as np
from sklearn.base import ClassNamePrefixFeaturesOutMixin, TransformerMixin
from sklearn.utils.validation import check_non_negative

from terafit.learner.errors import DataError
from terafit.learner.models.lda.model import LdaModel
from terafit.learner.runtime.arrays import Floats
from terafit.python.estimators.aliases import estimator
from terafit.python.estimators.base import Estimator
from terafit.python.in_process import WIDTH
from terafit.python.inputs import is_paths, is_table


@estimator
class LatentDirichletAllocation(ClassNamePrefixFeaturesOutMixin, TransformerMixin, Estimator):  # type: ignore[misc]
    """A topic model that turns documents into their topic shares. It also takes the parameters of `Estimator`.

    Parameters
    ----------
    n_components : int, default 10
        The number of topics.
    solver : {"auto", "gibbs", "online"}, default "auto"
        Collapsed Gibbs sampling, or online variational Bayes.
    passes : int, optional
        The passes over the documents.
    alpha, eta : float, optional
        The prior count of each topic in a document, and of each word in a topic.
    min_df, max_df, max_words, stop_words : optional
        Which words to keep. A matrix of counts loses none unless one of these is given.
    vocabulary : list or path, optional
        The words that a matrix's columns stand for.

    Attributes
    ----------
    components_ : ndarray of shape (topics, words)
        Each topic's word counts, with the prior.
    words_ : ndarray of shape (words,)
        The words of those columns.

    Examples
    --------
    >>> from terafit import LatentDirichletAllocation
    >>> LatentDirichletAllocation(2).fit_transform([[5, 4, 0, 0], [0, 0, 3, 6]] * 20).shape
    (40, 2)
    """

    FAMILY = "lda"

    n_components: int = field(default=10, kw_only=False)
    solver: str = "auto"
    passes: int | None = None
    alpha: float | None = None
    eta: float = 0.03
    min_df: int | None = None
    max_df: float | None = None
    max_words: int | None = None
    stop_words: Any = None
    vocabulary: Any = None

    def fit(self, X: Any, y: Any = None) -> Self:  # type: ignore[override]
        super().fit(X)
        model = self.model_.fitted
        assert isinstance(model, LdaModel)
        self.components_ = (model.estimate.counts.astype(np.float64) + model.estimate.eta).T
        self.words_ = np.array(model.words, object)
        if width := model.summary.get(WIDTH):
            kept, self.components_ = self.components_, np.zeros((model.outputs, width))
            self.components_[:, model.slots] = kept
            self.words_ = np.array(range(width) if self.vocabulary is None else [None] * width, object)
            self.words_[model.slots] = model.names or model.slots
        self.doc_topic_prior_, self.topic_word_prior_ = model.estimate.alpha, model.estimate.eta
        self._n_features_out = model.outputs
        return self

    def _options(self) -> dict[str, Any]:
        options = super()._options()
        return {"k": options.pop("n_components"), **options}

    def _fit(self, data: Any, y: Any, options: dict[str, Any]) -> bool:
        if not is_paths(data) and not is_table(data):
            check_non_negative(data, type(self).__name__)
            for name, everything in ("min_df", 1), ("max_df", 1.0), ("max_words", data.shape[1]):
                options[name] = everything if options[name] is None else options[name]
        return super()._fit(data, y, options)

    def transform(self, X: Any) -> Floats:
        """Returns each document's topic shares, shape (documents, topics)."""
        return self._scores(X)

    def perplexity(self, X: Any) -> float:
        """Returns the perplexity by document completion, as `terafit evaluate` gives it."""
        rows, reading = self._scoring_input(X)
        perplexity: float | None = self.model_.evaluate(rows, **reading)["perplexity"]
        if perplexity is None:
            raise DataError("these documents have too few of the model's words to judge it by")
        return perplexity

    def score(self, X: Any, y: Any = None) -> float:
        """Returns the mean log likelihood of a predicted word: higher is better."""
        return -float(np.log(self.perplexity(X)))

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.positive_only = True
        return tags
