"""Reads and writes Vowpal Wabbit's two model files, binary and readable, in the layout of its version 9."""

import io
import re
import struct
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, BinaryIO

import mmh3
import numpy as np

from terafit.learner.errors import DataError
from terafit.learner.runtime.arrays import Floats, Indices

VERSION = "9.0.0"
"""The version that written files claim. VW warns of files newer than itself, and the layout has not changed since."""
MAX_FLOAT32 = float(np.finfo(np.float32).max)

Option = tuple[str, str | None]
"""A flag's name, and its value or None for a switch."""

_GRAMS = ("ngram", "skips")
_TOTALS = {
    **{"initial_t": "f", "norm normalizer": "d", "t": "d", "sum_loss": "d", "sum_loss_since_last_dump": "d"},
    **{"dump_interval": "f", "min_label": "f", "max_label": "f", "weighted_labeled_examples": "d"},
    **{"weighted_labels": "d", "weighted_unlabeled_examples": "d", "example_number": "Q"},
    **{"total_features": "Q", "total_weight": "d", "sd::oec.weighted_labeled_examples": "d"},
    **{"current_pass": "Q", "l1_state": "d", "l2_state": "d"},
}
"""The numbers that precede the weights of a model that can go on learning, each with its `struct` type."""
_LINES_PER_WRITE = 1 << 16


@dataclass(frozen=True)
class VwFile:
    """The contents of a VW model file."""

    bits: int
    lowest: float
    highest: float
    options: list[Option]
    indices: Indices
    columns: Floats
    """A row for each index: its weight, and then any state of the update rule."""
    totals: dict[str, float] = field(default_factory=dict)
    """The values of `_TOTALS` by name. It is empty in a model that only predicts."""


def write_binary(model: VwFile, stream: BinaryIO) -> None:
    """Writes the binary file, as a model that only predicts."""
    fields, checksum = _header(model)
    stream.write(b"".join([*_text(VERSION), *fields, struct.pack("<II?", 4, checksum, False)]))
    entries = np.empty(len(model.indices), _entry(model.bits, 1))
    entries["index"], entries["columns"] = model.indices, model.columns[:, :1]
    stream.write(entries.tobytes())


def write_readable(model: VwFile, stream: BinaryIO, names: Mapping[int, Sequence[str]] | None = None) -> None:
    """Writes the text of `--readable_model`, or with `names` that of `--invert_hash`, which has a line a name."""
    (ngram, skips), options = _split_options(model.options)
    lines = [
        f"Version {VERSION}\nId \nMin label:{model.lowest:g}\nMax label:{model.highest:g}\nbits:{model.bits}",
        "lda:0",
        f"{len(ngram)} ngram:{' '.join([*ngram, ''])}\n{len(skips)} skip:{' '.join([*skips, ''])}",
        f"options:{options}\nChecksum: {_header(model)[1]}\n:{int(bool(model.totals))}",
        *(f"{name} {model.totals.get(name, 0):.9g}" for name in _TOTALS if model.totals),
    ]
    stream.write("".join(f"{line}\n" for line in lines).encode())
    pattern = "%d:" + " ".join(["%.9g"] * model.columns.shape[1]) + "\n"
    for first in range(0, len(model.indices), _LINES_PER_WRITE):
        part = slice(first, first + _LINES_PER_WRITE)
        entries = zip(model.indices[part].tolist(), *model.columns[part].T.tolist(), strict=True)
        text = (
            name + pattern % entry
            for entry in entries
            for name in ([f"{name}:" for name in names[entry[0]]] if names and entry[0] in names else [""])
        )
        stream.write("".join(text).encode())


def _text(text: str) -> list[bytes]:
    """Encodes a string as VW does: its length, and then its bytes with a final zero."""
    return [struct.pack("<I", len(text.encode()) + 1), text.encode() + b"\0"]


def _split_options(options: list[Option]) -> tuple[list[list[str]], str]:
    """Returns the n-grams and skips for the header's three-byte fields, and the text of the other options.

    If any of them is longer than three bytes, all of them go into the text.
    """
    grams = [[value or "" for name, value in options if name == kind] for kind in _GRAMS]
    fit = all(len(gram) <= 3 for values in grams for gram in values)
    rest = [(name, value) for name, value in options if not (fit and name in _GRAMS)]
    text = "".join(f" --{name}" if value is None else f" --{name} {value}" for name, value in rest)
    return grams if fit else [[], []], text


