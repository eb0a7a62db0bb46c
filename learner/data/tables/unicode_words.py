"""The tokeniser for text beyond ASCII: case, normalisation, and bigrams for scripts written without spaces.

Columns and single cells use the same kernel and Python's own Unicode tables, so they cannot disagree.
"""

import re
import unicodedata
from functools import cache
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from terafit.learner.data.features.hashing import PADDING
from terafit.learner.runtime.arrays import Bytes, Indices, Mask, Offsets
from terafit.learner.runtime.compiled import U64, inline, kernel, subroutine

_SEPARATOR, _INVISIBLE, _JOINER, _MARK, _LETTER, _HAN, _HIRAGANA, _KATAKANA, _SOUTHEAST_ASIAN = range(9)
_KIND, _JOINS_NEXT, _NEEDS_NORMALISING = 15, 16, 32
"""The bit fields of a character's entry: one of the kinds above, and two flags."""

_UNSPACED = {
    _HAN: "[\u3005-\u3007\u3400-\u9fff\ua000-\ua48f\uf900-\ufaff]+",  # Yi is syllabic too.
    _HIRAGANA: "[\u3040-\u309f]+",
    _KATAKANA: "[\u30a0-\u30ff\u31f0-\u31ff]+",
    # Thai, Lao, Myanmar, Khmer, the Tai scripts, Balinese and Javanese.
    _SOUTHEAST_ASIAN: "[\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff\u1950-\u19df\u1a20-\u1aaf\u1b00-\u1b7f\ua980-\ua9ff"
    "\uaa60-\uaadf]+",
}
_TRAILING_VOWELS = "[\u0e30\u0e32\u0e33\u0e45\u0eb0\u0eb2\u0eb3\u30fc]"
"""Letters that, like combining marks, attach to the letter before them."""
_LEADING = "[\u0e40-\u0e44\u0ec0-\u0ec4\u1039\u17d2]"
"""Vowels that are written before their consonant, and signs that stack the next consonant."""
_VARIATION_SELECTORS = "[\u180b-\u180f\ufe00-\ufe0f]"
_PRESENTATION_FORMS = re.compile(
    "[\u2f00-\u2fdf\ufb00-\ufdff\ufe70-\ufefc\uff00-\uffef\U0001d400-\U0001d7ff]+"
)
"""Ligatures, widths and fonts. NFKC of all text would also change Thai vowels, Hangul letters and ordinals."""
_WIDE_PUNCTUATION = "[\uff01\uff08\uff09\uff0c\uff1a\uff1b\uff1f]"
"""Full-width punctuation, which nearly all Chinese text has. It ends a word as it is, so it needs no NFKC."""
_IRREGULAR_CAPITALS = "[\u0130\u03a3]"
_MAX_WORD_LETTERS = 8
"""The longest run of letters that may be one word in a script without spaces. A Han character counts as two."""
_SPACE, _UNDERSCORE = b" _"
_OTHER_SPACES = 0xA0, 0x200B, 0x3000


class _Characters(NamedTuple):
    """Unicode properties, in arrays that are indexed by code point."""

    entries: Bytes
    to_lower: NDArray[np.int32]
    """The offset from each code point to its lower case."""
    combining_classes: Bytes


def normalise(text: str) -> str:
    """Returns the text in NFC and lower case, with presentation forms replaced by plain letters."""
    text = _PRESENTATION_FORMS.sub(lambda forms: unicodedata.normalize("NFKC", forms[0]), text)
    return _lower(unicodedata.normalize("NFC", text))


def segment(text: Bytes, begins: Offsets, ends: Offsets) -> tuple[Bytes, Indices, Mask]:
    """Rewrites cells of valid UTF-8 as lower-cased words, each followed by a space.

    Returns the new text, which ends in `PADDING` spaces; the cells' boundaries in it; and a mask of the cells whose
    result is right only if `normalise` was applied first.
    """
    out = np.empty(5 * len(text) + PADDING, np.uint8)  # Only the pages that are needed are touched.
    edges, unsure = np.empty(len(begins) + 1, np.int64), np.empty(len(begins), bool)
    _segment(text, begins, ends, _characters(), out, edges, unsure)
    out[edges[-1] : edges[-1] + PADDING] = _SPACE
    return out[: edges[-1] + PADDING], edges, unsure


def _lower(text: str) -> str:
    return text.replace("\u0130", "i").lower()  # Turkish dotted I would otherwise gain a combining dot.


