"""Trees in plain terms: the columns' importances by name, and a single tree as rules."""

import sys
from collections.abc import Iterator
from typing import Any

import numpy as np

from terafit.families.description import Shown, record
from terafit.families.feature_names import Note, find_names, unheard
from terafit.learner.data.block import LARGEST_VALUE
from terafit.learner.data.labels import number_text
from terafit.learner.data.tables.columns import listed
from terafit.learner.models.trees.category_sets import write_sides
from terafit.learner.models.trees.layout import CHILD, COLUMN, TEST
from terafit.learner.models.trees.model import TreesModel, table_columns
from terafit.learner.models.trees.walking import FIRST_LEAF

_MOST_RULES = 1 << 12
"""Leaves. A larger tree is no reading matter."""
_MICROSECONDS_A_DAY = 86_400e6


def headline(model: TreesModel) -> str:
    trees, leaves = model.ensemble.trees, len(model.ensemble.values)
    size = f"{trees:,} tree{'s' * (trees > 1)}, {leaves:,} {'leaves' if leaves > 1 else 'leaf'}"
    return f"{model.FAMILY}, {model.settings.loss} loss, {size}"


def describe(
    model: TreesModel, top: int = 10, data: Any = None, note: Note = unheard, **reading: Any
) -> dict[str, Any]:
    """`data` and `reading` are as for `table`."""
    names = column_names(model, lambda slots: find_names(model, slots, data, note, reading))
    shares = model.importances
    facts = record(model) | {
        "importances": [
            {"name": names[column], "slot": _slot(model, column), "importance": float(shares[column])}
            for column in most_important(model, top)
            if shares[column]
        ]
    }
    if model.ensemble.trees == 1 and len(model.ensemble.values) <= _MOST_RULES:
        facts["rules"] = list(_Rules(model, titles(model, names)).below(0, 0))
    elif model.ensemble.trees == 1:
        note(f"rules are shown for at most {_MOST_RULES:,} leaves: lower --depth")
    return facts


def shown(facts: dict[str, Any]) -> Shown:
    entries, rules = facts.pop("importances"), facts.pop("rules", [])
    rows = [
        {"name": e["name"] or f"slot {e['slot']}", "importance": round(e["importance"], 4)} for e in entries
    ]
    return Shown([rows], ["", *rules] if rules else [], unnamed=not all(entry["name"] for entry in entries))


def table(
    model: TreesModel, data: Any = None, top: int | None = None, note: Note = unheard, **reading: Any
) -> Any:
    """An Arrow table of the columns' importances, largest first.

    A table's columns have their names. Those of sparse features are looked for in `data`: files, with any
    `reading` options such as `format`, or an Arrow table.
    """
    import pyarrow as pa

    names = column_names(model, lambda slots: find_names(model, slots, data, note, reading))
    columns = most_important(model, top)
    return pa.table(
        {
            "name": pa.array([names[column] for column in columns], pa.large_string()),
            "slot": pa.array([_slot(model, column) for column in columns], pa.int64()),
            "importance": model.importances[columns],
        }
    )


def most_important(model: TreesModel, top: int | None) -> list[int]:
    return np.argsort(-model.importances, kind="stable")[:top].tolist()  # type: ignore[no-any-return]


def column_names(model: TreesModel, find: Any) -> list[str | None]:
    """`find` gives the names of some slots, by their places."""
    numbers, categories = ([c.title or c.name for c in side] for side in table_columns(model.source))
    slots = model.binning.columns.slots[len(numbers) :]
    if model.source.format == "libsvm":
        return [f"column {slot}" for slot in slots.tolist()]
    found = find(slots)
    return [*numbers, *(", ".join(found.get(place, ())) or None for place in range(len(slots))), *categories]


def titles(model: TreesModel, names: list[str | None]) -> list[str]:
    return [name or f"slot {_slot(model, column)}" for column, name in enumerate(names)]


def _slot(model: TreesModel, column: int) -> int | None:
    columns = model.binning.columns
    return int(columns.slots[column]) if columns.named <= column < len(columns.slots) else None


class _Rules:
    """The first tree, as nested conditions."""

    def __init__(self, model: TreesModel, titles: list[str]) -> None:
        self._model, self._titles, self._nodes = model, titles, model.ensemble.nodes
        numbers, _ = table_columns(model.source)
        self._dates = {place for place, column in enumerate(numbers) if column.role == "date"}
        empty = model.origin.get("empty_shares", {})
        self._gaps = {place for place, column in enumerate(numbers) if empty.get(column.name)}

    def below(self, place: int, depth: int) -> Iterator[str]:
        child, column, test = self._nodes[place, [CHILD, COLUMN, TEST]].tolist()
        indent = "  " * depth
        if child == place:
            yield indent + self._leaf(test // 2 - FIRST_LEAF)
            return
        condition, side = (self._set if self._model.binning.categorical[column] else self._range)(
            column, test
        )
        yield f"{indent}if {self._titles[column]} {condition}:"
        yield from self.below(child + side, depth + 1)
        yield f"{indent}else:"
        yield from self.below(child + 1 - side, depth + 1)

    def _range(self, column: int, test: int) -> tuple[str, int]:
        """A condition, and the side on which it holds."""
        binning = self._model.binning
        if test < 2:
            return "is empty", 0
        edge = float(binning.edges[binning.starts[column] + test // 2])
        if abs(edge) == sys.float_info.max or edge in (-LARGEST_VALUE, np.nextafter(LARGEST_VALUE, 0)):
            condition = "< inf" if edge > 0 else "is -inf"
        elif column in self._dates and abs(edge) < 1e6:
            time = np.datetime64(round(edge * _MICROSECONDS_A_DAY), "us")
            condition = "<= " + np.datetime_as_string(time, "auto").replace("T", " ")
        elif binning.single_precision:
            condition = f"<= {edge:.{7 if abs(edge) < 1e6 else 15}g}"
        else:
            condition = f"<= {number_text(edge)}"
        may_be_empty = column in self._gaps or "matrix_columns" in self._model.summary
        return condition + " or is empty" * (may_be_empty and not test & 1), 0

    def _set(self, column: int, test: int) -> tuple[str, int]:
        """It names the side without bin 0, so that `else` has the empty cells and the unseen categories."""
        binning, sets = self._model.binning, self._model.ensemble.sets
        begin, end = binning.starts[column : column + 2] - len(binning.edges)
        right = np.arange(end - begin) > test // 2
        right[0] = test & 1
        if test < 0:
            write_sides(test, sets, right)
        names = [self._model.names[begin + bin_] for bin_ in np.flatnonzero(right != right[0])]
        return f"in ({listed(sorted(names) if test < 0 else names)})", 1 - int(right[0])

    def _leaf(self, leaf: int) -> str:
        model, classes = self._model, self._model.classes
        scores = model.scores_of(model.ensemble.leaf_sums(leaf, model.sums_a_row)[None])
        told = f"{model.predictions(scores)[0]:.7g}"
        if classes:
            likeliest = int(model.targets.likeliest(scores)[0])
            told = classes.names[likeliest]
            if model.settings.gives_probabilities:
                told += f", probability {model.probabilities(scores)[0, likeliest]:.3f}"
        return f"{told} (weight {model.ensemble.weights[leaf]:,.7g})"