def _header(model: VwFile) -> tuple[list[bytes], int]:
    """Returns the header's fields and their checksum, which hashes each field with the previous hash as its seed."""
    grams, options = _split_options(model.options)
    numbers = zip("ffII", (model.lowest, model.highest, model.bits, 0), strict=True)
    fields = [*_text(""), b"m", *(struct.pack(f"<{kind}", number) for kind, number in numbers)]
    for values in grams:
        fields += [struct.pack("<I", len(values)), *(struct.pack("3s", gram.encode()) for gram in values)]
    fields += _text(options)
    checksum = 0
    for part in fields:
        checksum = mmh3.hash(part, checksum, signed=False)
    return fields, checksum


def _entry(bits: int, columns: int) -> np.dtype[Any]:
    """Returns the type of one weight's record in the binary file."""
    return np.dtype([("index", "<u4" if bits < 31 else "<u8"), ("columns", "<f4", (columns,))])


def is_vw_model(head: bytes) -> bool:
    return bool(re.match(rb"(Version |.\0\0\0)\d+\.\d+\.\d+", head, re.DOTALL))


def read_vw_model(content: bytes, name: str) -> VwFile:
    """Parses either kind of file, which error messages call `name`."""
    try:
        model = _read_readable(content) if content.startswith(b"Version") else _read_binary(content)
        if not (1 <= model.bits <= 40 and ((model.indices >= 0) & (model.indices < 1 << model.bits)).all()):
            raise ValueError("its indices do not fit its bits")
        if not np.isfinite([*model.totals.values(), model.lowest, model.highest, model.columns.sum()]).all():
            raise ValueError("its numbers are not finite")
    except (ValueError, OverflowError, struct.error) as error:
        raise DataError(f"{name} is damaged, or is not a linear model of VW 9 ({error})") from error
    return model


def _read_readable(content: bytes) -> VwFile:
    header = re.match(
        r"Version .*\nId .*\nMin label:(.*)\nMax label:(.*)\nbits:(.*)\nlda:0\n\d+ ngram:(.*)\n\d+ skip:(.*)\n"
        r"options:(.*)\nChecksum: .*\n:([01])\n((?:[a-z][\w:. ]* [-+.\w]+\n)*)",
        text := content.decode(errors="replace").replace("\r\n", "\n"),
    )
    if not header:
        raise ValueError("its header is unlike VW's")
    lowest, highest, bits, ngram, skips, options, resumes, totals = header.groups()
    entries = [line.rsplit(":", 2)[-2:] for line in text[header.end() :].split("\n") if line]
    indices = np.array([int(index) for index, _ in entries], np.int64)
    columns = np.array([numbers.split() for _, numbers in entries] or np.empty((0, 1)), np.float64)
    pairs = (line.rsplit(" ", 1) for line in totals.splitlines() if resumes == "1")
    flags, sums = list(_options(options, ngram.split(), skips.split())), {name: float(x) for name, x in pairs}
    return VwFile(int(bits), float(lowest), float(highest), flags, indices, columns, sums)


def _read_binary(content: bytes) -> VwFile:
    stream = io.BytesIO(content)

    def take(layout: str) -> Any:
        return struct.unpack(f"<{layout}", stream.read(struct.calcsize(f"<{layout}")))

    def text(size: int | None = None) -> str:
        return str(take(f"{size or take('I')[0]}s")[0].rstrip(b"\0").decode())

    version, _ = text(), text()
    _, lowest, highest, bits, _ = take("cffII")
    ngram, skips = ([text(3) for _ in range(take("I")[0])] for _ in _GRAMS)
    options = list(_options(text(), ngram, skips))
    resumes = take("II?")[2]
    if resumes and not version.startswith("9."):
        raise ValueError(f"it was saved by VW {version}")
    totals = dict(zip(_TOTALS, take("".join(_TOTALS.values())), strict=True)) if resumes else {}
    names = {name for name, _ in options}
    chosen = names & {"sgd", "adaptive", "normalized", "invariant"}
    columns = 3 if "ftrl" in names or not chosen else 1 + len(chosen & {"adaptive", "normalized"})
    entries = np.frombuffer(stream.read(), _entry(bits, columns if resumes else 1))
    indices, numbers = entries["index"].astype(np.int64), entries["columns"].astype(np.float64)
    return VwFile(bits, lowest, highest, options, indices, numbers, totals)


def _options(text: str, ngram: list[str], skips: list[str]) -> Iterator[Option]:
    yield from (("ngram", gram) for gram in ngram)
    yield from (("skips", gram) for gram in skips)
    for option in text.split(" --")[1:]:
        name, space, value = option.partition(" ")  # A further space is the default namespace.
        yield name, value if space else None
