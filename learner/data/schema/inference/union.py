"""The union of the files' columns. A column that a file lacks is empty there."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import replace

from terafit.learner.data.schema.columns import FEATURES, LABELS, Column, Role
from terafit.learner.data.schema.names import keys_of, listed, name_of, normalise_name, require
from terafit.learner.data.source import Files, Note, Source
from terafit.learner.data.storage import FileInfo

Titles = tuple[str, ...] | None
"""The titles of a file's columns, or None if it has neither a header nor rows."""

_MAX_NOTES = 5


class ColumnUnion:
    """Groups files by the titles of their columns."""

    def __init__(self, files: Files, titles: Iterable[Titles]) -> None:
        self._checked = len(files)
        self._groups: dict[tuple[str, ...], list[FileInfo]] = defaultdict(list)
        for file, found in zip(files, titles, strict=True):
            if found is not None:
                self._groups[found].append(file)

    def require_overlap(self) -> None:
        """Refuses a file that has no column in common with the first, being another table or without its header."""
        first = dict.fromkeys(map(normalise_name, next(iter(self._groups), ())))
        for titles, files in self._groups.items():
            if first.keys().isdisjoint(map(normalise_name, titles)):
                require([Column(name, Role.NUMBER) for name in first], titles, files[0].uri)

    def groups(self) -> Iterator[tuple[list[FileInfo], bool]]:
        """Yields each group of files, and whether it has a column that no earlier group has."""
        known: set[str] = set()
        for titles, files in self._groups.items():
            yield files, not known.issuperset(titles)
            known.update(titles)

    def checked(self, source: Source, file_count: int, note: Note) -> Source:
        """Reports the features that some files lack, and returns the source with those marked as `optional`."""
        lacking, alike = self._lacking(source), defaultdict(list)
        for name, files in lacking.items():
            alike[len(files), files[0].uri].append(name)
        total = (
            f"{self._checked:,} {'sampled ' * (self._checked < file_count)}file{'s' * (self._checked > 1)}"
        )
        for (count, example), absent in list(alike.items())[:_MAX_NOTES]:
            note(f"{listed(absent)}: absent from {count:,} of {total}, such as {example}, and empty there")
        if rest := [name for names in list(alike.values())[_MAX_NOTES:] for name in names]:
            note(f"{listed(rest)}: absent from some files too")
        columns = [replace(c, optional=True) if c.name in lacking else c for c in source.schema.columns]
        return source.with_columns(columns) if lacking else source

    def _lacking(self, source: Source) -> dict[str, list[FileInfo]]:
        """Returns the files that lack each feature column, and refuses a file that lacks the label or the weight.

        Such a file's rows would be lost or misweighted.
        """
        columns, lacking = source.schema.columns, defaultdict(list)
        for titles, files in self._groups.items():
            shared = source.schema.shared_names
            names = dict.fromkeys(name_of(t, shared) or f"unnamed_{i}" for i, t in enumerate(titles, 1))
            absent = [column for column in columns if column.role != Role.DROP and column.name not in names]
            required = [column for column in absent if column.role in (*LABELS, Role.WEIGHT)]
            for file in files if absent else ():
                keys = keys_of(file)
                require(required, [*names, *keys], file.uri)
                for column in (c for c in absent if c.role in FEATURES and c.name not in keys):
                    lacking[column.name].append(file)
        return lacking
