"""Feature settings as VW's options. VW knows a namespace by its first byte, where terafit also knows names."""

from dataclasses import replace

import numpy as np

from terafit.learner.data.block import Rows, Slots
from terafit.learner.data.expansion import RowFault, expand
from terafit.learner.data.features import Features, Member, gram_option, members
from terafit.learner.data.terms import in_vw_order
from terafit.learner.errors import OptionError
from terafit.vw.model_files import Option

_LISTS = ("ngram", "skips", "ignore", "keep", "ignore_linear")
_SWITCHES = ("noconstant", "permutations", "leave_duplicate_interactions")
FULL_NAMES = "experimental_full_name_interactions"


def vw_options(features: Features) -> list[Option]:
    """Options under which VW gives each line the same features, if there are any."""
    options: list[Option] = [(name, None) for name in _SWITCHES if getattr(features, name)]
    options += [("hash", "all")] * (features.hash == "all")
    options += [("hash_seed", str(features.hash_seed))] * (features.hash_seed != 0)
    plain, by_name = _by_first_bytes(features), []
    if not _same_features(features, plain):
        by_name = [term for term in features.interactions if _is_named(members(term))]
        rest = replace(features, interactions=tuple(t for t in features.interactions if t not in by_name))
        if not _same_features(rest, plain := _by_first_bytes(rest)):
            raise OptionError(_why_not(rest))
    options += [(name, text) for name in (*_LISTS, "interactions") for text in getattr(plain, name)]
    return options + [(FULL_NAMES, _full_names(term, features)) for term in by_name]


def _is_named(term: list[Member]) -> bool:
    return all(isinstance(member, str) for member in term)


def _by_first_bytes(features: Features) -> Features:
    def spelt(named: list[Member]) -> str:
        codes = (member.encode()[0] if isinstance(member, str) else member for member in named)
        return "".join(chr(c) if bytes([c]).isalpha() or c == ord(":") else f"\\x{c:02x}" for c in codes)

    def grams(texts: tuple[str, ...]) -> tuple[str, ...]:
        given = [gram_option(text) for text in texts]
        return tuple(f"{spelt(one)}{n}" for named, n in given for one in [[m] for m in named] or [[]])

    def lists(texts: tuple[str, ...]) -> tuple[str, ...]:
        return tuple(spelt(members(text)) for text in texts)

    return replace(
        features,
        columns=(),
        ngram=grams(features.ngram),
        skips=grams(features.skips),
        interactions=lists(features.interactions),
        ignore=lists(features.ignore),
        keep=lists(features.keep),
        ignore_linear=lists(features.ignore_linear),
    )


def _same_features(features: Features, plain: Features) -> bool:
    """A table's namespaces are all known, so a row that has every one of them decides."""
    if not features.columns:
        return not features.named
    try:
        ours, theirs = (_slots_of_full_row(own, features.columns) for own in (features, plain))
        return np.array_equal(ours, theirs)
    except RowFault:
        return False


def _slots_of_full_row(features: Features, columns: tuple[str, ...]) -> Slots:
    groups = np.repeat([features.group_of(column) for column in sorted(columns)], 3).astype(np.uint16)
    slots = np.random.default_rng(0).integers(0, 1 << 32, len(groups), np.uint32)
    row = Rows(
        np.ones(1), np.ones(1), np.ones(1), np.array([0, len(slots)]), slots, np.ones(len(slots)), groups
    )
    return np.sort(next(expand(row, replace(features, bits=32))).slots)


def _why_not(features: Features) -> str:
    if not features.columns:
        return (
            f"VW takes full names such as {next(iter(features.named))!r} only in interactions of names alone: "
            "train with first letters in the other feature options"
        )
    initials = [column.encode()[0] for column in features.columns]
    alike = [
        c
        for c, first in zip(features.columns, initials, strict=True)
        if initials.count(first) > 1 or first > 126
    ]
    return (
        "VW knows columns by their first letter, so it would give these feature options another meaning: "
        f"rename columns so that each starts with an ASCII letter of its own ({', '.join(sorted(alike)[:12])})"
    )


def _full_names(term: str, features: Features) -> str:
    names = list(map(str, members(term)))
    wanted = in_vw_order(names, features.hash_seed)
    if len(set(names)) < len(names):
        names.sort()
    if (
        features.ngram
        or features.leave_duplicate_interactions
        or any(name[0] in "-0123456789" for name in names)
    ):
        raise OptionError(
            f"VW cannot cross {term} by full name beside --ngram or --leave_duplicate_interactions, or where a "
            "name starts with a digit or a minus: give each namespace a first letter of its own"
        )
    if names != wanted:
        raise OptionError(
            f"VW would cross {term} in another order, which hashes differently: train with {','.join(wanted)}"
        )
    return "|".join(names)
