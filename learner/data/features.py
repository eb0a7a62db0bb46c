"""The settings that decide which features a row has. A model carries them."""

import re
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

from terafit.learner.errors import OptionError

MOST_BITS = 32
MOST_FEATURES_IN_A_ROW = 1 << 24
LONGEST_NGRAM = 16
HIGHEST_ORDER = 16
DEFAULT_GROUP = ord(" ")
FIRST_NAMED_GROUP = 256
MOST_NAMED_GROUPS = (1 << 16) - FIRST_NAMED_GROUP
WILDCARD = ord(":")

Member = int | str
"""Namespaces as an option names them: all that start with a byte, or one by its full name."""


def members(text: str) -> list[Member]:
    """`ui` is two first bytes (`\\xNN` spells any byte); `user,item` is two full names."""
    if "," in text:
        return [WILDCARD if name == ":" else name for name in map(str.strip, text.split(",")) if name]
    return list(re.sub(rb"\\x([0-9a-fA-F]{2})", lambda code: bytes([int(code[1], 16)]), text.encode()))


def gram_option(text: str) -> tuple[list[Member], int]:
    """`2` is for every namespace (an empty list), `t2` for those that start with t, `title,2` for one."""
    match = re.fullmatch(r"(.+,|\D|\\x..|)(\d{1,3})", text)
    if not match or int(match[2]) > LONGEST_NGRAM:
        raise OptionError(
            f"--ngram and --skips take a number up to {LONGEST_NGRAM}, as in 2, t2 or title,2; not {text!r}"
        )
    return members(match[1]), int(match[2])


FAMILY_FIELDS = ("dense", "impute", "missing_indicators", "calendar", "term_weights", "exact_labels")
"""The fields of `Features` that a family sets, and that are no options."""


@dataclass(frozen=True)
class Features:
    """Each field holds its option's text; `interactions` gathers `-q` and `--cubic` too."""

    bits: int = 24
    hash: str = "strings"
    hash_seed: int = 0
    noconstant: bool = False
    interactions: tuple[str, ...] = ()
    permutations: bool = False
    leave_duplicate_interactions: bool = False
    ngram: tuple[str, ...] = ()
    skips: tuple[str, ...] = ()
    ignore: tuple[str, ...] = ()
    keep: tuple[str, ...] = ()
    ignore_linear: tuple[str, ...] = ()
    columns: tuple[str, ...] = ()
    """Namespaces that form groups of their own even where no option names them: a table's columns."""
    dense: bool = False
    """Whether tables and dense matrices give `DenseBlock`s, and NaN in a matrix is an empty cell."""
    impute: bool = False
    """Whether a table's empty number reads as its column's mean over the training rows."""
    missing_indicators: bool = False
    """Whether a table's empty number also gives a feature that says so."""
    calendar: bool = False
    """Whether a table's dates also give their hour, weekday and month, and are clipped to the training dates."""
    term_weights: bool = False
    """Whether a table's words are weighted, so that long and short texts have the same length as vectors."""
    exact_labels: bool = True
    """Whether a table's labels are classes that keep their spelling. Otherwise whatever reads as a number is
    that number, and words are lower-cased."""

    def __post_init__(self) -> None:
        if not 1 <= self.bits <= MOST_BITS:
            raise OptionError(f"-b must be from 1 to {MOST_BITS}, not {self.bits}")
        if self.hash not in ("strings", "all"):
            raise OptionError(f"--hash must be strings or all, not {self.hash!r}")
        if not 0 <= self.hash_seed < 1 << 32:
            raise OptionError(f"--hash_seed must be from 0 to {(1 << 32) - 1}, not {self.hash_seed}")
        for term in self.interactions:
            if not 2 <= len(members(term)) <= HIGHEST_ORDER:
                raise OptionError(f"an interaction crosses 2 to {HIGHEST_ORDER} namespaces, unlike {term!r}")
        if self.skips and not self.ngram:
            raise OptionError("--skips needs --ngram")
        if len(self.named) > MOST_NAMED_GROUPS and self.needs_groups:
            raise OptionError(f"feature options can address at most {MOST_NAMED_GROUPS:,} named namespaces")

    @classmethod
    def from_json(cls, fields: dict[str, Any]) -> "Features":
        """The inverse of `dataclasses.asdict`."""
        tuples: dict[str, Any] = {
            key: tuple(value) for key, value in fields.items() if isinstance(value, list)
        }
        initial_model: dict[str, Any] = {"exact_labels": False}  # Model format 1 lacks the field.
        return cls(**initial_model | fields | tuples)

    @property
    def mask(self) -> int:
        return (1 << self.bits) - 1

    @property
    def needs_groups(self) -> bool:
        return bool(self.interactions or self.ngram or self.ignore or self.keep or self.ignore_linear)

    def with_groups(self) -> "Features":
        """The same features, for which readers record the groups: an empty option ignores nothing."""
        return replace(self, ignore=(*self.ignore, ""))

    @cached_property
    def mentioned(self) -> list[Member]:
        """Every namespace that an option names."""
        lists = [members(text) for text in self.interactions + self.ignore + self.keep + self.ignore_linear]
        lists += [gram_option(text)[0] for text in self.ngram + self.skips]
        return [member for members_ in lists for member in members_]

    @cached_property
    def named(self) -> dict[str, int]:
        """The group of each namespace that is known by its full name."""
        names = {*self.columns, *(member for member in self.mentioned if isinstance(member, str))}
        return {name: FIRST_NAMED_GROUP + i for i, name in enumerate(sorted(names))}

    def group_of(self, namespace: str) -> int:
        """Options address groups: as in VW, a namespace's first byte, unless it is known by name."""
        return self.named.get(namespace, namespace.encode()[0] if namespace else DEFAULT_GROUP)

    def groups_of(self, member: Member) -> list[int]:
        if isinstance(member, str):
            return [self.named[member]]
        return [member, *(group for name, group in self.named.items() if name.encode()[0] == member)]
