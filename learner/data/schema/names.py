"""Column names: how titles and partition folders are normalised, and how messages list them."""

import re
import shlex
import unicodedata
from collections import Counter
from collections.abc import Collection, Iterable, Sequence
from difflib import get_close_matches
from functools import lru_cache
from urllib.parse import quote, unquote

from terafit.learner.data.schema.columns import LABELS, Column, Role, Schema
from terafit.learner.data.storage.base import FileInfo, TableFile
from terafit.learner.errors import DataError, OptionError

MAX_COLUMNS = 1 << 17


@lru_cache(1 << 12)  # Header detection calls it many times for each cell of the first rows.
def normalise_name(title: str) -> str:
    """Returns a title in lower case and without the characters that are special in VW text or in `-q`."""
    return re.sub(r"[\x00-\x20\s:|,]+", "_", unicodedata.normalize("NFC", title).strip().lower())


def exact_name(title: str) -> str:
    """Returns a case-preserving name, for titles such as `T` and `t` that `normalise_name` would merge."""
    return re.sub(r"[\x00-\x20\s:|,%]", lambda match: quote(match[0]), title.strip())


def shared_names(titles: Iterable[str]) -> list[str]:
    """Returns the normalised names that several different titles have."""
    counts = Counter(map(normalise_name, {title.strip() for title in titles}))
    return sorted(name for name, count in counts.items() if count > 1 and name)


def name_of(title: str, shared: Collection[str]) -> str:
    """Returns the normalised title, or its `exact_name` if `shared` says that several titles normalise alike."""
    return exact_name(title) if normalise_name(title) in shared else normalise_name(title)


def column_names(titles: Sequence[str], where: str, shared: Collection[str] = ()) -> list[str]:
    """Returns each column's name, and refuses duplicates. `shared` is the `shared_names` of the whole table."""
    shared = {*shared, *shared_names(titles)}
    names: dict[str, str] = {}
    for index, title in enumerate(titles, 1):
        name = name_of(title, shared) or f"unnamed_{index}"
        if name in names:
            raise DataError(
                f"{where}: the columns {names[name]!r} and {title!r} go by the same name: rename one "
                "(or, if they are not names, add --no-header)"
            )
        names[name] = title
    if len(names) > MAX_COLUMNS:
        raise DataError(f"{where}: {len(names):,} columns are past the limit of {MAX_COLUMNS:,}")
    return list(names)


def partition_keys(uri: str) -> dict[str, str]:
    """Returns the keys and values of a path's Hive-style partition folders, such as `dt=2027-01-31/`."""
    return {
        normalise_name(unquote(key)): "" if value == "__HIVE_DEFAULT_PARTITION__" else unquote(value)
        for key, value in re.findall(r"/([^/=]+)=([^/]*)(?=/)", uri)
    }


def keys_of(file: FileInfo) -> dict[str, str]:
    """Returns a file's partition keys: from the metadata in a Delta or Iceberg table, and otherwise from its path."""
    if isinstance(file, TableFile):
        return {normalise_name(title): text or "" for title, text in file.partition.items()}
    return partition_keys(file.uri)


def listed(names: Sequence[str], limit: int = 12) -> str:
    """Returns the names as a comma-separated list for a message, shortened if it is long."""
    shown = ", ".join(name if len(name) <= 40 else name[:39] + "…" for name in names[:limit])
    return shown + (f" and {len(names) - limit:,} more" if len(names) > limit else "")


def suggestion(name: str, names: Sequence[str], what: str = "columns") -> str:
    """Returns the end of a message about an unknown name: the closest known name, or a list of them."""
    close = get_close_matches(name, names, 1)
    return f"did you mean {close[0]}?" if close else f"the {what} are {listed(names)}"


def require(columns: Iterable[Column], names: Sequence[str], where: str) -> None:
    """Raises `DataError` unless `names` has every one of these columns that is not dropped."""
    present = set(names)
    needed = [column.name for column in columns if column.role != Role.DROP]
    if missing := [name for name in needed if name not in present]:
        close = get_close_matches(missing[0], present.difference(needed), 1)
        hint = f"is {close[0]} meant for {missing[0]}?" if close else f"it has {listed(names)}"
        raise DataError(f"{where} lacks the column{'s' * (len(missing) > 1)} {listed(missing)}; {hint}")


def require_label(schema: Schema, where: str) -> None:
    """Raises `OptionError` for a table without a label column. Other formats have no columns, and pass."""
    if schema.columns and not any(column.role in LABELS for column in schema.columns):
        names = listed(schema.file_order, 60)
        raise OptionError(f"{where}: name the label column with --label; the columns are {names}")


def shell_list(names: Sequence[str]) -> str:
    """Returns the names as one shell argument, for a flag that a message suggests."""
    return shlex.quote(",".join(names))
