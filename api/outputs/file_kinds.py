"""Recognises terafit's own outputs by their content, so that a new output replaces only an earlier one."""

import re
from collections.abc import Collection
from enum import Enum
from typing import BinaryIO

HEAD_BYTES = 1 << 16
_MAX_LINES = 200


class Kind(Enum):
    """A kind of output. Its value is what messages call it."""

    MODEL = "the model"
    REPORT = "the report"
    TRIALS = "the table of trials"
    WEIGHTS = "the table of weights"
    PREDICTION_TABLE = "the table of predictions"
    PREDICTION_LINES = "the predictions"
    VW_BINARY = "the binary VW model"
    VW_READABLE = "the readable VW model"


_SIGNATURES = {
    Kind.MODEL: rb"PK\x03\x04.{26}model\.json",
    Kind.REPORT: rb"\s*<!doctype html>.{0,2000} terafit</title>",
    Kind.VW_BINARY: rb".\0\0\0\d+\.\d+\.\d+\0",
    Kind.VW_READABLE: rb"Version \d+\.\d+\.\d+\r?\n",
}
_HEADERS = {
    Kind.TRIALS: r"trial,status,.*,seconds(,error)?",
    Kind.WEIGHTS: r"name,(slot,)?(importance|weight.*,names_in_slot|cluster_0(,.*)?)|name,slot,weight_.*"
    r"|name,row,class,(coefficient|against_.*)|topic,name,probability,count",
    Kind.PREDICTION_TABLE: r"(prediction|score|score,deviation|score_[^,]*,score_[^,]*|cluster,distance|topic_0)"
    r"(,(probability_[^,]*|score_[^,]*|topic_\d+|(label_)?(lower|upper)))*(,[^,]*)?",
}
"""Patterns for a table's column names, joined by commas. The last column of predictions may be the user's id."""

_NUMBER = r"[-+]?(?:\d+(?:\.\d*)?|\.\d+|inf|nan)(?:[eE][-+]?\d+)?"
_NUMBER_FIRST = re.compile(rf"{_NUMBER}( |$)")
_WORDS_FIRST = re.compile(
    rf"(?!{_NUMBER}( |$))[\w<>+-][\w<>=+./&'%-]*( [\w./@&'-]+){{0,4}}?( {_NUMBER})*( \S+)?$"
)
"""Matches a line of predictions: a class name of up to five words, then any probabilities and any tag."""
_VW_CLASS_SCORES = re.compile(rf" ?(0:{_NUMBER} 1|1:{_NUMBER} 2):{_NUMBER}( |$)")
_ROW_OF_DATA = re.compile(
    r"[^|]*\|\S*[ \t]+\S"  # VW text.
    rf"|(?!\S*\d{{5}}\S* \d+:\d+$){_NUMBER} +(qid|\d+):{_NUMBER}( |$)"  # LIBSVM, but not `0.51234 12:30`.
    rf"|(?=[-+.\deE ]+$)\S+ +(\S+ +)*?(?!0\.|[01] )-?\d{{1,4}}(\.\d{{1,3}})? +\S"  # Short numbers in columns.
)


def kind_of(stream: BinaryIO, head: bytes, name: str) -> Kind | None:
    """Returns the file's kind, if any. `head` holds its first `HEAD_BYTES`, and `stream` is read only for Parquet."""
    for kind, signature in _SIGNATURES.items():
        if re.match(signature, head, re.DOTALL):
            return kind
    header = ",".join(column.replace(",", " ") for column in _column_names(stream, head))
    for kind, pattern in _HEADERS.items():
        if re.fullmatch(pattern, header):
            return kind
    return Kind.PREDICTION_LINES if _are_predictions(_lines(head), name) else None


def are_predictions_of(classes: Collection[str], head: bytes) -> bool:
    """Returns whether each line starts with one of these class names, which may hold any text."""
    starts = tuple(f"{name} " for name in classes)
    return all(f"{line} ".startswith(starts) and not _ROW_OF_DATA.match(line) for line in _lines(head))


def _column_names(stream: BinaryIO, head: bytes) -> list[str]:
    if not head.startswith(b"PAR1"):
        first = head.partition(b"\n")[0].rstrip(b"\r").decode(errors="replace")
        cell = r'"((?:[^"]|"")*)"|' + (r"([^\t]+)" if "\t" in first else r"([^,]+)")
        return [quoted or bare for quoted, bare in re.findall(cell, first)]
    import pyarrow as pa
    import pyarrow.parquet as pq

    try:
        return list(pq.read_schema(stream).names)
    except pa.ArrowException:
        return []


def _lines(head: bytes) -> list[str]:
    """Returns the first complete lines, cut short so that the patterns match quickly."""
    lines = head.decode(errors="replace").replace("\r\n", "\n").split("\n")
    return [line[:300] for line in (lines[:-1] or lines)[:_MAX_LINES]]


def _are_predictions(lines: list[str], name: str) -> bool:
    """Returns whether the lines look like predictions, and not like rows of data or other text."""
    if all(map(_VW_CLASS_SCORES.match, lines)):  # LIBSVM rows without labels look the same.
        return "svm" not in name.rpartition("/")[2].partition(".")[2].lower()
    if 2 * sum(bool(_ROW_OF_DATA.match(line)) for line in lines) >= len(lines):
        return False
    # Classes repeat, while the lines of a list or a script mostly start differently.
    repeating = 2 * len({line.partition(" ")[0] for line in lines}) < len(lines)
    return all(map(_NUMBER_FIRST.match, lines)) or (repeating and all(map(_WORDS_FIRST.match, lines)))
