"""What `inspect` shows of trees: the feature importances by name, and a single tree as if-else rules."""

import sys
from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np

from terafit.families.description import TextSections, common_facts
from terafit.families.feature_names import NameFinder
from terafit.learner.data.block import MAX_MAGNITUDE
from terafit.learner.data.labels import number_text
from terafit.learner.data.schema.names import listed
from terafit.learner.losses.base import predict_classes
from terafit.learner.models.trees.ensemble.category_sets import write_sides
from terafit.learner.models.trees.ensemble.nodes import CHILD, COLUMN, FIRST_LEAF, TEST
from terafit.learner.models.trees.model import TreesModel
from terafit.learner.task import Json

TABLE_ROW_NOUN = "importances"
_MAX_RULE_LEAVES = 1 << 12
"""The rules of a tree with more leaves are too long to read."""
_MICROSECONDS_PER_DAY = 86_400e6


def headline(model: TreesModel) -> str:
    trees, leaves = model.ensemble.n_trees, len(model.ensemble.values)
    size = f"{trees:,} tree{'s' * (trees > 1)}, {leaves:,} {'leaves' if leaves > 1 else 'leaf'}"
    return f"{model.FAMILY}, {model.settings.loss} loss, {size}"


def describe(model: TreesModel, top: int, find_names: NameFinder) -> Json:
    """Returns the top importances and a single tree's rules."""
    names = column_names(model, partial(find_names, model))
    shares = model.importances
    facts = common_facts(model) | {
        "importances": [
            {"name": names[column], "slot": _sparse_slot(model, column), "importance": float(shares[column])}
            for column in top_columns(model, top)
            if shares[column]
        ]
    }
    if model.ensemble.n_trees == 1 and len(model.ensemble.values) <= _MAX_RULE_LEAVES:
        facts["rules"] = list(_Rules(model, display_names(model, names)).lines(0, 0))
    elif model.ensemble.n_trees == 1:
        find_names.note(f"rules are shown for at most {_MAX_RULE_LEAVES:,} leaves: lower --depth")
    return facts


def text_sections(facts: dict[str, Any]) -> TextSections:
    entries, rules = facts.pop("importances"), facts.pop("rules", [])
    rows = [
        {"name": e["name"] or f"slot {e['slot']}", "importance": round(e["importance"], 4)} for e in entries
    ]
    return TextSections(
        [rows], ["", *rules] if rules else [], unnamed=not all(entry["name"] for entry in entries)
    )


def table(model: TreesModel, top: int | None, find_names: NameFinder) -> Any:
    """Returns an Arrow table of the feature importances, largest first."""
    import pyarrow as pa

    names = column_names(model, partial(find_names, model))
    columns = top_columns(model, top)
    return pa.table(
        {
            "name": pa.array([names[column] for column in columns], pa.large_string()),
            "slot": pa.array([_sparse_slot(model, column) for column in columns], pa.int64()),
            "importance": model.importances[columns],
        }
    )


def top_columns(model: TreesModel, top: int | None) -> list[int]:
    return np.argsort(-model.importances, kind="stable")[:top].tolist()  # type: ignore[no-any-return]


def column_names(model: TreesModel, find: Any) -> list[str | None]:
    """Returns each column's name, or None if unknown. `find(slots)` gives sparse features' names by their index."""
    schema = model.source.schema
    numbers, categories = ([c.title or c.name for c in side] for side in (schema.numbers, schema.categories))
    slots = model.binning.columns.slots[len(numbers) :]
    if model.source.format == "libsvm":
        return [f"column {slot}" for slot in slots.tolist()]
    found = find(slots)
    return [*numbers, *(", ".join(found.get(index, ())) or None for index in range(len(slots))), *categories]


def display_names(model: TreesModel, names: list[str | None]) -> list[str]:
    """Returns the columns' names for display, with "slot N" for a sparse feature whose name is unknown."""
    return [name or f"slot {_sparse_slot(model, column)}" for column, name in enumerate(names)]


