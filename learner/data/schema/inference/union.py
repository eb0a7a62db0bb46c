"""The union of the files' columns. A column that a file lacks is empty there."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import replace

from terafit.learner.data.schema.columns import FEATURES, LABELS, Column, Role
from terafit.learner.data.schema.names import keys_of, listed, name_of, require
from terafit.learner.data.source import Files, Note
from terafit.learner.data.storage import FileInfo

_MAX_NOTES = 5


class ColumnUnion:
    """Groups files by the titles of their columns. A file whose titles are None has no rows."""

    def __init__(self, files: Files, titles: Iterable[tuple[str, ...] | None]) -> None:
        self._groups: dict[tuple[str, ...], list[FileInfo]] = defaultdict(list)
        for file, found in zip(files, titles, strict=True):
            if found is not None:
                self._groups[found].append(file)

    def require_overlap(self) -> None:
        """Refuses a file that has no column in common with the first, being another table or without its header."""
        first = next(iter(self._groups), ())
        for titles, files in self._groups.items():
            if not _names(titles) & _names(first):
                require([Column(name, Role.NUMBER) for name in first], titles, files[0].uri)

    def with_new_columns(self) -> Iterator[list[FileInfo]]:
        """Yields each group of files that has a column which no earlier group has."""
        known: set[str] = set()
        for titles, files in self._groups.items():
            if not known.issuperset(titles):
                known.update(titles)
                yield files

    def check(self, columns: Sequence[Column], shared: Collection[str], note: Note) -> list[Column]:
        """Reports the features that files lack, and returns the columns with those marked as `optional`.

        A file must have the label and the weight, or else its rows would be ignored or misweighted.
        """
        required = [column for column in columns if column.role in (*LABELS, Role.WEIGHT)]
        features = [column.name for column in columns if column.role in FEATURES]
        lacking: dict[str, list[FileInfo]] = defaultdict(list)
        for titles, files in self._groups.items():
            names = dict.fromkeys(name_of(title, shared) for title in titles)
            wanted = [name for name in features if name not in names]
            for file in files if wanted or any(column.name not in names for column in required) else ():
                keys = keys_of(file)
                require(required, [*names, *keys], file.uri)
                for name in (name for name in wanted if name not in keys):
                    lacking[name].append(file)
        alike = defaultdict(list)
        for name, files in lacking.items():
            alike[len(files), files[0].uri].append(name)
        total = sum(map(len, self._groups.values()))
        for (count, example), absent in list(alike.items())[:_MAX_NOTES]:
            lack = "file lacks" if count == total == 1 else f"files lack{'s' * (count == 1)}"
            note(f"{count:,} of {total:,} {lack} {listed(absent)}, read as empty there; the first is {example}")
        if rest := [name for names in list(alike.values())[_MAX_NOTES:] for name in names]:
            note(f"some files also lack {listed(rest)}")
        return [replace(column, optional=True) if column.name in lacking else column for column in columns]


def _names(titles: Iterable[str]) -> set[str]:
    return {name_of(title, ()) for title in titles}
