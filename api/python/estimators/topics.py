"""Topic models, as a scikit-learn transformer."""

from dataclasses import KW_ONLY, dataclass
from typing import Any, Self

import numpy as np
from sklearn.base import ClassNamePrefixFeaturesOutMixin, TransformerMixin
from sklearn.utils.validation import check_non_negative

from terafit.learner.errors import DataError
from terafit.learner.models.lda.model import LdaModel
from terafit.learner.runtime.arrays import Floats
from terafit.python.estimators.base import Estimator
from terafit.python.in_process import WIDTH
from terafit.python.inputs import is_paths, is_table


@dataclass(repr=False, eq=False)
class LatentDirichletAllocation(ClassNamePrefixFeaturesOutMixin, TransformerMixin, Estimator):  # type: ignore[misc]
    """Turns documents into their topic shares. `n_components` is `k`.

    `components_` has a row of word counts, with the prior, for each topic; `words_` names its columns. A matrix keeps
    its own columns, and loses no words unless `min_df`, `max_df` or `max_words` is given.
    """

    FAMILY = "lda"

    n_components: int = 10
    _: KW_ONLY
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
        return self._scores(X)

    def perplexity(self, X: Any) -> float:
        """By document completion, as `terafit evaluate` gives it."""
        rows, reading = self._to_score(X)
        perplexity: float | None = self.model_.evaluate(rows, **reading)["perplexity"]
        if perplexity is None:
            raise DataError("these documents have too few of the model's words to judge it by")
        return perplexity

    def score(self, X: Any, y: Any = None) -> float:
        """The mean log likelihood of a predicted word: higher is better."""
        return -float(np.log(self.perplexity(X)))

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.positive_only = True
        return tags
