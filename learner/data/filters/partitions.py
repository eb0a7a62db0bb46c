"""Partition pruning: the driver drops files by their partition keys, and leaves the other tests to the workers."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial

from terafit.learner.data.filters.parser import parse
from terafit.learner.data.filters.predicates import MAYBE, NO, YES, Evaluator, evaluate, names_in
from terafit.learner.data.filters.statistics import of_table_files
from terafit.learner.data.lakes.snapshot import Snapshot
from terafit.learner.data.schema.names import keys_of, listed, partition_keys, suggestion
from terafit.learner.data.source import ROW_FILTER, Files, Note, Source
from terafit.learner.data.storage import FileInfo, find_files
from terafit.learner.errors import DataError, OptionError


class PartitionFilter:
    """Applies the predicates of one flag, such as `--where`, to the listing of the input."""

    def __init__(self, texts: Sequence[str], flag: str) -> None:
        self._texts, self._flag = list(texts), flag
        self._predicate = parse(texts, flag)
        self._seen: dict[str, set[str]] = defaultdict(set)
        """The values of each partition key, including those of the pruned folders."""
        self._pruned = 0

    def __str__(self) -> str:
        return " and ".join(f"({text})" if self._texts[1:] else text for text in self._texts)

    def takes_whole(self, file: FileInfo) -> bool:
        """Returns whether the file's partition keys alone show that all its rows match."""
        return bool(evaluate(self._predicate, keys_of(file), lambda _: MAYBE) == YES)

    def find_files(self, pattern: str, on_seen: Callable[[str], None]) -> list[FileInfo]:
        """Returns the files that may hold a matching row. Pruned folders are never listed."""
        before = self._pruned
        try:
            files = find_files(
                [pattern], lambda folder: self._may_match(partition_keys(f"{folder}/")), on_seen
            )
        except DataError:
            if self._pruned == before:
                raise
            return []
        return [file for file in files if self._may_match(keys_of(file))]

    def prune(self, snapshot: Snapshot) -> list[FileInfo]:
        """Returns a table's files whose partition values and statistics allow a matching row."""
        evaluator = of_table_files(snapshot)
        return [
            file
            for index, file in enumerate(snapshot.files)
            if self._may_match(keys_of(file), partial(evaluator, index))
        ]

    def check(self, found: Files, patterns: Sequence[str], note: Note) -> None:
        """Reports on the files that are left, and refuses a condition that leaves none or cannot read a key."""
        if not found:
            keys = [name for name in names_in(self._predicate) if name in self._seen]
            spans = "".join(f"; {name} is {self._span(name)}" for name in keys)
            raise DataError(f"{listed(patterns)}: no file matches {self._flag} {str(self)!r}{spans}")
        for file in found:
            self._require_readable_keys(file)
        if self._pruned:
            note(f"{self._flag} selects {len(found):,} file{'s' * (len(found) > 1)}")

    def applied(self, source: Source, files: Files) -> Source:
        """Returns the source with a row filter, unless partition keys have decided every file."""
        columns, names = [column.name for column in source.schema.columns], names_in(self._predicate)
        known = list(dict.fromkeys([*self._seen, *columns]))
        for name in [name for name in names if name not in known]:
            what = "column or partition key" if columns else "partition key"
            hint = suggestion(name, known, "columns" if columns else "keys")
            hint = hint if known else "keys come from folders such as dt=2027-01-31/"
            raise OptionError(f"{self._flag}: no {what} is called {name!r}; {hint}")
        undecided = [file for file in files if file.size and not self.takes_whole(file)]
        if files and not undecided:
            return source
        if not columns:
            absent = [name for name in names if name not in keys_of(undecided[0])]
            raise DataError(f"{undecided[0].uri} lies in no {absent[0]}=... folder, which {self._flag} needs")
        return replace(source, layout=source.layout | {ROW_FILTER: self._texts})

    def _may_match(self, keys: dict[str, str], evaluator: Evaluator = lambda _: MAYBE) -> bool:
        for name, value in keys.items():
            self._seen[name].add(value)
        pruned = bool(evaluate(self._predicate, keys, evaluator) == NO)
        self._pruned += pruned
        return not pruned

    def _require_readable_keys(self, file: FileInfo) -> None:
        keys = keys_of(file)
        for comparison in self._predicate.comparisons() if file.size and not self.takes_whole(file) else ():
            if comparison.name in keys and comparison.of_text(keys[comparison.name]) == MAYBE:
                raise DataError(
                    f"{file.uri}: in {self._flag}, {comparison.type_error(keys[comparison.name])}"
                )

    def _span(self, name: str) -> str:
        found = sorted(self._seen[name], key=lambda text: (len(text) * text.isdigit(), text))
        return listed(found) if len(found) <= 6 else f"from {found[0]} to {found[-1]}"
