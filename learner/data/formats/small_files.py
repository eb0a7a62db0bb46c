"""Joins the rows of small files into blocks, since a block has a fixed cost of about a millisecond."""

from bisect import bisect_right
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from itertools import accumulate
from typing import Generic, NamedTuple, TypeVar

from terafit.learner.data.formats.lines import BLOCK_BYTES, Lines, locate_line, read_lines
from terafit.learner.data.splits import Split
from terafit.learner.data.storage import FileInfo

Piece = TypeVar("Piece")
Kind = TypeVar("Kind")
Locate = Callable[[int], str]


def gather(
    pieces: Iterable[Piece], fill: Callable[[Piece], float], kind: Callable[[Piece], object]
) -> Iterator[list[Piece]]:
    """Yields runs of pieces of one `kind` that fit in a block together. `fill` is the share that a piece takes."""
    run: list[Piece] = []
    filled = 0.0
    for piece in pieces:
        if run and (filled + fill(piece) > 1 or kind(piece) != kind(run[0])):
            yield run
            run, filled = [], 0.0
        run.append(piece)
        filled += fill(piece)
        if filled > 0.5:  # A full piece is not held back, so that threads need not wait for the next.
            yield run
            run, filled = [], 0.0
    if run:
        yield run


def joined_locate(starts: Sequence[int], firsts: Sequence[int], locates: Sequence[Locate]) -> Locate:
    """Returns a function that describes a position in the joined pieces by its place in the original file.

    Piece i begins at `starts[i]` among the joined pieces, and at `firsts[i]` in its own file.
    """

    def locate(position: int) -> str:
        index = bisect_right(starts, position) - 1
        return locates[index](position - starts[index] + firsts[index])

    return locate


class TextPiece(NamedTuple, Generic[Kind]):
    """Whole lines of one file, or of several that `joined_text` has joined."""

    file: FileInfo
    """The file, or the first of them."""
    lines: Lines
    kind: Kind
    """What pieces must share to be joined, such as a header."""
    locate: Locate

    @staticmethod
    def of(file: FileInfo, lines: Lines, kind: Kind, encoding: str) -> "TextPiece[Kind]":
        if lines.size < len(lines.text) // 4:  # Thousands are held at once, each with its buffer.
            lines = replace(lines, text=Lines.of(lines.tobytes()).text)
        return TextPiece(file, lines, kind, partial(locate_line, file, encoding=encoding))


def text_pieces(parts: Iterable[Split], encoding: str) -> Iterator[TextPiece[None]]:
    for part in parts:
        for lines in read_lines(part, encoding=encoding):
            yield TextPiece.of(part.file, lines, None, encoding)


def joined_text(pieces: Iterable[TextPiece[Kind]]) -> Iterator[TextPiece[Kind]]:
    """Joins the pieces of small files, and passes on the others as they are."""
    for run in gather(pieces, _text_fill, lambda piece: piece.kind):
        if not run[1:]:
            yield run[0]
            continue
        parts = [piece.lines for piece in run]
        text = Lines.of(b"".join(lines.text.data[: lines.size] for lines in parts))
        starts = list(accumulate((lines.size for lines in parts[:-1]), initial=0))
        locate = joined_locate(starts, [lines.position for lines in parts], [piece.locate for piece in run])
        yield run[0]._replace(
            lines=replace(text, input_bytes=sum(p.input_bytes for p in parts)), locate=locate
        )


def _text_fill(piece: TextPiece[Kind]) -> float:
    return 1.0 if piece.file.content is None else piece.lines.size / BLOCK_BYTES
