"""Finds every feature name that hashes to some slots. Arrays filter the rows, so each name is built only once."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import lru_cache
from itertools import chain, islice, takewhile

import numpy as np

from terafit.learner.data.bad_rows import SkippedRows
from terafit.learner.data.feature_names.expansion_order import ExpansionOrder, Gram
from terafit.learner.data.feature_names.named_blocks import LazyNamedBlocks, NamedBlock, Word
from terafit.learner.data.features.expansion import expand, expand_block
from terafit.learner.data.features.expansion_plan import plan_expansion
from terafit.learner.data.features.options import MAX_BITS, Features
from terafit.learner.data.features.vocabulary import Vocabulary
from terafit.learner.runtime.arrays import Indices, Slots
from terafit.learner.runtime.parallel import OrderedSection, parallel_ordered

_UNNAMED = -1


class NameSearch:
    """Collects the names of the given slots, in the form `namespace^name`.

    Spaces separate the words of an n-gram, and `*` the factors of an interaction.
    """

    def __init__(self, features: Features, slots: Slots) -> None:
        self.names: list[str] = []
        self.owners: list[int] = []
        """For each name, the index of its slot among the given slots."""
        self.skipped = SkippedRows(allowed=1 << 62)
        self.bytes_read = 0
        self._features, self._wanted = features, Vocabulary(slots)
        self._first = np.full(len(slots) + 1, _UNNAMED)
        """The fingerprint of each slot's first name. Few slots have a second, so this filters out most features."""
        self._later: set[int] = set()
        self._order = lru_cache(256)(self._make_order)

    @property
    def all_named(self) -> bool:
        return len(self.names) - len(self._later) == len(self._first) - 1

    def read(
        self, blocks: LazyNamedBlocks, threads: int = 1, wanted: Callable[[], bool] = lambda: True
    ) -> None:
        """Searches the blocks in order, for as long as `wanted` returns True."""

        def search(parse: Callable[[], NamedBlock], ordered: OrderedSection) -> None:
            named = parse()
            batches = self._candidates(named)
            ready = list(islice(batches, 1))
            ordered.begin()
            self.skipped.take(named.block)
            self.bytes_read += named.block.input_bytes
            for rows, indices, ids, fingerprints in chain(ready, batches):
                new = self._record_new(ids, fingerprints)
                self.names += self._build_names(named, rows[new], indices[new]) if len(new) else []
                self.owners += (ids[new] - 1).tolist()

        parallel_ordered(takewhile(lambda _: wanted(), blocks), threads, search)

    def _candidates(self, named: NamedBlock) -> Iterator[tuple[Indices, Indices, Slots, Slots]]:
        """Yields the row, index in the row, slot id and fingerprint of each feature that may have a new name."""
        # Expanding the fingerprints as if they were slots gives one to each n-gram and interaction too.
        rehash = named.block.rows._replace(slots=named.fingerprints)
        rehashes, done = expand(rehash, replace(self._features, bits=MAX_BITS)), 0
        for batch, rehash in zip(expand_block(named.block, self._features), rehashes, strict=True):
            ids = self._wanted.look_up(batch.slots)[0]
            at = np.flatnonzero(ids)
            at = at[self._first[ids[at]] != rehash.slots[at]]
            at = at[np.sort(np.unique(_keys(ids[at], rehash.slots[at]), return_index=True)[1])]
            rows = np.searchsorted(batch.starts, at, side="right") - 1
            yield done + rows, at - batch.starts[rows], ids[at], rehash.slots[at]
            done += len(batch.labels)

    def _record_new(self, ids: Slots, fingerprints: Slots) -> Indices:
        """Returns the indices of the (slot id, fingerprint) pairs that are new, and records them as known."""
        unnamed = self._first[ids] == _UNNAMED
        self._first[ids[unnamed]] = fingerprints[unnamed]
        first = self._first[ids] == fingerprints
        new, later = unnamed & first, np.flatnonzero(~first)
        keys = _keys(ids[later], fingerprints[later]).tolist()
        new[later] = [key not in self._later for key in keys]
        self._later.update(keys)
        return np.flatnonzero(new)

    def _build_names(self, named: NamedBlock, rows: Indices, indices: Indices) -> list[str]:
        """Returns the names of features, each given by its row and its index in the expanded row."""
        read = named.block.rows
        starts = read.starts[rows]
        if not self._features.needs_groups:
            return [_gram_name([word]) for word in named.names_of(starts + indices)]
        features: list[list[Gram]] = []
        ends = read.starts[rows + 1]
        for start, end, index in zip(starts.tolist(), ends.tolist(), indices.tolist(), strict=True):
            factors = self._order(read.groups[start:end].tobytes()).factors(index)
            features.append([tuple(start + feature for feature in gram) for gram in factors])
        needed = sorted({feature for factors in features for gram in factors for feature in gram})
        words = dict(zip(needed, named.names_of(np.array(needed)), strict=True))
        return ["*".join(_gram_name([words[feature] for feature in gram]) for gram in f) for f in features]

    def _make_order(self, packed_groups: bytes) -> ExpansionOrder:
        groups = np.frombuffer(packed_groups, np.uint16).tolist()
        return ExpansionOrder(plan_expansion(self._features, tuple(sorted(set(groups)))), groups)


def _keys(ids: Slots, fingerprints: Slots) -> Indices:
    return ids.astype(np.int64) << 32 | fingerprints


def _gram_name(words: list[Word]) -> str:
    """Joins the words of an n-gram, writing the namespace once for each run of words that share it."""
    parts, last = [], ""
    for namespace, name in words:
        parts.append(name if namespace == last else f"{namespace}^{name}" if name else namespace)
        last = namespace
    return " ".join(parts)
