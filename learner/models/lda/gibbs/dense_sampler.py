"""A Gibbs sampler that weighs all topics, sixteen at a time with SIMD and without a branch.

For up to a few hundred topics this is faster than skipping most of them. Each draw waits for the one before it in its
document, so a thread interleaves several documents, and the processor overlaps their draws.
"""

import math
from typing import Any, NamedTuple

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from terafit.learner.models.lda.gibbs.tables import (
    DRAW_UNIT,
    LINE,
    Scratch,
    Tokens,
    TopicTables,
    leave_one_out,
    next_uniform,
    prefetch_row,
    topic_rows,
)
from terafit.learner.runtime.arrays import Float32s, Int64s, UInt64s
from terafit.learner.runtime.compiled import F32, I64, U64, inline, kernel
from terafit.learner.runtime.intrinsics import spread

_CURSORS = 8
_INT = ir.IntType(32)
_FLOATS, _INTS = ir.VectorType(ir.FloatType(), LINE), ir.VectorType(_INT, LINE)


class _Cursors(NamedTuple):
    """The state of the documents that a thread interleaves, with one row for each."""

    at: Int64s
    end: Int64s
    state: UInt64s
    sums: Float32s
    n_dk: Float32s
    weights: Float32s
    """The factor of phi in each topic's mass: n_dk + alpha_k."""


def resample(tokens: Tokens, first: int, last: int, tables: TopicTables, scratch: Scratch) -> float:
    """Draws new topics for the documents in [first, last). It has the contract of `sparse_sampler.resample`."""
    at, end, state = np.zeros((3, LINE), np.int64)
    sums, n_dk, weights = (topic_rows(rows, len(tables.alpha)) for rows in (1, _CURSORS, _CURSORS))
    cursors = _Cursors(at, end, state.view(np.uint64), sums[0], n_dk, weights)
    return _resample(tokens, first, last, tables, scratch, cursors)


@kernel
def _resample(
    tokens: Tokens, first: int, last: int, tables: TopicTables, scratch: Scratch, cursors: _Cursors
) -> float:
    alpha, drawn, logs, product = tables.alpha, tokens.drawn, 0.0, 1.0
    left = tokens.starts[last] - tokens.starts[first]
    while left:
        for c in range(_CURSORS):
            if cursors.at[c] == cursors.end[c] and first < last:
                _open_document(tokens, first, alpha, cursors, c)
                first += 1
            i = U64(cursors.at[c])
            if I64(i) < cursors.end[c]:
                word, old = tokens.words[i], tokens.topics[i]
                prefetch_row(tables.phi, tokens.words[U64(min(I64(i) + 1, len(tokens.words) - 1))])
                phi = tables.phi[word, old]
                cursors.n_dk[c, old] -= F32(1)
                discount = leave_one_out(tables, phi, old)
                cursors.weights[c, old] = (cursors.n_dk[c, old] + alpha[old]) * discount
        for c in range(_CURSORS):
            i = U64(cursors.at[c])
            if I64(i) < cursors.end[c]:
                cursors.state[c], uniform = next_uniform(cursors.state[c])
                row = tables.phi[tokens.words[i]]
                drawn[i], mass = _draw_topic(row, cursors.weights[c], cursors.sums, uniform)
                product *= mass
        for c in range(_CURSORS):
            i = U64(cursors.at[c])
            if I64(i) < cursors.end[c]:
                if drawn[i] >= len(alpha):  # Rounding can overshoot.
                    drawn[i] = tokens.topics[i]
                _move(tokens.topics[i], drawn[i], alpha, cursors.n_dk[c], cursors.weights[c], scratch)
                cursors.at[c] += 1
                left -= 1
        if not 1e-100 < product < 1e100:
            logs, product = logs + math.log(product), 1.0
    return logs + math.log(product)


