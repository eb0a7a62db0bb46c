"""A linear model's part of the report: its loss by pass, its penalty path and its largest weights."""

import numpy as np
from matplotlib.axes import Axes

from terafit.families.linear.description import largest_weights
from terafit.families.supervised import add_supervised_content, card_size
from terafit.learner.losses.registry import get_loss
from terafit.learner.models.linear.model import LinearModel
from terafit.learner.task import Json
from terafit.report.content import Content, FindNames, Listing, Names, card
from terafit.report.plots import BLUE, GREY, INK, ORANGE, learning_curves, series

_TOP_FEATURES = 15


def gather(model: LinearModel, find_names: FindNames) -> Json:
    largest = largest_weights(model, _TOP_FEATURES, signed=model.outputs > 1)
    names = find_names(model.slots[largest])
    top = [
        {"slot": int(model.slots[i]), "names": names.get(order, []), "weights": model.weights[i + 1].tolist()}
        for order, i in enumerate(largest)
    ]
    return {"top": top}


def content(facts: Json) -> Content:
    summary, side_cards = facts["summary"], []
    ending = ", stopped early" if summary.get("stopped_early") else ", converged" * bool(summary["converged"])
    tiles = {
        "slots in use": summary["slots"],
        "l2" + ", standardised" * (summary.get("scale") == "standard"): f"{summary['l2']:g}",
        f"passes{ending}": summary["passes"],
    }
    caption = "The mean over the rows, after each round."
    losses = card("Loss by pass", caption, _plot_losses, facts, card_size(facts))
    if len(series(facts, "held_out_loss", over="l2")[0]):
        caption = "Rough fits, evaluated on rows left out of them."
        side_cards.append(card("Choosing the penalty", caption, _plot_penalty_path, facts, (4.0, 1.8)))
    return add_supervised_content(
        facts, Content("A linear model", tiles, [losses], [_features(facts)], side_cards)
    )


def _features(facts: Json) -> Listing:
    """Lists the top features. With many classes, each is shown with the class for which its weight is largest."""
    many, rows = get_loss(facts["settings"]["loss"]).multiclass, []
    for feature in facts["top"]:
        names = Names(feature["names"], if_empty=f"slot {feature['slot']}")
        towards = [Names([facts["classes"][np.argmax(feature["weights"])]])] if many else []
        rows.append([names, *towards, max(feature["weights"])])
    return Listing(
        "Top features",
        "By the size of the weight, which is per unit of the feature. Names on one row share a slot.",
        ["name", *["for the class"] * many, "weight"],
        rows,
        [max(feature["weights"]) for feature in facts["top"]],
        "Every weight is 0.",
    )


def _plot_losses(axes: Axes, facts: Json) -> None:
    loss, (passes, objective) = get_loss(facts["settings"]["loss"]), series(facts, "objective")
    name, weight = loss.metric, facts["curves"].get("weight", facts["summary"]["rows"])
    lines = {
        "online pass, progressive": (*series(facts, "progressive_loss"), GREY),
        "training, with penalty": (passes, objective / weight, BLUE),
    }
    if loss.quadratic:  # The metric is the RMSE, and the loss is half the squared error.
        lines = {label: (x, np.sqrt(2 * y), colour) for label, (x, y, colour) in lines.items()}
    lines["held out"] = (*series(facts, f"validation_{name}"), ORANGE)
    learning_curves(
        axes, lines, facts["summary"]["passes"] if facts["summary"].get("stopped_early") else None
    )
    axes.set(xlabel="passes over the data", ylabel=name.replace("_", " "))


def _plot_penalty_path(axes: Axes, facts: Json) -> None:
    penalties, losses = series(facts, "held_out_loss", over="l2")
    axes.semilogx(penalties, losses, "o-", color=ORANGE)
    axes.axvline(chosen := facts["summary"]["l2"], color=INK, linestyle=":", label=f"chosen: {chosen:g}")
    ticks = penalties[:: len(penalties) // 5 + 1]
    axes.set_xticks(ticks, [f"{tick:g}" for tick in ticks])
    axes.minorticks_off()
    axes.set(xlabel="l2", ylabel="held-out loss")
    axes.legend()
