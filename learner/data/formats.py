"""Which format the input is in."""

import re
from collections.abc import Callable, Sequence
from pathlib import PurePosixPath
from typing import Any

from terafit.learner.data.compression import SUFFIXES
from terafit.learner.data.features import Features
from terafit.learner.data.lines import first_lines
from terafit.learner.data.source import READERS, Source, reader_class
from terafit.learner.data.storage import FileInfo
from terafit.learner.errors import DataError, OptionError

_EXTENSIONS = {"svm": "libsvm", "svmlight": "libsvm", "tab": "tsv", "ndjson": "jsonl", "pq": "parquet"}
_UNMISTAKABLE = {
    "parquet": rb"PAR1",
    "libsvm": rb"(\s*#.*\n)*\s*([-+.\deE]+(:[-+.\deE]+)?\s+)+(qid|\d+):[^|\n]*\n",
    "vw": rb"\s*[^|,;\n]*\|[^|\s]*[ \t]",
}


def infer_source(
    files: Sequence[FileInfo],
    format_name: str | None,
    features: Features,
    options: dict[str, Any],
    note: Callable[[str], None],
    trained: Source | None = None,
) -> Source:
    """Decides how the files are read. `trained` is the source of the model that they are for."""
    filled = [file for file in files if file.size]
    if not filled:
        raise DataError(f"{files[0].uri}{' and the other inputs' if files[1:] else ''}: no rows")
    if format_name is not None and format_name not in READERS:
        raise OptionError(f"--format must be one of {', '.join(READERS)}, not {format_name!r}")
    wanted = Source(format_name or _detect(filled, trained), features)
    return reader_class(wanted.format).settle(wanted, filled, options, trained, note)


def _detect(files: Sequence[FileInfo], trained: Source | None) -> str:
    named = {format_name: file for file in files if (format_name := _by_extension(file.uri))}
    if len(named) > 1:
        first, second, *_ = named.values()
        raise DataError(f"{first.uri} and {second.uri} are in different formats, and a run reads one")
    if named:
        return next(iter(named))
    head = first_lines(files[0]).removeprefix(b"\xef\xbb\xbf")
    for format_name, pattern in _UNMISTAKABLE.items():
        if re.match(pattern, head[:4096] + b"\n"):
            return format_name
    if head.startswith(b"PK\x03\x04"):
        raise DataError(
            f"{files[0].uri} is {'a model' if b'model.json' in head[:64] else 'a zip archive'}, not rows"
        )
    if trained:
        return trained.format
    raise OptionError(f"cannot tell the format of {files[0].uri}: give --format ({', '.join(READERS)})")


def _by_extension(uri: str) -> str | None:
    path = PurePosixPath(uri.lower())
    extension = (path.with_suffix("") if path.suffix in SUFFIXES else path).suffix[1:]
    extension = _EXTENSIONS.get(extension, extension)
    return extension if extension in READERS else None
