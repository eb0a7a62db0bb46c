"""Checks, before any work starts, that a command's outputs can be written and would replace nothing of value."""

import os
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from terafit.jobs.runners.registry import find_runner
from terafit.learner.data.storage import (
    FileInfo,
    absolute,
    canonical,
    explained,
    find_files,
    is_local,
    is_same_file,
    require_writable,
    storage_of,
)
from terafit.learner.data.storage.local import is_stream
from terafit.learner.errors import OptionError, TerafitError
from terafit.learner.models.registry import family_named
from terafit.outputs.file_kinds import HEAD_BYTES, Kind, kind_of

RETURNED = "terafit:returned"
"""The report path that puts the report's facts in the summary, so that another machine can draw the page."""

_REMEDY = "give another name, or add --overwrite (in Python, overwrite=True)"
_PLACEHOLDER = rb"[a-z ]{0,32}\n?"
"""A file that any output may replace: an empty one, as `mktemp` leaves, or one line of a few words."""


@dataclass(frozen=True)
class Destination:
    """An output that a command will write. `flag` is what messages call it."""

    flag: str
    path: str | os.PathLike[str] | None
    """The output's path or URI, or None if the user did not ask for it."""
    replaces: Sequence[Kind]
    """The kinds of earlier output that it may replace."""
    recognises: Callable[[bytes], bool] = lambda head: False
    """Returns whether the first bytes of a file of no known kind show an earlier version of this output."""
    is_folder: bool = False

    def __str__(self) -> str:
        return f"{self.flag} {self.path}"


def check_outputs(outputs: Iterable[Destination], inputs: Iterable[Any] = (), *, overwrite: Any) -> None:
    """Refuses an output that would replace an input, a file of the user's or another kind of output.

    Each of `inputs` is a file, a folder, a glob or a list of these, and anything else is ignored. With `overwrite`,
    only outputs that cannot be written or that share a path are refused.
    """
    patterns = list(_patterns(inputs))
    files: dict[str, tuple[Destination, str]] = {}
    for output in outputs:
        if not output.path or is_stream(uri := absolute(os.fspath(output.path))):
            continue
        if (name := canonical(uri)) in files:
            raise OptionError(f"{output} is also {files[name][0]}, and would be overwritten: give two names")
        files[name] = output, name if is_local(uri) else uri
    for output, uri in files.values():
        if not overwrite:
            with explained("write", f"{output.path}"):
                existing = storage_of(uri).stat(uri)
                _require_not_an_input(output, uri, existing, patterns)
                if existing:
                    _require_same_kind(output, uri)
    for output, _ in files.values():
        if output.path and not output.is_folder:
            require_writable(absolute(os.fspath(output.path)))


def check_fit_outputs(data: Any, model: Any, options: dict[str, Any]) -> None:
    """Checks a fit's model, report and table of trials. A fit may replace the model that it starts from."""
    report, table = options.get("report"), options.get("table")
    if table:
        from terafit.outputs.tables import table_suffix

        table_suffix(os.fspath(table), "--table")
    outputs = [
        Destination("-o", model, [Kind.MODEL]),
        Destination("--report", None if report == RETURNED else report, [Kind.REPORT]),
        Destination("--table", table, [Kind.TRIALS]),
    ]
    if find_runner(options.get("runner")).submit:  # The cluster's HDFS is out of reach, and is checked there.
        outputs = [output for output in outputs if not str(output.path).startswith("hdfs://")]
    inputs = [data, options.get("validation"), setting_files(options)]
    check_outputs(outputs, inputs, overwrite=options.get("overwrite"))


def setting_files(options: dict[str, Any]) -> list[Any]:
    """Returns the values of the model's settings that may name an input file, such as a list of stop words."""
    names = family_named(options.get("model") or None).settings.FILE_SETTINGS
    return [options.get(name) for name in names]


def _patterns(inputs: Iterable[Any]) -> Iterator[str]:
    for each in inputs:
        if isinstance(each, list | tuple):
            yield from _patterns(each)
        elif isinstance(each, str | os.PathLike):
            yield absolute(os.fspath(each))


def _require_not_an_input(
    output: Destination, uri: str, existing: FileInfo | None, patterns: list[str]
) -> None:
    """Refuses an output that is one of the input files, or a folder that holds one."""
    if not (existing or output.is_folder or (is_local(uri) and Path(uri).is_dir())):
        return
    name = canonical(uri)
    for pattern in (pattern for pattern in patterns if _may_overlap(pattern, name)):
        files = []
        with suppress(TerafitError):  # The command itself reports an input that it cannot list.
            files = find_files([pattern])
        for file in files:
            if is_same_file(file, existing) if existing else canonical(file.uri).startswith(f"{name}/"):
                relation = "is also" if existing else "holds"
                raise OptionError(
                    f"{output} {relation} the input {file.uri}, which would be overwritten: "
                    + (_REMEDY if existing else "give another name")
                )


def _may_overlap(pattern: str, name: str) -> bool:
    """Returns whether an input pattern could include the output `name`, without listing any remote folder.

    Two local paths always could, since a link below the input may lead to the output.
    """
    if is_local(pattern) or is_local(name):
        return is_local(pattern) and is_local(name)
    fixed = re.split(r"[*?[]", canonical(pattern))[0]
    return name.startswith(fixed) or fixed.startswith(name)


def _require_same_kind(output: Destination, uri: str) -> None:
    with storage_of(uri).open(uri) as stream:
        head = stream.read(HEAD_BYTES)
        if re.fullmatch(_PLACEHOLDER, head):
            return
        kind = kind_of(stream, head, uri)
    if kind in output.replaces or (not kind and output.recognises(head)):
        return
    # Plain lines of numbers or words may just as well be the user's.
    found = (
        f"holds {kind.value} of an earlier run"
        if kind and kind != Kind.PREDICTION_LINES
        else f"looks like a data file{' or predictions' if kind else ', or another file of yours'}"
    )
    raise OptionError(f"{output} {found}, and would be overwritten: {_REMEDY}")
