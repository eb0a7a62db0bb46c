"""Gibbs sampling that visits only the topics that a document has.

As in SparseLDA (Yao, Mimno and McCallum 2009), the chances (n_dk + alpha_k) phi_wk are split in two. The part with
n_dk has few terms. The part with alpha_k is summed beforehand, and is searched only when a draw falls into it.
"""

import math
from typing import Any

import numpy as np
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
    next_draw,
    prefetch_row,
)
from terafit.learner.runtime.arrays import Float32s
from terafit.learner.runtime.compiled import inline, kernel, vectorised
from terafit.learner.runtime.intrinsics import I64, U64

_AHEAD = 3


@kernel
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
    """Draws new topics for these documents. `counted` is 1 if phi includes their words, and otherwise 0.

    Returns the sum of the logarithms of each draw's total mass.
    """
    present, held, place = scratch.present, scratch.held, scratch.place
    logs, product = 0.0, 1.0
    for document in range(first, last):
        begin, end = U64(tokens.starts[document]), U64(tokens.starts[document + 1])
        size, state = 0, seeds[document]
        for i in range(begin, end):
            size = _admit(scratch, tokens.topics[i], size)
            held[U64(place[tokens.topics[i]])] += F32(1)
        for i in range(begin, end):
            prefetch_row(chances.phi, tokens.words[U64(min(I64(i) + _AHEAD, len(tokens.words) - 1))])
            word, old = tokens.words[i], tokens.topics[i]
            phi, at = chances.phi[word], U64(place[old])
            discount = less_own(chances, phi[old], old, counted)
            excess, left = chances.alpha[old] * phi[old] * (F32(1) - discount), held[at] - F32(1)
            held[at] = left * discount
            own = _accumulate(scratch, phi, size)
            mass = own + max(chances.prior[word] - excess, chances.prior[word] * F32(1e-7))
            state, uniform = next_draw(state)
            target = uniform * mass
            if target < own:
                chosen = _among_present(scratch, phi, size, target)
                new = I64(present[chosen])
            else:
                new = _among_all(chances.alpha, phi, target - own, I64(old), excess)
                scratch.from_prior[U64(new)] += ONE_DRAW
                size = _admit(scratch, new, size)
                chosen = U64(place[U64(new)])
            held[at] = left
            held[chosen] += F32(1)
            if held[at] == 0:
                size -= 1
                present[at], held[at] = present[U64(size)], held[U64(size)]
                place[present[at]], place[old], held[U64(size)] = at, -1, 0
            drawn[i] = new
            scratch.gained[old] -= 1
            scratch.gained[U64(new)] += 1
            product *= mass
            if not 1e-250 < product < 1e250:
                logs, product = logs + math.log(product), 1.0
        for j in range(size):
            place[present[j]], held[j] = -1, 0
    return logs + math.log(product)


@inline
def _admit(scratch: Scratch, topic: Any, size: int) -> int:
    if scratch.place[U64(topic)] < 0:
        scratch.place[U64(topic)], scratch.present[U64(size)] = size, topic
        size += 1
    return size


@inline
def _mass(scratch: Scratch, phi: Float32s, at: int) -> Any:
    return scratch.held[U64(at)] * phi[scratch.present[U64(at)]]


@inline
def _accumulate(scratch: Scratch, phi: Float32s, size: int) -> Any:
    """Keeps the running sum before each four topics: fewer additions then wait for one another."""
    total = F32(0)
    for group in range((size + 3) >> 2):
        scratch.sums[group], at = total, 4 * group
        front = _mass(scratch, phi, at) + _mass(scratch, phi, at + 1)
        total += front + (_mass(scratch, phi, at + 2) + _mass(scratch, phi, at + 3))
    return total


@inline
def _among_present(scratch: Scratch, phi: Float32s, size: int, target: Any) -> Any:
    """It counts where it could stop early, since a random stop would be mispredicted."""
    group = 0
    for later in range(1, (size + 3) >> 2):
        group = later if scratch.sums[later] <= target else group
    at, rest = 4 * group, target - scratch.sums[U64(group)]
    one = _mass(scratch, phi, at)
    two = one + _mass(scratch, phi, at + 1)
    three = two + _mass(scratch, phi, at + 2)
    return U64(min(at + I64(one <= rest) + I64(two <= rest) + I64(three <= rest), size - 1))


@vectorised
def _line_of(alpha: Float32s, phi: Float32s, first: int) -> Any:
    total = F32(0)
    for k in range(LINE):
        total += alpha[U64(first + k)] * phi[U64(first + k)]
    return total


@inline
def _among_all(alpha: Float32s, phi: Float32s, target: Any, old: int, excess: Any) -> int:
    first = 0
    while first + LINE < len(alpha):
        mass = _line_of(alpha, phi, first) - (excess if first <= old < first + LINE else F32(0))
        if target < mass:
            break
        target -= mass
        first += LINE
    found = first
    for k in range(first, min(first + LINE, len(alpha)) - 1):
        target -= alpha[U64(k)] * phi[U64(k)] - (excess if k == old else F32(0))
        found += target >= 0
    return found
