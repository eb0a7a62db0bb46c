"""Translates feature options into the flags of VW, which knows a namespace only by its first byte."""

from dataclasses import replace

import numpy as np

from terafit.learner.data.block import Rows
from terafit.learner.data.features.expansion import RowError, expand
from terafit.learner.data.features.expansion_plan import in_vw_order
from terafit.learner.data.features.options import Features, NamespaceRef, gram_option, parse_namespaces
from terafit.learner.errors import OptionError
from terafit.learner.runtime.arrays import Slots
from terafit.vw.file_format import Option

_LISTS = ("ngram", "skips", "ignore", "keep", "ignore_linear")
_SWITCHES = ("noconstant", "permutations", "leave_duplicate_interactions")
FULL_NAMES = "experimental_full_name_interactions"


def vw_options(features: Features) -> list[Option]:
    """Returns the VW flags that produce the same features as these options, or raises `OptionError` if none do."""
    options: list[Option] = [(name, None) for name in _SWITCHES if getattr(features, name)]
    options += [("hash", "all")] * (features.hash == "all")
    options += [("hash_seed", str(features.hash_seed))] * (features.hash_seed != 0)
    plain, by_name = _by_first_bytes(features), []
    if not _same_features(features, plain):
        by_name = [term for term in features.interactions if _is_named(parse_namespaces(term))]
        rest = replace(features, interactions=tuple(t for t in features.interactions if t not in by_name))
        if not _same_features(rest, plain := _by_first_bytes(rest)):
            raise OptionError(_explain_mismatch(rest))
    options += [(name, text) for name in (*_LISTS, "interactions") for text in getattr(plain, name)]
    return options + [(FULL_NAMES, _full_names(term, features)) for term in by_name]


def _is_named(term: list[NamespaceRef]) -> bool:
    return all(isinstance(member, str) for member in term)


def _by_first_bytes(features: Features) -> Features:
    """Returns the feature options with each namespace's name replaced by its first byte."""

    def first_bytes(named: list[NamespaceRef]) -> str:
        codes = (member.encode()[0] if isinstance(member, str) else member for member in named)
        return "".join(chr(c) if bytes([c]).isalpha() or c == ord(":") else f"\\x{c:02x}" for c in codes)

    def grams(texts: tuple[str, ...]) -> tuple[str, ...]:
        given = [gram_option(text) for text in texts]
        return tuple(f"{first_bytes(one)}{n}" for named, n in given for one in [[m] for m in named] or [[]])

    def lists(texts: tuple[str, ...]) -> tuple[str, ...]:
        return tuple(first_bytes(parse_namespaces(text)) for text in texts)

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
    """Returns whether `features` and its first-byte form, `plain`, give the same features.

    For a table, it compares them on a made-up row that has values in every column.
    """
    if not features.columns:
        return not features.named
    try:
        by_name, by_byte = (_slots_of_full_row(each, features.columns) for each in (features, plain))
        return np.array_equal(by_name, by_byte)
    except RowError:
        return False


def _slots_of_full_row(features: Features, columns: tuple[str, ...]) -> Slots:
    groups = np.repeat([features.group_of(column) for column in sorted(columns)], 3).astype(np.uint16)
    slots = np.random.default_rng(0).integers(0, 1 << 32, len(groups), np.uint32)
    one = np.ones(1)
    row = Rows(one, one, one, np.array([0, len(slots)]), slots, np.ones(len(slots)), groups)
    return np.sort(next(expand(row, replace(features, bits=32))).slots)


def _explain_mismatch(features: Features) -> str:
    """Returns the error message for options that VW cannot express."""
    if not features.columns:
        return (
            f"VW takes full names such as {next(iter(features.named))!r} only in interactions of names alone: "
            "train with first letters in the other feature options"
        )
    initials = [column.encode()[0] for column in features.columns]
    pairs = zip(features.columns, initials, strict=True)
    alike = [column for column, first in pairs if initials.count(first) > 1 or first > 126]
    return (
        "VW knows columns by their first letter, so it would give these feature options another meaning: "
        f"rename columns so that each starts with an ASCII letter of its own ({', '.join(sorted(alike)[:12])})"
    )


def _full_names(term: str, features: Features) -> str:
    """Returns an interaction as VW's flag for full names takes it, or refuses one that VW would hash differently."""
    names = list(map(str, parse_namespaces(term)))
    wanted = in_vw_order(names, features.hash_seed)
    if len(set(names)) < len(names):
        names.sort()
    numeric = any(name[0] in "-0123456789" for name in names)
    if features.ngram or features.leave_duplicate_interactions or numeric:
        raise OptionError(
            f"VW cannot cross {term} by full name beside --ngram or --leave_duplicate_interactions, or where a "
            "name starts with a digit or a minus: give each namespace a first letter of its own"
        )
    if names != wanted:
        raise OptionError(
            f"VW would cross {term} in another order, which hashes differently: train with {','.join(wanted)}"
        )
    return "|".join(names)