@cache
def _characters() -> _Characters:
    """Builds the table of character properties from `unicodedata`, on first use."""
    codes = np.arange(0x20000, dtype="<u4")
    codes[0xD800:0xE000] = 0
    every = codes.tobytes().decode("utf-32-le")

    def among(pattern: str) -> Mask:
        found = np.zeros(len(codes), bool)
        for match in re.finditer(pattern, every):
            found[match.start() : match.end()] = True
        return found

    categories = np.frombuffer("".join(map(unicodedata.category, every)).encode(), "S2")
    major = categories.astype("S1")
    table = _Characters._make(np.zeros(0x110000, dtype) for dtype in (np.uint8, np.int32, np.uint8))
    entries = table.entries[: len(codes)]
    entries[(major == b"L") | (major == b"N") | (codes == _UNDERSCORE)] = _LETTER
    for script, pattern in _UNSPACED.items():
        entries[among(pattern) & (entries == _LETTER) & (categories != b"Nd")] = script
    entries[(major == b"M") | among(_TRAILING_VOWELS)] = _MARK
    entries[(categories == b"Cf") | among(_VARIATION_SELECTORS)] = _INVISIBLE
    entries[0x200B:0x200E] = _SEPARATOR, _JOINER, _JOINER
    entries[among(_LEADING)] |= _JOINS_NEXT
    changed = np.array([not unicodedata.is_normalized("NFC", character) for character in every])
    changed |= among(_PRESENTATION_FORMS.pattern) & ~among(_WIDE_PUNCTUATION)
    entries[changed | among(_IRREGULAR_CAPITALS)] |= _NEEDS_NORMALISING
    parts = np.frombuffer(unicodedata.normalize("NFD", "\0".join(every)).encode("utf-32-le"), "<u4")
    entries[parts[1:][(parts[1:] > 0) & (parts[:-1] > 0)]] |= _NEEDS_NORMALISING  # They may compose.
    marks = np.flatnonzero(major == b"M").tolist()
    table.combining_classes[marks] = [unicodedata.combining(every[mark]) for mark in marks]
    table.entries[0x20000:0x40000] = _HAN | _NEEDS_NORMALISING
    table.entries[0xE0000:0xE01F0] = _INVISIBLE
    table.to_lower[: len(codes)] = np.frombuffer(_lower(every).encode("utf-32-le"), "<i4") - codes
    return table


@kernel
def _segment(
    text: Bytes, begins: Offsets, ends: Offsets, table: _Characters, out: Bytes, edges: Indices, unsure: Mask
) -> None:
    """Writes each cell's words. A script without spaces gives bigrams, unless the cell is already segmented."""
    edges[0] = 0
    for row in range(len(begins)):
        begin, end, first = np.int64(begins[row]), np.int64(ends[row]), edges[row]
        size, length, segments, count, unsure[row] = _write(text, begin, end, table, 1 << 62, out, first)
        short = length <= _MAX_WORD_LETTERS * segments
        if length > 2 and (segments == 1 or not short):
            # A short cell may be one word or two, so it gives both.
            at = size if short and count == 1 else first
            after, _, _, bigrams, _ = _write(text, begin, end, table, 2, out, at)
            size = after if at == first or bigrams > 1 else size
        edges[row + 1] = size


@subroutine
def _write(
    text: Bytes, at: Any, end: Any, table: _Characters, longest: int, out: Bytes, size: Any
) -> tuple[Any, int, int, int, bool]:
    """Writes one cell's words at `size`. Scripts without spaces become overlapping runs of `longest` letters.

    Returns the new size; the length of the text in those scripts, and its count of space-separated segments; the
    count of words; and whether the cell needs normalising.
    """
    letter_start: Any = 0
    script = joiner = previous = last_entry = seen = letters = max_letters = length = segments = count = 0
    while at < end:
        code, at = _decode(text, at)
        entry: Any = np.int64(table.entries[U64(code)])
        kind = entry & _KIND
        seen |= entry
        if kind == _MARK and 0 < table.combining_classes[code] < table.combining_classes[previous]:
            seen |= _NEEDS_NORMALISING
        if kind == _INVISIBLE or (kind == _JOINER and script != _LETTER):
            continue
        if kind == _JOINER:  # It counts only within a word, as in Persian.
            joiner = code
            continue
        if kind != _MARK and kind != script:
            if script and (kind <= _LETTER or script == _LETTER or longest == 2):
                out[U64(size)] = _SPACE
                size += 1
                count += 1
            segments += kind > _LETTER and (previous <= _SPACE or previous in _OTHER_SPACES or not segments)
            script, joiner, letters, last_entry = kind, 0, 0, 0
            # A run of katakana is usually one loanword.
            max_letters = max(longest, _MAX_WORD_LETTERS) if kind == _KATAKANA else longest
        if kind > _LETTER and not last_entry & _JOINS_NEXT:
            if letters == max_letters:
                out[U64(size)] = _SPACE
                for i in range(size - letter_start):
                    out[U64(size + 1 + i)] = out[U64(letter_start + i)]
                size, letters, max_letters = 2 * size + 1 - letter_start, 1, longest
                count += 1
            letter_start = size
            letters += 1
            length += 2 if kind == _HAN else 1
        if script:
            if joiner:
                size, joiner = _encode(joiner, out, size), 0
            size = _encode(code + table.to_lower[U64(code)], out, size)
        previous, last_entry = code, entry
    if script:
        out[U64(size)] = _SPACE
    return size + (script > 0), length, segments, count + (script > 0), seen & _NEEDS_NORMALISING != 0


@inline
def _decode(text: Bytes, at: Any) -> tuple[Any, Any]:
    code: Any = np.int64(text[U64(at)])
    if code < 0x80:
        return code, at + 1
    more = 1 + (code >= 0xE0) + (code >= 0xF0)
    code &= 0x3F >> more
    for i in range(more):
        code = code << 6 | text[U64(at + 1 + i)] & 0x3F
    return code, at + 1 + more


@inline
def _encode(code: Any, out: Bytes, size: Any) -> Any:
    if code < 0x80:
        out[U64(size)] = code
        return size + 1
    more = 1 + (code >= 0x800) + (code >= 0x10000)
    out[U64(size)] = (0xFF80 >> more) & 0xFF | code >> 6 * more
    for i in range(more):
        out[U64(size + 1 + i)] = 0x80 | code >> 6 * (more - 1 - i) & 0x3F
    return size + 1 + more
