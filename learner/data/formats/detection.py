"""Format detection, by the files' extensions or else by their first bytes."""

import codecs
import re
from pathlib import PurePosixPath
from typing import Any

from terafit.learner.data.features.options import Features
from terafit.learner.data.formats.compression import SUFFIXES
from terafit.learner.data.formats.lines import first_lines
from terafit.learner.data.source import READERS, Files, Note, Source, reader_class
from terafit.learner.errors import DataError, OptionError

_EXTENSIONS = {"svm": "libsvm", "svmlight": "libsvm", "tab": "tsv", "ndjson": "jsonl", "pq": "parquet"}
_UNMISTAKABLE = {
    "parquet": rb"PAR1",
    "libsvm": rb"(\s*#.*\n)*\s*([-+.\deE]+(:[-+.\deE]+)?\s+)+(qid|\d+):[^|\n]*\n",
    "vw": rb"\s*[^|,;\n]*\|[^|\s]*[ \t]",
}


def infer_source(
    files: Files,
    format_name: str | None,
    features: Features,
    options: dict[str, Any],
    note: Note,
    trained: Source | None = None,
) -> Source:
    """Decides how to read the files. `trained` is the source of the model that they are for, if there is one."""
    filled = [file for file in files if file.size]
    if not filled:
        raise DataError(f"{files[0].uri}{' and the other inputs' if files[1:] else ''}: no rows")
    if format_name is not None and format_name not in READERS:
        raise OptionError(f"--format must be one of {', '.join(READERS)}, not {format_name!r}")
    wanted = Source(format_name or _detect(filled, trained), features)
    return reader_class(wanted.format).infer_source(wanted, filled, options, trained, note)


def _detect(files: Files, trained: Source | None) -> str:
    named = {format_name: file for file in files if (format_name := _by_extension(file.uri))}
    if len(named) > 1:
        first, second, *_ = named.values()
        raise DataError(f"{first.uri} and {second.uri} are in different formats, and a run reads one")
    if named:
        return next(iter(named))
    head = first_lines(files[0]).removeprefix(codecs.BOM_UTF8)
    for format_name, pattern in _UNMISTAKABLE.items():
        if re.match(pattern, head[:4096] + b"\n"):
            return format_name
    if head.startswith(b"PK\x03\x04"):
        content = "a model" if b"model.json" in head[:64] else "a zip archive"
        raise DataError(f"{files[0].uri} is {content}, not rows")
    if trained:
        return trained.format
    raise OptionError(f"cannot tell the format of {files[0].uri}: give --format ({', '.join(READERS)})")


def _by_extension(uri: str) -> str | None:
    path = PurePosixPath(uri.lower())
    extension = (path.with_suffix("") if path.suffix in SUFFIXES else path).suffix[1:]
    extension = _EXTENSIONS.get(extension, extension)
    return extension if extension in READERS else None
