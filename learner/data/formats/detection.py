"""Format detection: by magic bytes, then by the files' extensions, and then by their first lines."""

import codecs
import re
from posixpath import splitext
from typing import Any

from terafit.learner.data.features.options import Features
from terafit.learner.data.formats.compression import SUFFIXES, Decompressor
from terafit.learner.data.formats.text_stream import UTF8, encoding_layout
from terafit.learner.data.formats.unsupported import HEAD_BYTES, refuse_unsupported
from terafit.learner.data.source import READERS, Files, Note, Source, reader_class
from terafit.learner.data.splits import Split
from terafit.learner.data.storage import FileInfo
from terafit.learner.errors import DataError, OptionError

_EXTENSIONS = {
    "svm": "libsvm",
    "svmlight": "libsvm",
    "tab": "tsv",
    "ndjson": "jsonl",
    "json": "jsonl",
    "pq": "parquet",
}
_MAGIC = {
    "parquet": rb"PAR1(?s:.*)[\x00-\x08\x15]",
    "orc": rb"ORC(?s:.*)[\x00-\x08]",
    "avro": rb"Obj\x01",
}
"""A control character must follow the letters, since a table's first title could start with them, as ORCID does."""
_TEXT_HEAD_BYTES = 4096
_UNMISTAKABLE = {
    "jsonl": rb'\s*(\[\s*)?\{\s*"',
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
    binary = binary_format(filled[0])
    head = b"" if binary else _first_bytes(filled[0])
    if packed := _by_magic(head[:HEAD_BYTES]):
        raise DataError(f"{filled[0].uri} is {packed} that was compressed as a whole: decompress it first")
    if binary and format_name not in (None, binary):
        raise OptionError(
            f"{filled[0].uri} is not {format_name}: give --format {binary}, or leave --format out"
        )
    wanted = Source(format_name or _detect(filled, head, binary, trained, options), features)
    if wanted.format == "jsonl":
        _refuse_json_document(filled[0], head)
    return reader_class(wanted.format).infer_source(wanted, filled, options, trained, note)


def binary_format(file: FileInfo) -> str | None:
    """Returns the format that the file's magic bytes declare, if any, and refuses those that are not supported."""
    with Split(0, file, 0, file.size).open() as raw:
        head = raw.read(HEAD_BYTES)
    refuse_unsupported(file.uri, head)
    return _by_magic(head)


def _by_magic(head: bytes) -> str | None:
    return next((format_name for format_name, magic in _MAGIC.items() if re.match(magic, head)), None)


def _refuse_json_document(file: FileInfo, head: bytes) -> None:
    if re.match(rb"\s*\[\s*\{", head):
        content, program = "one JSON array", "'.[]'"
    elif re.match(rb"\s*\{\s*\n\s+\"", head):
        content, program = "JSON that is spread over several lines", "."
    else:
        return
    remedy = f"JSON Lines has one object on each line: convert it with jq -c {program}"
    raise DataError(f"{file.uri} holds {content}, and {remedy}")


def _first_bytes(file: FileInfo) -> bytes:
    """Returns the start of a file's text. It reads no whole line, since a JSON array may be one of any length."""
    buffer, size = memoryview(bytearray(_TEXT_HEAD_BYTES)), 0
    with Split(0, file, 0, file.size).open() as raw:
        content = Decompressor(raw, file.uri)
        while size < len(buffer) and (count := content.readinto(buffer[size:])):
            size += count
    return bytes(buffer[:size]).removeprefix(codecs.BOM_UTF8)


def _detect(
    files: Files, head: bytes, binary: str | None, trained: Source | None, options: dict[str, Any]
) -> str:
    named = {format_name: file for file in files if (format_name := _by_extension(file.uri))}
    if len(named) > 1:
        first, second, *_ = named.values()
        raise DataError(f"{first.uri} and {second.uri} are in different formats, and a run reads one")
    if binary or named:
        return binary or next(iter(named))
    for format_name, pattern in _UNMISTAKABLE.items():
        if re.match(pattern, head + b"\n"):
            return format_name
    if head.startswith(b"PK\x03\x04"):
        content = "a model" if b"model.json" in head[:64] else "a zip archive"
        raise DataError(f"{files[0].uri} is {content}, not rows")
    if trained:
        return "csv" if trained.format in _MAGIC else trained.format
    from terafit.learner.data.formats.csv.dialects import looks_delimited

    if looks_delimited(files[0], encoding_layout(options).get("encoding", UTF8)):
        return "csv"
    raise OptionError(f"cannot tell the format of {files[0].uri}: give --format ({', '.join(READERS)})")


def _by_extension(uri: str) -> str | None:
    stem, suffix = splitext(uri.lower())
    extension = (splitext(stem)[1] if suffix in SUFFIXES else suffix)[1:]
    extension = _EXTENSIONS.get(extension, extension)
    return extension if extension in READERS else None
