"""Lists the files of a command's input: plain files, folders and globs, and the snapshots of tables."""

import pkgutil
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from terafit.learner.data.lakes.detection import TableDetector, TableFormat
from terafit.learner.data.lakes.snapshot import Snapshot, reading_metadata
from terafit.learner.data.source import Note
from terafit.learner.data.storage import FileInfo, absolute, find_files
from terafit.learner.errors import DataError, OptionError

if TYPE_CHECKING:
    from terafit.learner.data.filters.partitions import PartitionFilter


@dataclass
class Snapshots:
    """The snapshots that one run reads. A table that it opens again, as for validation, keeps its snapshot."""

    recorded: dict[str, dict[str, Any]] = field(default_factory=dict)
    """The `Snapshot.record` of each table, by its URI. A resumed run starts with those of its checkpoint."""

    def open(self, uri: str, table_format: TableFormat, choice: object) -> Snapshot:
        try:
            opener = pkgutil.resolve_name(f"terafit.learner.data.lakes.{table_format.opener}")
        except ImportError as error:
            cause = f"{uri} is {table_format.name}, which needs {error.name or error}"
            raise OptionError(f"{cause}: pip install 'terafit[lakes]'") from error
        with reading_metadata(f"{uri} as {table_format.name}"):
            snapshot: Snapshot = opener(uri, choice, self.recorded.get(uri))
        self.recorded[uri] = snapshot.record
        return snapshot


def list_input(
    patterns: Sequence[str],
    note: Note,
    selection: "PartitionFilter | None" = None,
    snapshots: Snapshots | None = None,
    choice: object = None,
) -> list[FileInfo]:
    """Returns the files that may hold rows which `selection` wants. `choice` is the value of `--snapshot`.

    Only training gives `snapshots`. For scoring, a table's files keep the order in which its library lists them.
    """
    detector, found, tables = TableDetector(), dict[str, FileInfo](), 0
    for pattern in patterns:
        files: Sequence[FileInfo]
        if table_format := detector.format_named_by(uri := absolute(pattern)):
            snapshot, tables = (snapshots or Snapshots()).open(uri, table_format, choice), tables + 1
            count, number = len(snapshot.files), snapshot.record["snapshot"]
            if not count:
                raise DataError(f"{pattern}: the table has no rows in snapshot {number}")
            note(f"{pattern} is {table_format.name}: snapshot {number} has {count:,} file{'s' * (count > 1)}")
            files = selection.prune(snapshot) if selection else snapshot.files
            # A resumed run needs the same order, even if the table's log has been compacted since.
            if snapshots:
                files = sorted(files, key=lambda file: file.uri)
        else:
            on_seen = detector.on_seen
            files = (
                selection.find_files(pattern, on_seen) if selection else find_files([pattern], bool, on_seen)
            )
            detector.refuse_table_files(pattern, files)
        found.update((file.uri, file) for file in files)
    if choice is not None and not tables:
        raise OptionError(f"--snapshot is for Delta and Iceberg tables, and {patterns[0]} is neither")
    if selection:
        selection.check(list(found.values()), patterns, note)
    return list(found.values())
