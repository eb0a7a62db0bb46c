"""Splitting text into words: quickly for a column, and plainly for one cell.

`version` is the layout's, since a model must split new text as it split its training text.
"""

import re
import unicodedata

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from terafit.learner.compiled import kernel
from terafit.learner.data.block import Bytes, Floats, Positions, Slots
from terafit.learner.data.hashing import murmur
from terafit.learner.data.tables import arrays
from terafit.learner.data.tables.arrays import Array
from terafit.learner.data.tables.cells import Cells
from terafit.learner.intrinsics import U64

IN_WORD = np.array([byte > 0x7F or chr(byte).isalnum() or chr(byte) == "_" for byte in range(256)])
_ASCII_WORDS = re.compile(r"\w+")


def words(text: str, version: int) -> list[str]:
    """Runs of letters, marks, digits and underscores, decomposed, each character lower-cased on its own."""
    if text.isascii():
        return _ASCII_WORDS.findall(text.lower())
    text = unicodedata.normalize("NFKD", text)
    kept = (c.lower()[0] if c == "_" or unicodedata.category(c)[0] in "LMN" else " " for c in text)
    return "".join(kept).split()


def lower_cased(array: Array, version: int) -> Cells:
    """Text as it is split into words: beyond ASCII, it holds only letters, marks and digits."""
    text = pa.concat_arrays([arrays.as_text(array)])  # `ascii_lower` garbles a slice that has been cast.
    cells = arrays.as_cells([pc.ascii_lower(text)])
    if cells.text.max() > 0x7F:
        letters = pc.replace_substring_regex(
            pc.utf8_lower(pc.utf8_normalize(text, "NFKD")), r"[^\x00-\x7f\pL\pM\pN]", " "
        )
        cells = arrays.as_cells([letters])
    return cells


def hash_words(array: Array, seed: int, version: int) -> tuple[Positions, Floats]:
    """Where each row's words start, and their hashes."""
    cells = lower_cased(array, version)
    starts, hashes = np.empty(cells.rows + 1, np.int64), np.empty(len(cells.text) // 2 + cells.rows)
    _hash_words(cells.text, cells.begins[0], cells.ends[0], seed, starts, hashes)
    return starts, hashes[: starts[-1]]


@kernel
def _hash_words(
    text: Bytes, begins: Slots, ends: Slots, seed: int, starts: Positions, hashes: Floats
) -> None:
    starts[0] = count = 0
    for row in range(len(starts) - 1):
        at, end = np.int64(begins[row]), np.int64(ends[row])
        while at < end:
            begin = at
            while at < end and IN_WORD[text[U64(at)]]:
                at += 1
            if at > begin:
                hashes[count] = murmur(text, begin, at, seed)  # type: ignore[arg-type]
                count += 1
            at += 1
        starts[row + 1] = count
