"""Resolves VW's feature options into a plan: the groups to keep, their n-grams, and the interaction terms."""

import math
from dataclasses import replace
from functools import lru_cache
from itertools import combinations, combinations_with_replacement, product
from typing import NamedTuple

import mmh3
import numpy as np
from numpy.typing import NDArray

from terafit.learner.data.features.options import (
    FIRST_NAMED_GROUP,
    WILDCARD,
    Features,
    NamespaceRef,
    gram_option,
    parse_namespaces,
)
from terafit.learner.errors import OptionError
from terafit.learner.runtime.arrays import Indices, Mask

MAX_TERMS = 200_000
MAX_GRAM_SHAPES = 1024

Term = tuple[int, ...]
"""The groups that one interaction crosses, or the offsets of one n-gram's words."""


class ExpansionPlan(NamedTuple):
    """What `expand` generates for rows with some set of groups. Lists of lists are flattened, as in CSR."""

    number_of: NDArray[np.int32]
    """Each group's index in the other arrays, or -1 where the group is ignored."""
    linear: Mask
    """Whether each group's own features are kept, besides being crossed."""
    shapes_of: Indices
    """Group g has the n-gram shapes from `shapes_of[g]` up to `shapes_of[g + 1]`."""
    shape_starts: Indices
    shape_offsets: Indices
    """An n-gram shape lists the distance of each of its words from the first."""
    term_starts: Indices
    term_groups: Indices
    permutations: bool


@lru_cache(maxsize=64)
def plan_expansion(features: Features, present: tuple[int, ...]) -> ExpansionPlan:
    """Returns the plan for rows in which these groups are present."""
    ignored, kept, not_linear = (
        _groups(features, [ref for text in option for ref in parse_namespaces(text)])
        for option in (features.ignore, features.keep, features.ignore_linear)
    )
    groups = [group for group in present if group not in ignored and (group in kept or not features.keep)]
    number_of = np.full(max(present, default=0) + 1, -1, np.int32)
    number_of[groups] = np.arange(len(groups))
    shapes = [_gram_shapes(features, group) for group in groups]
    term_starts, term_groups = _flatten(_terms(features, groups))
    return ExpansionPlan(
        number_of,
        np.array([group not in not_linear for group in groups], np.bool_),
        np.cumsum([0, *map(len, shapes)]),
        *_flatten([shape for group_shapes in shapes for shape in group_shapes]),
        term_starts,
        number_of[term_groups].astype(np.int64),
        features.permutations,
    )


def in_vw_order(names: list[str], seed: int) -> list[str]:
    """Sorts the full names of an interaction as VW does. The order decides the hashes."""
    return sorted(names, key=lambda name: (name.encode()[:1], mmh3.hash(name, seed, signed=False)))


def exportable(features: Features) -> Features:
    """Returns the options with each interaction's columns in VW's order, so that VW computes the same hashes.

    The order matters only if VW needs full names to identify the crossed columns. Otherwise nothing changes.
    """
    crossed = [parse_namespaces(text) for text in features.interactions]
    initials = [column.encode()[0] for column in features.columns]
    names = [ref.encode() for term in crossed for ref in term if isinstance(ref, str)]
    distinct = all(initials.count(name[0]) == 1 and name[0] < 0x7F for name in names)
    if distinct or features.leave_duplicate_interactions:
        return features
    ordered = (
        ",".join(in_vw_order(list(map(str, term)), features.hash_seed))
        if all(isinstance(ref, str) for ref in term)
        else text
        for text, term in zip(features.interactions, crossed, strict=True)
    )
    return replace(features, interactions=tuple(ordered))


def _flatten(lists: list[Term]) -> tuple[Indices, Indices]:
    return np.cumsum([0, *map(len, lists)]), np.array([item for items in lists for item in items], np.int64)


def _groups(features: Features, named: list[NamespaceRef]) -> set[int]:
    return {group for ref in named for group in features.groups_of(ref)}


def _gram_shapes(features: Features, group: int) -> list[Term]:
    def setting(options: tuple[str, ...]) -> int:
        given = map(gram_option, options)
        return [0, *(n for named, n in given if not named or group in _groups(features, named))][-1]

    longest, skips = setting(features.ngram), setting(features.skips)
    if sum(math.comb(n - 1 + skips, skips) for n in range(2, longest + 1)) > MAX_GRAM_SHAPES:
        raise OptionError(f"--ngram and --skips would make over {MAX_GRAM_SHAPES} features of each word")
    return [(0, *rest) for n in range(2, longest + 1) for rest in combinations(range(1, n + skips), n - 1)]


def _terms(features: Features, groups: list[int]) -> list[Term]:
    """Returns the groups of each interaction, with wildcards filled in and duplicates removed by VW's rules."""
    initials = {group: name.encode()[0] for name, group in features.named.items()}

    def rank(group: int) -> tuple[int, int]:
        return initials.get(group, group), group

    def deduplicate(terms: list[Term]) -> list[Term]:
        unique: dict[object, Term] = {}
        for i, term in enumerate(sorted(terms, key=lambda term: (len(term), list(map(rank, term))))):
            ordered = tuple(sorted(term, key=rank))
            key = i if features.leave_duplicate_interactions else ordered
            unique.setdefault(key, ordered if len(set(term)) < len(term) else term)
        return list(unique.values())

    def choices(ref: NamespaceRef) -> list[int]:
        return [WILDCARD] if ref == WILDCARD else [g for g in features.groups_of(ref) if g in groups]

    wild = sorted((group for group in groups if 0x20 <= group < 0x7F or group >= FIRST_NAMED_GROUP), key=rank)
    written: list[Term] = []
    for text in features.interactions:
        options = [choices(ref) for ref in parse_namespaces(text)]
        _require_few(len(written) + math.prod(map(len, options)))
        written += product(*options)
    terms: list[Term] = []
    for term in deduplicate(written):
        holes = term.count(WILDCARD)
        if features.leave_duplicate_interactions:
            _require_few(len(terms) + len(wild) ** holes)
            fillings: list[Term] = list(product(wild, repeat=holes))
        else:
            _require_few(len(terms) + math.comb(max(len(wild) + holes - 1, 0), holes))
            fillings = list(combinations_with_replacement(wild if holes < 3 else wild[::-1], holes))
        for filling in map(iter, fillings):
            terms.append(tuple(next(filling) if group == WILDCARD else group for group in term))
    return deduplicate(terms)


def _require_few(terms: int) -> None:
    if terms > MAX_TERMS:
        raise OptionError(f"the interactions cross more than {MAX_TERMS:,} sets of namespaces: name fewer")
