"""The kernels that decode Avro's binary encoding. They check every length, so damage cannot lead them out of bounds.

A *level* is the rows, or the items of one array or map. Every value has a cell in a column as long as its level.
Cells start out null, so a null needs no write, even where it stands for a whole record.
"""

from typing import NamedTuple

import numpy as np

from terafit.learner.runtime.arrays import Bytes, Indices, Int32s, Int64s, Mask
from terafit.learner.runtime.compiled import I64, U64, inline, kernel

PADDING = 32
"""The bytes that must follow the data. An instruction reads fewer than this before its position is checked."""
MAX_DEPTH = 1 << 12
LENGTH_BITS = 32
"""The cell of a string holds its offset in the data, and in these low bits its length."""

# The fields of an instruction. If `NULL_BRANCH` is not -1, the value is in a union with null, which skips to `TARGET`.
OPERATION, ARGUMENT, NULL_BRANCH, TARGET, COLUMN = range(5)
# The operations. Those up to `OPEN_LIST` fill a cell, and the others only choose the next instruction.
LONG, BYTES, DOUBLE, FLOAT, BOOLEAN, ENUM, FIXED, RECORD, OPEN_LIST, NEXT_ITEM, UNION, JUMP, CALL, RETURN = (
    range(14)
)

_DONE, _PAST_END, _BAD_VALUE, _LEFT_OVER, _TOO_DEEP = range(5)
FAULTS = {
    _PAST_END: "a value runs past the end of its block",
    _BAD_VALUE: "a value does not fit the schema",
    _LEFT_OVER: "a block holds more than its rows",
    _TOO_DEEP: f"values are nested deeper than the limit of {MAX_DEPTH // 2:,}",
}
_FREE_ITEMS = 1 << 20
"""How many more items than bytes the data may hold. Only an item of an empty type, such as null, takes no byte."""


class Columns(NamedTuple):
    """The cells of all columns, end to end."""

    values: Int64s
    valid: Mask
    starts: Indices
    """The first cell of each instruction's column, or -1 if its value is not kept."""
    capacities: Indices
    """The cells in each level's columns. Each has one more, which takes all the items that do not fit."""
    counts: Indices
    """The items found in each level, which may exceed its capacity."""


@inline
def _long(data: Bytes, at: int) -> tuple[int, int]:
    """Returns a zigzag integer and the position after it."""
    byte = data[U64(at)]
    bits, shift, at = U64(byte & 0x7F), 7, at + 1
    while byte >= 0x80 and shift < 70:
        byte = data[U64(at)]
        bits, shift, at = bits | U64(byte & 0x7F) << U64(shift), shift + 7, at + 1
    return I64(bits >> U64(1)) ^ -I64(bits & U64(1)), at


@inline
def _little_endian(data: Bytes, at: int, size: int) -> int:
    value = 0
    for byte in range(size):
        value |= I64(data[U64(at + byte)]) << 8 * byte
    return value


