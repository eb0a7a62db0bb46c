"""A topic model's topics, by their likeliest words."""

from typing import Any

import numpy as np

from terafit.description import Shown, record
from terafit.learner.data.block import Positions
from terafit.learner.errors import OptionError
from terafit.learner.model_file import load_model
from terafit.learner.topics.model import LdaModel
from terafit.naming import Note, unheard

_GLANCE = 10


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
    """Of each of the largest topics: its share of all words, and its likeliest with their probabilities."""
    sizes = model.estimate.counts.sum(axis=0, dtype=np.float64)
    return [
        {
            "topic": topic,
            "share": float(sizes[topic] / (sizes.sum() or 1)),
            "alpha": float(model.estimate.alpha[topic]),
            "words": [model.words[word] for word in words],
            "probabilities": model.mixer.phi[words, topic].tolist(),
        }
        for topic, words in enumerate(_likeliest(model, top, topics))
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
    words = _likeliest(model, top)
    topics, words = np.repeat(np.arange(model.outputs), words.shape[1]), words.ravel()
    return pa.table(
        {
            "topic": topics,
            "name": pa.array(model.words, pa.large_string()).take(words),
            "probability": model.mixer.phi[words, topics],
            "count": model.estimate.counts[words, topics],
        }
    )


def _likeliest(model: LdaModel, top: int | None, topics: int | None = None) -> Positions:
    """Shape (topics, top)."""
    return np.argsort(-model.estimate.counts.T[:topics], axis=1, kind="stable")[:, :top]


def _refuse_data(data: Any, reading: dict[str, Any]) -> None:
    if data is not None or any(value not in (None, ()) for value in reading.values()):
        raise OptionError("a topic model keeps its words, so it needs no --names, nor options to read them")
