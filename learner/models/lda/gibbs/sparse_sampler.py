"""A Gibbs sampler that visits only the topics that occur in a document.

As in SparseLDA (Yao, Mimno and McCallum 2009), the masses (n_dk + alpha_k) phi_wk are split in two. The part with
n_dk has few terms. The part with alpha_k is summed beforehand, and is searched only when a draw falls into it.
"""

import math
from typing import Any

from terafit.learner.models.lda.gibbs.tables import (
    DRAW_UNIT,
    LINE,
    Scratch,
    Tokens,
    TopicTables,
    leave_one_out,
    next_uniform,
    prefetch_row,
)
from terafit.learner.runtime.arrays import Float32s
from terafit.learner.runtime.compiled import F32, I64, U64, inline, kernel, vectorised

_AHEAD = 3
"""The row of phi is prefetched this many tokens ahead."""


@kernel
def resample(tokens: Tokens, first: int, last: int, tables: TopicTables, scratch: Scratch) -> float:
    """Draws new topics for the documents in [first, last), and returns the sum of the log of each draw's mass."""
    present, n_dk, position = scratch.present, scratch.n_dk, scratch.position
    logs, product = 0.0, 1.0
    for document in range(first, last):
        begin, end = U64(tokens.starts[document]), U64(tokens.starts[document + 1])
        size, state = 0, tokens.seeds[document]
        for i in range(begin, end):
            size = _add_topic(scratch, tokens.topics[i], size)
            n_dk[U64(position[tokens.topics[i]])] += F32(1)
        for i in range(begin, end):
            prefetch_row(tables.phi, tokens.words[U64(min(I64(i) + _AHEAD, len(tokens.words) - 1))])
            word, old = tokens.words[i], tokens.topics[i]
            phi, at = tables.phi[word], U64(position[old])
            discount = leave_one_out(tables, phi[old], old)
            excess, left = tables.alpha[old] * phi[old] * (F32(1) - discount), n_dk[at] - F32(1)
            n_dk[at] = left * discount
            sparse_mass = _accumulate(scratch, phi, size)
            mass = sparse_mass + max(tables.prior_mass[word] - excess, tables.prior_mass[word] * F32(1e-7))
            state, uniform = next_uniform(state)
            target = uniform * mass
            if target < sparse_mass:
                chosen = _draw_present(scratch, phi, size, target)
                new = I64(present[chosen])
            else:
                new = _draw_from_prior(tables.alpha, phi, target - sparse_mass, I64(old), excess)
                scratch.prior_draws[U64(new)] += DRAW_UNIT
                size = _add_topic(scratch, new, size)
                chosen = U64(position[U64(new)])
            n_dk[at] = left
            n_dk[chosen] += F32(1)
            if n_dk[at] == 0:
                size -= 1
                present[at], n_dk[at] = present[U64(size)], n_dk[U64(size)]
                position[present[at]], position[old], n_dk[U64(size)] = at, -1, 0
            tokens.drawn[i] = new
            scratch.size_changes[old] -= 1
            scratch.size_changes[U64(new)] += 1
            product *= mass
            if not 1e-250 < product < 1e250:
                logs, product = logs + math.log(product), 1.0
        for j in range(size):
            position[present[j]], n_dk[j] = -1, 0
    return logs + math.log(product)


@inline
def _add_topic(scratch: Scratch, topic: Any, size: int) -> int:
    """Adds a topic to the document's `size` present ones unless it is among them, and returns their new number."""
    if scratch.position[U64(topic)] < 0:
        scratch.position[U64(topic)], scratch.present[U64(size)] = size, topic
        size += 1
    return size


@inline
def _mass(scratch: Scratch, phi: Float32s, at: int) -> Any:
    return scratch.n_dk[U64(at)] * phi[scratch.present[U64(at)]]


@inline
def _accumulate(scratch: Scratch, phi: Float32s, size: int) -> Any:
    """Returns the mass of the present topics. Running sums are kept for groups of four, so fewer additions wait."""
    total = F32(0)
    for group in range((size + 3) >> 2):
        scratch.sums[group], at = total, 4 * group
        front = _mass(scratch, phi, at) + _mass(scratch, phi, at + 1)
        total += front + (_mass(scratch, phi, at + 2) + _mass(scratch, phi, at + 3))
    return total


@inline
def _draw_present(scratch: Scratch, phi: Float32s, size: int, target: Any) -> Any:
    """Returns the index in `present` where the running mass passes `target`. It avoids hard-to-predict branches."""
    group = 0
    for later in range(1, (size + 3) >> 2):
        group = later if scratch.sums[later] <= target else group
    at, rest = 4 * group, target - scratch.sums[U64(group)]
    one = _mass(scratch, phi, at)
    two = one + _mass(scratch, phi, at + 1)
    three = two + _mass(scratch, phi, at + 2)
    return U64(min(at + I64(one <= rest) + I64(two <= rest) + I64(three <= rest), size - 1))


@vectorised
def _line_mass(alpha: Float32s, phi: Float32s, first: int) -> Any:
    total = F32(0)
    for k in range(LINE):
        total += alpha[U64(first + k)] * phi[U64(first + k)]
    return total


@inline
def _draw_from_prior(alpha: Float32s, phi: Float32s, target: Any, old: int, excess: Any) -> int:
    """Returns the topic where the sum of alpha_k phi_wk, less `excess` at topic `old`, passes `target`."""
    first = 0
    while first + LINE < len(alpha):
        mass = _line_mass(alpha, phi, first) - (excess if first <= old < first + LINE else F32(0))
        if target < mass:
            break
        target -= mass
        first += LINE
    found = first
    for k in range(first, min(first + LINE, len(alpha)) - 1):
        target -= alpha[U64(k)] * phi[U64(k)] - (excess if k == old else F32(0))
        found += target >= 0
    return found
