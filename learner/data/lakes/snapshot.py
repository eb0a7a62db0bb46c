"""One version of a table, as the driver lists it."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Any

from terafit.learner.data.storage.base import TableFile
from terafit.learner.errors import DataError, OptionError, StorageError, TerafitError

Bounds = list[tuple[Any, Any] | None]
"""A column's least and greatest value in each file, where known: strings, numbers, or days since 1970."""


@dataclass(frozen=True)
class Snapshot:
    """The data files of one version of a table."""

    record: dict[str, Any]
    """What a model records: `format`, `snapshot`, and all else that is needed to open this version again."""
    schema: Any
    files: list[TableFile]
    bounds: Callable[[Any], Bounds | None]
    """Returns the statistics of a top-level field of `schema` that holds numbers, dates or strings."""


def parse_choice(choice: object) -> int | datetime | str:
    """Reads the value of `--snapshot` as a version or id, as a time (by default in UTC), or else as a name."""
    text = str(choice).strip()
    if text.isascii() and text.isdigit() and len(text) < 20:
        return int(text)
    try:
        moment = datetime.fromisoformat(text)
    except ValueError:
        return text
    return moment if moment.tzinfo else moment.replace(tzinfo=UTC)


def no_such_snapshot(uri: str, choice: object, known: str) -> OptionError:
    return OptionError(f"--snapshot {choice}: {uri} has no such snapshot; {known}")


def time_text(milliseconds: int) -> str:
    return datetime.fromtimestamp(milliseconds / 1000, UTC).isoformat(timespec="milliseconds")


@contextmanager
def reading_metadata(table: str) -> Iterator[None]:
    """Turns the many kinds of error that delta-rs and PyIceberg raise into a `DataError` or a `StorageError`."""
    try:
        yield
    except (TerafitError, MemoryError):
        raise
    except Exception as error:
        kind = StorageError if isinstance(error, OSError) else DataError
        raise kind(f"cannot read {table}: {' '.join(str(error).split())[:500] or repr(error)}") from error
