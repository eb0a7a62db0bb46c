"""The tokeniser of text columns, for a whole column or for one cell.

`version` is the schema's, since a model must tokenise new text as it did its training text. In version 1, a word
is a run of letters, marks, digits and underscores after NFKD. Later versions differ only beyond ASCII.
"""

import re
import unicodedata

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from terafit.learner.data.block import Tags
from terafit.learner.data.features.hashing import murmur
from terafit.learner.data.tables import arrays
from terafit.learner.data.tables.arrays import Array
from terafit.learner.data.tables.cells import Cells
from terafit.learner.data.tables.unicode_words import normalise, segment
from terafit.learner.runtime.arrays import Bytes, Floats, Indices, Offsets
from terafit.learner.runtime.compiled import U64, kernel

_IN_WORD = np.array([byte > 0x7F or chr(byte).isalnum() or chr(byte) == "_" for byte in range(256)])
_ASCII_WORDS = re.compile(r"\w+")


def words(text: str, version: int) -> list[str]:
    """Returns the lower-cased words of one cell."""
    if text.isascii():
        return _ASCII_WORDS.findall(text.lower())
    if version == 1:
        text = unicodedata.normalize("NFKD", text)
        kept = (c.lower()[0] if c == "_" or unicodedata.category(c)[0] in "LMN" else " " for c in text)
        return "".join(kept).split()
    encoded = np.frombuffer(bytearray(normalise(text), errors="replace", encoding="utf-8"), np.uint8)
    edges = np.array([0, len(encoded)], np.uint32)
    return segment(encoded, edges[:1], edges[1:])[0].tobytes().decode().split()


def split_words(array: Array, version: int) -> Array:
    """Returns the words of all rows as one Arrow array, in the order in which `hash_words` finds them."""
    cells = _word_cells(array, version)
    text, starts = np.empty_like(cells.text), np.empty(len(cells.text) // 2 + cells.rows + 1, np.int64)
    count = _copy_words(cells.text, cells.begins[0], cells.ends[0], text, starts)
    return arrays.from_tags(Tags(text, starts[: count + 1]))


def hash_words(array: Array, seed: int, version: int) -> tuple[Indices, Floats]:
    """Returns where each row's words start, shape (rows + 1,), and the words' hashes."""
    cells = _word_cells(array, version)
    starts, hashes = np.empty(cells.rows + 1, np.int64), np.empty(len(cells.text) // 2 + cells.rows)
    _hash_words(cells.text, cells.begins[0], cells.ends[0], seed, starts, hashes)
    return starts, hashes[: starts[-1]]


def _word_cells(array: Array, version: int) -> Cells:
    """Returns the column as lower-cased text in which every run of `_IN_WORD` bytes is one word."""
    text = pa.concat_arrays([arrays.as_text(array)])  # `ascii_lower` garbles a slice that has been cast.
    cells = arrays.as_cells([pc.ascii_lower(text)])
    if cells.text.max() <= 0x7F:
        return cells
    if version == 1:
        decomposed = pc.utf8_lower(pc.utf8_normalize(text, "NFKD"))
        return arrays.as_cells([pc.replace_substring_regex(decomposed, r"[^\x00-\x7f\pL\pM\pN]", " ")])
    text.validate(full=True)  # The kernel trusts its UTF-8.
    result, edges, unsure = segment(cells.text, cells.begins[0], cells.ends[0])
    if len(rows := np.flatnonzero(unsure)):
        normal_forms = list(map(normalise, arrays.strings(text.take(arrays.from_numpy(rows)))))
        order = np.where(unsure, len(text) + unsure.cumsum() - 1, np.arange(len(text)))
        text = pa.concat_arrays([text, arrays.from_strings(normal_forms)]).take(arrays.from_numpy(order))
        cells = arrays.as_cells([text])
        result, edges, _ = segment(cells.text, cells.begins[0], cells.ends[0])
    if len(result) >= 1 << 32:
        raise pa.ArrowInvalid("one batch of rows holds 4 GiB of words or more")
    return Cells(result, edges[None, :-1].astype(np.uint32), edges[None, 1:].astype(np.uint32), cells.rows)


@kernel
def _copy_words(text: Bytes, begins: Offsets, ends: Offsets, out: Bytes, starts: Indices) -> int:
    starts[0] = count = size = 0
    for row in range(len(begins)):
        at, end = np.int64(begins[row]), np.int64(ends[row])
        while at < end:
            while at < end and _IN_WORD[text[U64(at)]]:
                out[U64(size)] = text[U64(at)]
                size += 1
                at += 1
            count += size > starts[count]
            starts[count] = size
            at += 1
    return count


@kernel
def _hash_words(
    text: Bytes, begins: Offsets, ends: Offsets, seed: int, starts: Indices, hashes: Floats
) -> None:
    starts[0] = count = 0
    for row in range(len(starts) - 1):
        at, end = np.int64(begins[row]), np.int64(ends[row])
        while at < end:
            begin = at
            while at < end and _IN_WORD[text[U64(at)]]:
                at += 1
            if at > begin:
                hashes[count] = murmur(text, begin, at, seed)  # type: ignore[arg-type]
                count += 1
            at += 1
        starts[row + 1] = count