@inline
def _move(old: Any, new: Any, alpha: Float32s, n_dk: Float32s, weights: Float32s, scratch: Scratch) -> None:
    """Counts a token, which has been taken out of topic `old`, in topic `new`."""
    weights[old] = n_dk[old] + alpha[old]
    scratch.prior_draws[new] += I64(F32(DRAW_UNIT) * alpha[new] / (n_dk[new] + alpha[new]))
    n_dk[new] += F32(1)
    weights[new] = n_dk[new] + alpha[new]
    scratch.size_changes[old] -= 1
    scratch.size_changes[new] += 1


@inline
def _open_document(tokens: Tokens, document: int, alpha: Float32s, cursors: _Cursors, c: int) -> None:
    """Points the cursor `c` at a document's first token, and counts the document's topics."""
    begin, end, n_dk = tokens.starts[document], tokens.starts[document + 1], cursors.n_dk[c]
    cursors.at[c], cursors.end[c], cursors.state[c] = begin, end, tokens.seeds[document]
    for k in range(len(alpha)):
        n_dk[k] = 0
    for topic in tokens.topics[begin:end]:
        n_dk[topic] += F32(1)
    for k in range(len(alpha)):
        cursors.weights[c, k] = n_dk[k] + alpha[k]


@intrinsic  # type: ignore[untyped-decorator]
def _draw_topic(_: Any, phi: Any, weights: Any, sums: Any, uniform: Any) -> Any:
    """Draws k in proportion to `phi[k] * weights[k]`, and also returns the sum of those masses.

    All three arrays are rows from `topic_rows`. Topic k lies in SIMD lane k % 16 of cache line k // 16. The draw
    finds its lane by the lanes' sums, and then its line.
    """

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        phi, weights, sums = (
            context.make_array(signature.args[i])(context, builder, arguments[i]) for i in range(3)
        )
        lines, zeros = builder.udiv(phi.nitems, phi.nitems.type(LINE)), _FLOATS([0.0] * LINE)

        def line(row: Any, index: Any) -> Any:
            return builder.gep(builder.bitcast(row.data, _FLOATS.as_pointer()), [index])

        running = cgutils.alloca_once_value(builder, zeros)
        with cgutils.for_range(builder, lines) as loop:
            masses = builder.fmul(*(builder.load(line(row, loop.index)) for row in (phi, weights)))
            builder.store(builder.fadd(builder.load(running), masses), running)
            builder.store(builder.load(running), line(sums, loop.index))
        upto = builder.load(running)
        for distance in 1, 2, 4, 8:
            upto = builder.fadd(upto, _shift(builder, upto, distance))
        total = builder.extract_element(upto, _INT(LINE - 1))
        target = spread(builder, builder.fmul(total, arguments[3]), LINE)
        rest = builder.fsub(target, _shift(builder, upto, 1))
        reached = builder.bitcast(builder.fcmp_ordered(">=", rest, zeros), ir.IntType(LINE))
        lane = builder.and_(builder.sub(builder.ctpop(builder.zext(reached, _INT)), _INT(1)), _INT(LINE - 1))
        topics = cgutils.alloca_once_value(builder, _INTS(list(range(LINE))))
        with cgutils.for_range(builder, builder.sub(lines, lines.type(1))) as loop:
            past = builder.fcmp_ordered("<=", builder.load(line(sums, loop.index)), rest)
            here = builder.load(topics)
            builder.store(builder.select(past, builder.add(here, _INTS([LINE] * LINE)), here), topics)
        topic = builder.extract_element(builder.load(topics), lane)
        return context.make_tuple(builder, signature.return_type, [topic, total])

    return types.Tuple([types.int32, types.float32])(phi, weights, sums, types.float32), emit


def _shift(builder: Any, vector: Any, distance: int) -> Any:
    """Shifts a vector towards its later lanes, filling with zeros."""
    lanes = _INTS([LINE + i - distance for i in range(LINE)])
    return builder.shuffle_vector(_FLOATS([0.0] * LINE), vector, lanes)