@kernel
def decode_rows(
    data: Bytes, ends: Indices, rows: Indices, program: Int64s, out: Columns, stack: Indices
) -> tuple[int, int]:
    """Decodes blocks that end at `ends` and hold `rows` rows each. Returns a key of `FAULTS` or 0, and the last row."""
    values, valid, starts, capacities, counts = out
    at = row = 0
    allowed = len(data) + _FREE_ITEMS
    for block in range(len(ends)):
        end = ends[block]
        for _ in range(rows[block]):
            cell, step, depth, items_left = row, U64(0), 0, 0
            while True:
                if at > end:
                    return _PAST_END, row
                operation, argument = program[step, OPERATION], program[step, ARGUMENT]
                if program[step, NULL_BRANCH] >= 0:
                    byte, at = data[U64(at)], at + 1
                    if byte & 0xFD:
                        return _BAD_VALUE, row
                    if byte >> 1 == program[step, NULL_BRANCH]:
                        step = U64(program[step, TARGET])
                        continue
                start, following, value = starts[step], I64(step) + 1, 0
                if operation == LONG:
                    value, at = _long(data, at)
                elif operation in (BYTES, FIXED):
                    size, at = _long(data, at) if operation == BYTES else (argument, at)
                    if not 0 <= size <= end - at:
                        return _PAST_END, row
                    value, at = at << LENGTH_BITS | size, at + size
                elif operation == DOUBLE:
                    value, at = _little_endian(data, at, 8), at + 8
                elif operation == FLOAT:
                    value, at = _little_endian(data, at, 4), at + 4
                elif operation == BOOLEAN:
                    value, at = I64(data[U64(at)]), at + 1
                    if value > 1:
                        return _BAD_VALUE, row
                elif operation in (ENUM, UNION):
                    value, at = _long(data, at)
                    if not 0 <= value < argument:
                        return _BAD_VALUE, row
                    if operation == UNION:  # A jump to each branch follows.
                        following += value
                elif operation in (OPEN_LIST, CALL):
                    if depth + 2 > len(stack):
                        return _TOO_DEEP, row
                    stack[depth], stack[depth + 1] = cell if operation == OPEN_LIST else following, items_left
                    depth, items_left = depth + 2, 0
                    if operation == CALL:
                        following = argument
                elif operation == NEXT_ITEM:
                    if not items_left:
                        items_left, at = _long(data, at)
                        if items_left < 0:  # The size in bytes follows, for readers that skip.
                            items_left, at = -items_left, _long(data, at)[1]
                        if not 0 <= items_left <= allowed:
                            return _BAD_VALUE, row
                        allowed -= items_left
                        if start >= 0:
                            values[start + stack[depth - 2]] += items_left
                    if items_left:
                        items_left, cell = items_left - 1, min(counts[argument], capacities[argument])
                        counts[argument] += 1
                    else:
                        depth, following = depth - 2, program[step, TARGET]
                        cell, items_left = stack[depth], stack[depth + 1]
                elif operation == JUMP:
                    following = program[step, TARGET]
                elif operation == RETURN:
                    if not depth:
                        break
                    depth -= 2
                    following, items_left = stack[depth], stack[depth + 1]
                if start >= 0 and operation <= OPEN_LIST:
                    values[U64(start + cell)], valid[U64(start + cell)] = value, True
                step = U64(following)
            row += 1
        if at != end:
            return _LEFT_OVER, max(row - 1, 0)
    return _DONE, row


@kernel
def gather_bytes(data: Bytes, cells: Int64s, offsets: Int32s, out: Bytes) -> bool:
    """Copies the strings of these cells to Arrow's layout, and returns whether all are ASCII. `out` is padded."""
    used = high_bits = offsets[0] = 0
    for index, cell in enumerate(cells):
        begin, size = cell >> LENGTH_BITS, cell & ((1 << LENGTH_BITS) - 1)
        copied = 0
        while copied < size:  # These loops compile to one load and one store.
            word = _little_endian(data, begin + copied, 8)
            for byte in range(8):
                out[U64(used + copied + byte)] = word >> 8 * byte
            copied += 8
        used += size
        offsets[index + 1] = used
    for index in range(used):
        high_bits |= out[U64(index)]
    return high_bits < 0x80


@kernel
def gather_decimals(data: Bytes, cells: Int64s, out: Bytes) -> bool:
    """Turns big-endian integers into the little-endian rows of `out`, and returns whether all fit."""
    fit = True
    for index, cell in enumerate(cells):
        begin, size = cell >> LENGTH_BITS, cell & ((1 << LENGTH_BITS) - 1)
        sign = np.uint8(0xFF if size and data[begin] >= 0x80 else 0)
        for byte in range(out.shape[1]):
            out[index, byte] = data[begin + size - 1 - byte] if byte < size else sign
        for byte in range(size - out.shape[1]):
            fit &= data[begin + byte] == sign
    return fit
