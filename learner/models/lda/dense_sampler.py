"""Gibbs sampling that weighs all topics, sixteen at a time and without a branch.

For up to a few hundred topics this is faster than skipping most of them. Each draw waits for the one before it in its
document, so a thread takes turns among several documents, and the processor overlaps their draws.
"""

import math
from typing import Any, NamedTuple

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic
from numpy.typing import NDArray

from terafit.learner.models.lda.counts import (
    F32,
    LINE,
    ONE_DRAW,
    Chances,
    Scratch,
    Tokens,
    Topics,
    less_own,
    lined,
    next_draw,
    prefetch_row,
)
from terafit.learner.runtime.arrays import Float32s
from terafit.learner.runtime.compiled import inline, kernel
from terafit.learner.runtime.intrinsics import I64, U64, spread

_SEATS = 8
_INT = ir.IntType(32)
_FLOATS, _INTS = ir.VectorType(ir.FloatType(), LINE), ir.VectorType(_INT, LINE)


class _Seats(NamedTuple):
    """A row for each document under way."""

    at: NDArray[np.int64]
    end: NDArray[np.int64]
    state: NDArray[np.uint64]
    sums: Float32s
    held: Float32s
    """n_dk."""
    weights: Float32s
    """n_dk + alpha_k."""


def resample(
    tokens: Tokens,
    first: int,
    last: int,
    seeds: NDArray[np.uint64],
    chances: Chances,
    counted: float,
    scratch: Scratch,
    drawn: Topics,
) -> float:
    """As in `sparse_sampler`."""
    at, end, state = np.zeros((3, LINE), np.int64)
    seats = _Seats(
        at,
        end,
        state.view(np.uint64),
        lined(1, len(chances.alpha))[0],
        *(lined(_SEATS, len(chances.alpha)) for _ in range(2)),
    )
    return _resample(tokens, first, last, seeds, chances, counted, scratch, drawn, seats)


@kernel
def _resample(
    tokens: Tokens,
    first: int,
    last: int,
    seeds: NDArray[np.uint64],
    chances: Chances,
    counted: float,
    scratch: Scratch,
    drawn: Topics,
    seats: _Seats,
) -> float:
    alpha, logs, product = chances.alpha, 0.0, 1.0
    left = tokens.starts[last] - tokens.starts[first]
    while left:
        for seat in range(_SEATS):
            if seats.at[seat] == seats.end[seat] and first < last:
                _seat(tokens, first, seeds[first], alpha, seats, seat)
                first += 1
            i = U64(seats.at[seat])
            if I64(i) < seats.end[seat]:
                word, old = tokens.words[i], tokens.topics[i]
                prefetch_row(chances.phi, tokens.words[U64(min(I64(i) + 1, len(tokens.words) - 1))])
                phi = chances.phi[word, old]
                seats.held[seat, old] -= F32(1)
                discount = less_own(chances, phi, old, counted)
                seats.weights[seat, old] = (seats.held[seat, old] + alpha[old]) * discount
        for seat in range(_SEATS):
            i = U64(seats.at[seat])
            if I64(i) < seats.end[seat]:
                seats.state[seat], uniform = next_draw(seats.state[seat])
                drawn[i], mass = _pick(chances.phi[tokens.words[i]], seats.weights[seat], seats.sums, uniform)
                product *= mass
        for seat in range(_SEATS):
            i = U64(seats.at[seat])
            if I64(i) < seats.end[seat]:
                if drawn[i] >= len(alpha):  # Rounding can overshoot.
                    drawn[i] = tokens.topics[i]
                _move(tokens.topics[i], drawn[i], alpha, seats.held[seat], seats.weights[seat], scratch)
                seats.at[seat] += 1
                left -= 1
        if not 1e-100 < product < 1e100:
            logs, product = logs + math.log(product), 1.0
    return logs + math.log(product)


@inline
def _move(old: Any, new: Any, alpha: Float32s, held: Float32s, weights: Float32s, scratch: Scratch) -> None:
    weights[old] = held[old] + alpha[old]
    scratch.from_prior[new] += I64(F32(ONE_DRAW) * alpha[new] / (held[new] + alpha[new]))
    held[new] += F32(1)
    weights[new] = held[new] + alpha[new]
    scratch.gained[old] -= 1
    scratch.gained[new] += 1


@inline
def _seat(tokens: Tokens, document: int, seed: Any, alpha: Float32s, seats: _Seats, seat: int) -> None:
    begin, end, held = tokens.starts[document], tokens.starts[document + 1], seats.held[seat]
    seats.at[seat], seats.end[seat], seats.state[seat] = begin, end, seed
    for k in range(len(alpha)):
        held[k] = 0
    for topic in tokens.topics[begin:end]:
        held[topic] += F32(1)
    for k in range(len(alpha)):
        seats.weights[seat, k] = held[k] + alpha[k]


@intrinsic  # type: ignore[untyped-decorator]
def _pick(_: Any, phi: Any, weights: Any, sums: Any, uniform: Any) -> Any:
    """Draws k by the masses `phi[k] * weights[k]`, and also returns their sum. All three arrays are `lined` rows.

    Topic k lies in lane k % 16 of line k // 16. The draw finds its lane by the lanes' sums, and then its line.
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
            masses = builder.fmul(
                builder.load(line(phi, loop.index)), builder.load(line(weights, loop.index))
            )
            builder.store(builder.fadd(builder.load(running), masses), running)
            builder.store(builder.load(running), line(sums, loop.index))
        upto = builder.load(running)
        for distance in 1, 2, 4, 8:
            upto = builder.fadd(upto, _shifted(builder, upto, distance))
        total = builder.extract_element(upto, _INT(LINE - 1))
        rest = builder.fsub(
            spread(builder, builder.fmul(total, arguments[3]), LINE), _shifted(builder, upto, 1)
        )
        reached = builder.bitcast(builder.fcmp_ordered(">=", rest, zeros), ir.IntType(LINE))
        lane = builder.and_(builder.sub(builder.ctpop(builder.zext(reached, _INT)), _INT(1)), _INT(LINE - 1))
        topics = cgutils.alloca_once_value(builder, _INTS(list(range(LINE))))
        with cgutils.for_range(builder, builder.sub(lines, lines.type(1))) as loop:
            past, here = (
                builder.fcmp_ordered("<=", builder.load(line(sums, loop.index)), rest),
                builder.load(topics),
            )
            builder.store(builder.select(past, builder.add(here, _INTS([LINE] * LINE)), here), topics)
        topic = builder.extract_element(builder.load(topics), lane)
        return context.make_tuple(builder, signature.return_type, [topic, total])

    return types.Tuple([types.int32, types.float32])(phi, weights, sums, types.float32), emit


def _shifted(builder: Any, vector: Any, distance: int) -> Any:
    """Towards the later lanes, with zeros coming in."""
    return builder.shuffle_vector(
        _FLOATS([0.0] * LINE), vector, _INTS([LINE + i - distance for i in range(LINE)])
    )
