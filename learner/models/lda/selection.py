"""The earlier names, until their callers have moved."""

from typing import Any

from terafit.learner.models.text import document_set


def Selection(*arguments: Any) -> document_set.DocumentSet:
    return document_set.DocumentSet(*arguments[:4])


class WordCounts(document_set.WordCounts):
    def __init__(self, documents: document_set.DocumentSet) -> None:
        super().__init__(documents)
        self.sums, self.with_words = [self.n_documents], self.n_nonempty
