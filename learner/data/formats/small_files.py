"""Joins the rows of small files into blocks, since a block has a fixed cost of about a millisecond."""

from bisect import bisect_right
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import TypeVar

Piece = TypeVar("Piece")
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
    """Describes a position among joined pieces. Piece i begins at `starts[i]`, and at `firsts[i]` in its own file."""

    def locate(position: int) -> str:
        index = bisect_right(starts, position) - 1
        return locates[index](position - starts[index] + firsts[index])

    return locate
