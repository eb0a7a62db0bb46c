"""The trees' part of the HTML report: the model's size, the loss by round and the feature importances."""

import math

from matplotlib.axes import Axes

from terafit.families.supervised import add_supervised_content, card_size
from terafit.families.trees.description import column_names, display_names, top_columns
from terafit.learner.losses.registry import get_loss
from terafit.learner.models.trees.model import TreesModel
from terafit.learner.task import Json
from terafit.report.content import Content, FindNames, Listing, Names, card
from terafit.report.plots import BLUE, ORANGE, learning_curves, series

_TOP_COLUMNS = 15
_SUBJECTS = {"tree": "A decision tree", "forest": "A random forest", "boosting": "Boosted trees"}


def gather(model: TreesModel, find_names: FindNames) -> Json:
    names, shares = display_names(model, column_names(model, find_names)), model.importances
    return {
        "top": [
            [names[column], shares[column]] for column in top_columns(model, _TOP_COLUMNS) if shares[column]
        ]
    }


def content(facts: Json) -> Content:
    summary, name = facts["summary"], get_loss(facts["settings"]["loss"]).metric
    tiles = {
        "trees" + ", stopped early" * summary.get("stopped_early", False): summary["trees"],
        "leaves": summary["leaves"],
        "depth": summary["deepest"],
    }
    curves = (series(facts, f"{rows}_{name}", over="trees")[0] for rows in ("training", "validation"))
    cards = []
    if max(map(len, curves)) > 1:
        caption = "The mean over the rows, as trees are added."
        cards = [card("Loss by round", caption, plot_losses, facts, card_size(facts))]
    importances = Listing(
        "Top features",
        "By their share of what all splits gained on the training rows.",
        ["name", "importance"],
        [[Names([title]), share] for title, share in facts["top"]],
        [share for _, share in facts["top"]],
        "No split gained anything.",
    )
    return add_supervised_content(facts, Content(_SUBJECTS[facts["family"]], tiles, cards, [importances]))


def plot_losses(axes: Axes, facts: Json) -> None:
    """Plots the training and held-out loss against the rounds, and marks the round that was saved."""
    name, summary = get_loss(facts["settings"]["loss"]).metric, facts["summary"]
    training, held_out = (
        series(facts, f"{rows}_{name}", over="trees") for rows in ("training", "validation")
    )
    stopped = summary.get("best_round", math.inf) < facts["settings"].get("trees", 0)
    curves = {"training": (*training, BLUE), "held out": (*held_out, ORANGE)}
    learning_curves(axes, curves, summary["best_round"] if stopped else None)
    axes.set(xlabel="rounds" if facts["family"] == "boosting" else "trees", ylabel=name.replace("_", " "))
