"""The description of a topic model: each topic's size and leading words."""

from typing import Any

import numpy as np

from terafit.families.description import TextSections, common_facts
from terafit.families.feature_names import NameFinder
from terafit.learner.errors import OptionError
from terafit.learner.models.lda.model import LdaModel
from terafit.learner.runtime.arrays import Array, Indices
from terafit.learner.task import Json

TABLE_ROW_NOUN = "words of topics"
_PREVIEW_SIZE = 10
_RELEVANCE_LAMBDA = 0.6
"""The λ by which a topic's words are ranked. Sievert and Shirley (2014) found this value easiest for readers."""


def headline(model: LdaModel) -> str:
    return f"{model.outputs:,} topics of {len(model.words):,} words"


def describe(model: LdaModel, top: int, find_names: NameFinder) -> Json:
    _refuse_data(find_names)
    facts = common_facts(model, alpha=float(model.estimate.alpha.mean()), eta=model.estimate.eta)
    for unused in "bits", "hash", "hash_seed":
        del facts["settings"][unused]
    return facts | {"top_words": top_words(model, top)}


def top_words(model: LdaModel, top: int, topics: int | None = None) -> list[dict[str, Any]]:
    """Returns, for each of the largest topics, its share of all tokens and its leading words with their probabilities.

    Words are ranked by relevance (Sievert and Shirley 2014), which holds back those that are common in all topics.
    """
    relevance = model.fixed_topics.phi[:, :topics] / model.fixed_topics.unigram[:, None] ** (
        1 - _RELEVANCE_LAMBDA
    )
    sizes = model.estimate.counts.sum(axis=0, dtype=np.float64)
    return [
        {
            "topic": topic,
            "share": float(sizes[topic] / (sizes.sum() or 1)),
            "alpha": float(model.estimate.alpha[topic]),
            "words": [model.words[word] for word in words],
            "probabilities": model.fixed_topics.phi[words, topic].tolist(),
        }
        for topic, words in enumerate(_ranked(relevance, top))
    ]


def text_sections(facts: dict[str, Any]) -> TextSections:
    return TextSections([list(map(_line, facts.pop("top_words")))])


def preview(model: LdaModel) -> list[dict[str, Any]]:
    """Returns the lines that show the largest topics when a fit ends."""
    return list(map(_line, top_words(model, _PREVIEW_SIZE, _PREVIEW_SIZE)))


def _line(topic: dict[str, Any]) -> dict[str, Any]:
    return {"topic": str(topic["topic"]), "share": f"{topic['share']:.1%}", "words": topic["words"]}


def table(model: LdaModel, top: int | None, find_names: NameFinder) -> Any:
    """Returns an Arrow table with a row for each topic and word, the most probable words first."""
    import pyarrow as pa

    _refuse_data(find_names)
    words = _ranked(model.estimate.counts, top)
    topics, words = np.repeat(np.arange(model.outputs), words.shape[1]), words.ravel()
    names = pa.array(model.words, pa.large_string()).take(words)
    probabilities, counts = model.fixed_topics.phi[words, topics], model.estimate.counts[words, topics]
    return pa.table({"topic": topics, "name": names, "probability": probabilities, "count": counts})


def _ranked(scores: Array, top: int | None) -> Indices:
    """Returns each topic's best words, shape (topics, top), from scores of shape (words, topics)."""
    return np.argsort(-scores.T, axis=1, kind="stable")[:, :top]


def _refuse_data(find_names: NameFinder) -> None:
    if find_names.data is not None or find_names.given_options:
        raise OptionError("a topic model keeps its words, so it needs no --names, nor options to read them")
