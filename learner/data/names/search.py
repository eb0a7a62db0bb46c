"""Finds all names of some slots. Compiled code sifts the rows, and each name is spelt once, at first sight."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from functools import lru_cache
from itertools import chain, islice, takewhile

import numpy as np

from terafit.learner.data.bad_rows import SkippedRows
from terafit.learner.data.block import Slots
from terafit.learner.data.expansion import expand, expand_block
from terafit.learner.data.features import MOST_BITS, Features
from terafit.learner.data.names.places import Gram, Layout
from terafit.learner.data.names.spelling import Spelt, Word
from terafit.learner.data.terms import recipe
from terafit.learner.data.vocabulary import Vocabulary
from terafit.learner.runtime.arrays import Indices
from terafit.learner.runtime.parallel import OrderedSection, parallel_ordered

_NO_MARK = -1


class NameSearch:
    """Names read `namespace^name`; an n-gram's words have spaces between, and an interaction's factors `*`."""

    def __init__(self, features: Features, slots: Slots) -> None:
        self.names: list[str] = []
        self.owners: list[int] = []
        """For each name, its place among the slots."""
        self.skipped = SkippedRows(allowed=1 << 62)
        self.bytes_read = 0
        self._features, self._wanted = features, Vocabulary(slots)
        self._first_marks = np.full(len(slots) + 1, _NO_MARK)
        """Of each slot's first name. Few slots have a second, so this one comparison sifts out nearly all."""
        self._later_marks: set[int] = set()
        self._layout = lru_cache(256)(self._make_layout)

    @property
    def all_named(self) -> bool:
        return len(self.names) - len(self._later_marks) == len(self._first_marks) - 1

    def read(
        self,
        pieces: Iterable[Callable[[], Spelt]],
        threads: int = 1,
        go_on: Callable[[], bool] = lambda: True,
    ) -> None:
        def take(parse: Callable[[], Spelt], ordered: OrderedSection) -> None:
            spelt = parse()
            batches = self._sifted(spelt)
            ready = list(islice(batches, 1))
            ordered.begin()
            self.skipped.take(spelt.block)
            self.bytes_read += spelt.block.input_bytes
            for rows, places, numbers, marks in chain(ready, batches):
                new = self._admit(numbers, marks)
                self.names += self._spell(spelt, rows[new], places[new]) if len(new) else []
                self.owners += (numbers[new] - 1).tolist()

        parallel_ordered(takewhile(lambda _: go_on(), pieces), threads, take)

    def _sifted(self, spelt: Spelt) -> Iterator[tuple[Indices, Indices, Slots, Slots]]:
        """The row, the place in it, the slot's number and the mark of each feature that may be a new name."""
        marked = expand(spelt.block.rows._replace(slots=spelt.marks), replace(self._features, bits=MOST_BITS))
        done = 0
        for batch, twin in zip(expand_block(spelt.block, self._features), marked, strict=True):
            numbers = self._wanted.look_up(batch.slots)[0]
            at = np.flatnonzero(numbers)
            at = at[self._first_marks[numbers[at]] != twin.slots[at]]
            at = at[np.sort(np.unique(_keys(numbers[at], twin.slots[at]), return_index=True)[1])]
            rows = np.searchsorted(batch.starts, at, side="right") - 1
            yield done + rows, at - batch.starts[rows], numbers[at], twin.slots[at]
            done += len(batch.labels)

    def _admit(self, numbers: Slots, marks: Slots) -> Indices:
        """Which of these are new. From now on they are known."""
        unnamed = self._first_marks[numbers] == _NO_MARK
        self._first_marks[numbers[unnamed]] = marks[unnamed]
        first = self._first_marks[numbers] == marks
        new, later = unnamed & first, np.flatnonzero(~first)
        keys = _keys(numbers[later], marks[later]).tolist()
        new[later] = [key not in self._later_marks for key in keys]
        self._later_marks.update(keys)
        return np.flatnonzero(new)

    def _spell(self, spelt: Spelt, rows: Indices, places: Indices) -> list[str]:
        read = spelt.block.rows
        starts = read.starts[rows]
        if not self._features.needs_groups:
            return [_gram_name([word]) for word in spelt.spell(starts + places)]
        features: list[list[Gram]] = []
        for start, end, place in zip(
            starts.tolist(), read.starts[rows + 1].tolist(), places.tolist(), strict=True
        ):
            factors = self._layout(read.groups[start:end].tobytes()).factors(place)
            features.append([tuple(start + member for member in gram) for gram in factors])
        needed = sorted({member for factors in features for gram in factors for member in gram})
        words = dict(zip(needed, spelt.spell(np.array(needed)), strict=True))
        return ["*".join(_gram_name([words[member] for member in gram]) for gram in f) for f in features]

    def _make_layout(self, packed_groups: bytes) -> Layout:
        groups = np.frombuffer(packed_groups, np.uint16).tolist()
        return Layout(recipe(self._features, tuple(sorted(set(groups)))), groups)


def _keys(numbers: Slots, marks: Slots) -> Indices:
    return numbers.astype(np.int64) << 32 | marks


def _gram_name(words: list[Word]) -> str:
    """A namespace is written once for a run of its words."""
    parts, last = [], ""
    for namespace, name in words:
        parts.append(name if namespace == last else f"{namespace}^{name}" if name else namespace)
        last = namespace
    return " ".join(parts)
