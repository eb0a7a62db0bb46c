"""A topic model's topics, in words."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from terafit.families.description import Shown, record
from terafit.families.feature_names import Note, unheard
from terafit.learner.errors import OptionError
from terafit.learner.models.lda.model import LdaModel
from terafit.learner.models.model_file import load_model
from terafit.learner.runtime.arrays import Indices

_GLANCE = 10
_COMMONNESS = 0.4


def headline(model: LdaModel) -> str:
    return f"{model.outputs:,} topics of {len(model.words):,} words"


def describe(
    model: LdaModel, top: int = 10, data: Any = None, note: Note = unheard, **reading: Any
) -> dict[str, Any]:
    _refuse_data(data, reading)
    facts = record(model, alpha=float(model.estimate.alpha.mean()), eta=model.estimate.eta)
    for unused in "bits", "hash", "hash_seed":
        del facts["settings"][unused]
    return facts | {"top_words": top_words(model, top)}


def top_words(model: LdaModel, top: int, topics: int | None = None) -> list[dict[str, Any]]:
    """Of each of the largest topics: its share of all words, and its leading words with their probabilities.

    They lead by relevance (Sievert and Shirley 2014), which holds back words that are common in all topics.
    """
    relevance = model.mixer.phi[:, :topics] / model.mixer.unigram[:, None] ** _COMMONNESS
    sizes = model.estimate.counts.sum(axis=0, dtype=np.float64)
    return [
        {
            "topic": topic,
            "share": float(sizes[topic] / (sizes.sum() or 1)),
            "alpha": float(model.estimate.alpha[topic]),
            "words": [model.words[word] for word in words],
            "probabilities": model.mixer.phi[words, topic].tolist(),
        }
        for topic, words in enumerate(_ranked(relevance, top))
    ]


def shown(facts: dict[str, Any]) -> Shown:
    return Shown([list(map(_line, facts.pop("top_words")))])


def glance(place: str) -> list[dict[str, Any]]:
    """The largest topics of the model that is saved there."""
    model = load_model(place)
    assert isinstance(model, LdaModel)
    return list(map(_line, top_words(model, _GLANCE, _GLANCE)))


def _line(topic: dict[str, Any]) -> dict[str, Any]:
    return {"topic": str(topic["topic"]), "share": f"{topic['share']:.1%}", "words": topic["words"]}


def table(
    model: LdaModel, data: Any = None, top: int | None = None, note: Note = unheard, **reading: Any
) -> Any:
    """An Arrow table with a row for each topic and word, the likeliest first."""
    import pyarrow as pa

    _refuse_data(data, reading)
    words = _ranked(model.estimate.counts, top)
    topics, words = np.repeat(np.arange(model.outputs), words.shape[1]), words.ravel()
    return pa.table(
        {
            "topic": topics,
            "name": pa.array(model.words, pa.large_string()).take(words),
            "probability": model.mixer.phi[words, topics],
            "count": model.estimate.counts[words, topics],
        }
    )


def _ranked(scores: NDArray[Any], top: int | None) -> Indices:
    """From scores of shape (words, topics), each topic's best words."""
    return np.argsort(-scores.T, axis=1, kind="stable")[:, :top]


def _refuse_data(data: Any, reading: dict[str, Any]) -> None:
    if data is not None or any(value not in (None, ()) for value in reading.values()):
        raise OptionError("a topic model keeps its words, so it needs no --names, nor options to read them")
