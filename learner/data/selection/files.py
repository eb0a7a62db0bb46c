"""The driver's part of a selection: it chooses files by their partition keys, and leaves rows to the workers."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import replace

from terafit.learner.data.selection.conditions import MAYBE, NO, YES, decide, names_in
from terafit.learner.data.selection.language import parse
from terafit.learner.data.source import ROW_FILTER, Source
from terafit.learner.data.storage import FileInfo, find_files
from terafit.learner.data.tables.columns import listed, partition_keys, suggestion
from terafit.learner.errors import DataError, OptionError


class Selection:
    def __init__(self, texts: Sequence[str], flag: str) -> None:
        self._texts, self._flag = list(texts), flag
        self._condition = parse(texts, flag)
        self._seen: dict[str, set[str]] = defaultdict(set)
        """The values of each key, in the folders that were passed over too."""
        self._refusals = 0

    def __str__(self) -> str:
        return " and ".join(f"({text})" if self._texts[1:] else text for text in self._texts)

    def takes_whole(self, file: FileInfo) -> bool:
        return self._verdict(file.uri) == YES

    def find_files(self, patterns: Sequence[str], note: Callable[[str], None]) -> list[FileInfo]:
        """The files that may hold a match. Folders that cannot are not even listed."""
        found: dict[str, FileInfo] = {}
        for pattern in patterns:
            before = self._refusals
            try:
                files = find_files([pattern], lambda folder: self._may_match(f"{folder}/"))
            except DataError:
                if self._refusals == before:
                    raise
                continue
            found |= {file.uri: file for file in files if self._may_match(file.uri)}
        if not found:
            spans = "".join(f"; {name} is {self._span(name)}" for name in self._keys_in_use())
            raise DataError(f"{listed(patterns)}: no file matches {self._flag} {str(self)!r}{spans}")
        for file in found.values():
            self._require_readable_keys(file)
        if self._refusals:
            note(f"{self._flag} selects {len(found):,} file{'s' * (len(found) > 1)}")
        return list(found.values())

    def applied(self, source: Source, files: Sequence[FileInfo]) -> Source:
        """The source, with a filter on rows unless the files' keys have decided everything."""
        columns = [column["name"] for column in source.layout.get("columns", ())]
        known = list(dict.fromkeys([*self._seen, *columns]))
        for name in [name for name in names_in(self._condition) if name not in known]:
            if columns:
                raise OptionError(
                    f"{self._flag}: no column or partition key is called {name!r}; {suggestion(name, known)}"
                )
            hint = (
                suggestion(name, known, "keys") if known else "keys come from folders such as dt=2027-01-31/"
            )
            raise OptionError(f"{self._flag}: no partition key is called {name!r}; {hint}")
        undecided = [file for file in files if file.size and not self.takes_whole(file)]
        if files and not undecided:
            return source
        if not columns:
            absent = [
                name for name in names_in(self._condition) if name not in partition_keys(undecided[0].uri)
            ]
            raise DataError(f"{undecided[0].uri} lies in no {absent[0]}=... folder, which {self._flag} needs")
        return replace(source, layout=source.layout | {ROW_FILTER: self._texts})

    def _verdict(self, uri: str) -> int:
        return int(decide(self._condition, partition_keys(uri), lambda _: MAYBE))

    def _may_match(self, uri: str) -> bool:
        for name, value in partition_keys(uri).items():
            self._seen[name].add(value)
        refused = self._verdict(uri) == NO
        self._refusals += refused
        return not refused

    def _require_readable_keys(self, file: FileInfo) -> None:
        keys = partition_keys(file.uri)
        for part in self._condition.comparisons() if file.size and not self.takes_whole(file) else ():
            if part.name in keys and part.of_text(keys[part.name]) == MAYBE:
                raise DataError(f"{file.uri}: in {self._flag}, {part.misfit(keys[part.name])}")

    def _keys_in_use(self) -> list[str]:
        return [name for name in names_in(self._condition) if name in self._seen]

    def _span(self, name: str) -> str:
        found = sorted(self._seen[name], key=lambda text: (len(text) * text.isdigit(), text))
        return listed(found) if len(found) <= 6 else f"from {found[0]} to {found[-1]}"
