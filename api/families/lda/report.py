"""The report of a topic model: its perplexity by pass, and its largest topics."""

from matplotlib.axes import Axes
from matplotlib.ticker import LogFormatter

from terafit.families.lda.description import top_words
from terafit.learner.models.lda.model import LdaModel
from terafit.learner.task import Json
from terafit.report.content import Content, FindNames, Listing, Names, card, metric_tiles
from terafit.report.plots import BLUE, ORANGE, learning_curves, series, tick_label

_WORDS, _DRAWN, _LISTED = 10, 12, 200
"""The words shown for each topic, the topics in the chart, and the topics in the table."""


def gather(model: LdaModel, find_names: FindNames) -> Json:
    return {"topics": top_words(model, _WORDS, _LISTED)}


def content(facts: Json) -> Content:
    summary, topics = facts["summary"], facts["topics"]
    tiles = {name: summary[name] for name in ("topics", "words", "tokens", "passes")}
    tiles |= {f"held-out {name}": v for name, v in metric_tiles(summary.get("validation", {})).items()}
    perplexity = "Perplexity by pass", "Lower is better. It levels off once more passes gain little."
    shares = "The largest topics", "Each one's share of all words, and its leading ones."
    cards = [card(*perplexity, _perplexity, facts, (6.0, 3.1)), card(*shares, _shares, facts, (6.0, 3.1))]
    listing = Listing(
        "Topics" if len(topics) == summary["topics"] else f"The {len(topics)} largest topics",
        "The words that are likely in each, and less so elsewhere.",
        ["topic", "words", "share"],
        [[str(topic["topic"]), Names(topic["words"], _WORDS), topic["share"]] for topic in topics],
    )
    return Content("A topic model", tiles, cards, [listing])


def _perplexity(axes: Axes, facts: Json) -> None:
    gibbs = facts["summary"]["solver"] == "gibbs"
    training = "each word, given the rest" if gibbs else "each batch, before its update"
    held_out = *series(facts, "validation_perplexity"), ORANGE
    learning_curves(axes, {training: (*series(facts, "perplexity"), BLUE), "held out": held_out})
    axes.set_yscale("log")
    axes.yaxis.set_major_formatter("{x:g}")
    axes.yaxis.set_minor_formatter(LogFormatter(minor_thresholds=(2, 1)))
    axes.set(xlabel="passes over the data", ylabel="perplexity")


def _shares(axes: Axes, facts: Json) -> None:
    topics = facts["topics"][:_DRAWN]
    axes.barh(range(len(topics)), [100 * topic["share"] for topic in topics], 0.6, color=BLUE)
    axes.set_yticks(range(len(topics)), [" ".join(map(tick_label, topic["words"][:4])) for topic in topics])
    axes.set(xlabel="% of all words")
    axes.invert_yaxis()
    axes.grid(False, axis="y")