def _sparse_slot(model: TreesModel, column: int) -> int | None:
    columns = model.binning.columns
    return int(columns.slots[column]) if columns.named <= column < len(columns.slots) else None


class _Rules:
    """Writes the model's first tree as nested if-else conditions."""

    def __init__(self, model: TreesModel, display_names: list[str]) -> None:
        self._model, self._column_titles, self._nodes = model, display_names, model.ensemble.nodes
        numbers = model.source.schema.numbers
        self._dates = {index for index, column in enumerate(numbers) if column.role == "date"}
        empty = model.origin.get("empty_shares", {})
        self._with_missing = {index for index, column in enumerate(numbers) if empty.get(column.name)}

    def lines(self, index: int, depth: int) -> Iterator[str]:
        """Yields the lines of the subtree at a node. `ensemble.nodes` describes how a test is encoded."""
        child, column, test = self._nodes[index, [CHILD, COLUMN, TEST]].tolist()
        indent = "  " * depth
        if child == index:
            yield indent + self._leaf_line(test // 2 - FIRST_LEAF)
            return
        categorical = self._model.binning.categorical[column]
        condition_of = self._category_condition if categorical else self._threshold_condition
        condition, side = condition_of(column, test)
        yield f"{indent}if {self._column_titles[column]} {condition}:"
        yield from self.lines(child + side, depth + 1)
        yield f"{indent}else:"
        yield from self.lines(child + 1 - side, depth + 1)

    def _threshold_condition(self, column: int, test: int) -> tuple[str, int]:
        """Returns a numeric split's condition, and the child (0 for left) for which it holds."""
        binning = self._model.binning
        if test < 2:
            return "is empty", 0
        edge = float(binning.edges[binning.starts[column] + test // 2])
        if abs(edge) == sys.float_info.max or edge in (-MAX_MAGNITUDE, np.nextafter(MAX_MAGNITUDE, 0)):
            condition = "< inf" if edge > 0 else "is -inf"
        elif column in self._dates and abs(edge) < 1e6:
            time = np.datetime64(round(edge * _MICROSECONDS_PER_DAY), "us")
            condition = "<= " + np.datetime_as_string(time, "auto").replace("T", " ")
        elif binning.single_precision:
            condition = f"<= {edge:.{7 if abs(edge) < 1e6 else 15}g}"
        else:
            condition = f"<= {number_text(edge)}"
        may_be_empty = column in self._with_missing or "matrix_columns" in self._model.summary
        return condition + " or is empty" * (may_be_empty and not test & 1), 0

    def _category_condition(self, column: int, test: int) -> tuple[str, int]:
        """Returns a categorical split's condition, and the child (0 for left) for which it holds.

        That is the child without bin 0, so that the `else` branch takes empty cells and unseen categories.
        """
        binning, sets = self._model.binning, self._model.ensemble.sets
        begin, end = binning.starts[column : column + 2] - len(binning.edges)
        right = np.arange(end - begin) > test // 2
        right[0] = test & 1
        if test < 0:
            write_sides(test, sets, right)
        names = [self._model.names[begin + bin_] for bin_ in np.flatnonzero(right != right[0])]
        return f"in ({listed(sorted(names) if test < 0 else names)})", 1 - int(right[0])

    def _leaf_line(self, leaf: int) -> str:
        model, classes = self._model, self._model.classes
        scores = model.scores_of(model.ensemble.leaf_output(leaf, model.sum_count)[None])
        text = f"{model.predictions(scores)[0]:.7g}"
        if classes:
            likeliest = int(predict_classes(scores)[0])
            text = classes.names[likeliest]
            if model.settings.gives_probabilities:
                text += f", probability {model.probabilities(scores)[0, likeliest]:.3f}"
        return f"{text} (weight {model.ensemble.weights[leaf]:,.7g})"
