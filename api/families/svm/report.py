"""The `Report` of a kernel SVM: the growth of its support vectors, and the columns that count most in its kernel."""

from functools import partial

from matplotlib.axes import Axes

from terafit.families.supervised import add_supervised_content, card_size
from terafit.families.svm.description import column_facts, support_by_class, top_columns
from terafit.learner.models.svm.model import KernelModel
from terafit.learner.task import Json
from terafit.report.content import Content, FindNames, Listing, Names, card
from terafit.report.plots import BLUE

_TOP = 15


def gather(model: KernelModel, find_names: FindNames) -> Json:
    indices = top_columns(model, _TOP)
    top = column_facts(model, indices, find_names(model.slots[indices]))
    return {"top": top, "support": support_by_class(model)}


def content(facts: Json) -> Content:
    summary, kernel = facts["summary"], "An RBF" if facts["settings"]["kernel"] == "rbf" else "A polynomial"
    tiles = {
        "support vectors": summary["support_vectors"],
        "C": f"{summary['C']:g}",
        "gamma": f"{summary['gamma']:g}",
        "passes" + ", converged" * bool(summary["converged"]): summary["passes"],
    }
    many = len(facts["classes"]) > 2
    caption = "Their number " + ("for each pair of classes that ended a round." if many else "by round.")
    rounds = [done for done in facts["rounds"] if "support_vectors" in done]
    growth = partial(card, "Support vectors", caption, support_by_round)
    cards = [growth(facts | {"rounds": rounds}, card_size(facts))] if rounds else []
    listings = [_columns(facts), _classes(facts)]
    return add_supervised_content(facts, Content(f"{kernel}-kernel SVM", tiles, cards, listings))


def support_by_round(axes: Axes, facts: Json) -> None:
    """Plots the number of support vectors by pass or, with more than two classes, by pair."""
    many = len(facts["classes"]) > 2
    counts = {done["pair" if many else "passes"]: done["support_vectors"] for done in facts["rounds"]}
    if many:
        axes.vlines(list(counts), 0, list(counts.values()), color=BLUE, linewidth=3)
    else:
        axes.plot(*zip((0, 0), *sorted(counts.items()), strict=True), "o-", color=BLUE)
    axes.set(xlabel="pair of classes" if many else "passes over the data", ylabel="support vectors", ylim=0)


def _columns(facts: Json) -> Listing:
    scaling = "after standardising" if facts["summary"]["standardised"] else "as the columns were given"
    shares = [column["share_of_distance"] for column in facts["top"]]
    names = [Names(column["names"], if_empty=f"slot {column['slot']}") for column in facts["top"]]
    return Listing(
        "What the kernel sees",
        f"The columns with most of the squared distance between two rows, {scaling}.",
        ["name", "share"],
        list(zip(names, shares, strict=True)),
        shares,
    )


def _classes(facts: Json) -> Listing:
    largest = sorted(facts["support"], key=lambda entry: -entry["support_vectors"])[:_TOP]
    rows = [[Names([entry["class"]]), entry["support_vectors"]] for entry in largest]
    return Listing("Support vectors by class", "The classes with most.", ["class", "support vectors"], rows)
