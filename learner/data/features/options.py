"""The options that decide which features a row has: hashing, namespaces, n-grams and interactions, as in VW.

Options act on groups of namespaces. A group is all namespaces with one first byte, or one that is named in full.
"""

import re
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

from terafit.learner.errors import OptionError

MAX_BITS = 32
MAX_ROW_FEATURES = 1 << 24
MAX_NGRAM = 16
MAX_INTERACTION_ORDER = 16
"""These three limits refuse options that would expand one row until it fills the memory."""
DEFAULT_GROUP = ord(" ")
FIRST_NAMED_GROUP = 256
"""A group below this is the first byte of a namespace. Groups from here on are namespaces known by full name."""
MAX_NAMED_GROUPS = (1 << 16) - FIRST_NAMED_GROUP
WILDCARD = ord(":")

NamespaceRef = int | str
"""An option's reference to namespaces: a byte for all that start with it, or the full name of one."""


def parse_namespaces(text: str) -> list[NamespaceRef]:
    """Parses an option's namespaces: `ui` is two first bytes (`\\xNN` is any byte), and `user,item` two names."""
    if "," in text:
        return [WILDCARD if name == ":" else name for name in map(str.strip, text.split(",")) if name]
    return list(re.sub(rb"\\x([0-9a-fA-F]{2})", lambda code: bytes([int(code[1], 16)]), text.encode()))


def gram_option(text: str) -> tuple[list[NamespaceRef], int]:
    """Parses `--ngram` or `--skips` into namespaces and a count, as in `t2` or `title,2`.

    A bare count gives an empty list, which stands for all namespaces.
    """
    match = re.fullmatch(r"(.+,|\D|\\x..|)(\d{1,3})", text)
    if not match or int(match[2]) > MAX_NGRAM:
        raise OptionError(
            f"--ngram and --skips take a number up to {MAX_NGRAM}, as in 2, t2 or title,2; not {text!r}"
        )
    return parse_namespaces(match[1]), int(match[2])


FAMILY_FIELDS = ("dense", "impute", "missing_indicators", "calendar", "term_weights", "exact_labels")
"""The fields of `Features` that a model family sets, and that users cannot."""


@dataclass(frozen=True)
class Features:
    """The feature options, which a model stores. Those of VW keep VW's names and hold the flags' text.

    `interactions` holds `-q` and `--cubic` too. The fields in `FAMILY_FIELDS` tell a table's reader how to encode
    cells and labels.
    """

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
    """A table's feature columns. Each is a namespace with its own group, even where no option names it."""
    dense: bool = False
    """Whether tables and dense matrices give `DenseBlock`s, and NaN in a matrix is a missing value."""
    impute: bool = False
    """Whether a table's missing number is replaced by its column's mean over the training rows."""
    missing_indicators: bool = False
    """Whether a table's missing number also gives an indicator feature."""
    calendar: bool = False
    """Whether a table's dates also give their hour, weekday and month, and are clipped to the training dates."""
    term_weights: bool = False
    """Whether a table's words get sublinear term frequencies, with each text scaled to the same norm."""
    exact_labels: bool = True
    """Whether labels are classes that keep their text. Otherwise numerals are numbers, and words are lower-cased."""

    def __post_init__(self) -> None:
        if not 1 <= self.bits <= MAX_BITS:
            raise OptionError(f"-b must be from 1 to {MAX_BITS}, not {self.bits}")
        if self.hash not in ("strings", "all"):
            raise OptionError(f"--hash must be strings or all, not {self.hash!r}")
        if not 0 <= self.hash_seed < 1 << 32:
            raise OptionError(f"--hash_seed must be from 0 to {(1 << 32) - 1}, not {self.hash_seed}")
        for term in self.interactions:
            if not 2 <= len(parse_namespaces(term)) <= MAX_INTERACTION_ORDER:
                raise OptionError(
                    f"an interaction crosses 2 to {MAX_INTERACTION_ORDER} namespaces, and {term!r} does not"
                )
        if self.skips and not self.ngram:
            raise OptionError("--skips needs --ngram")
        if len(self.named) > MAX_NAMED_GROUPS and self.needs_groups:
            raise OptionError(f"feature options can address at most {MAX_NAMED_GROUPS:,} named namespaces")

    @classmethod
    def from_json(cls, fields: dict[str, Any]) -> "Features":
        """Rebuilds the options from the result of `dataclasses.asdict`."""
        tuples: dict[str, Any] = {key: tuple(v) for key, v in fields.items() if isinstance(v, list)}
        implied: dict[str, Any] = {"exact_labels": False}  # Model format 1 lacks the field.
        return cls(**implied | fields | tuples)

    @property
    def mask(self) -> int:
        return (1 << self.bits) - 1

    @property
    def needs_groups(self) -> bool:
        return bool(self.interactions or self.ngram or self.ignore or self.keep or self.ignore_linear)

    def with_groups(self) -> "Features":
        """Returns equivalent options that make readers record groups. It adds an `--ignore` that names nothing."""
        return replace(self, ignore=(*self.ignore, ""))

    @cached_property
    def mentioned(self) -> list[NamespaceRef]:
        """Lists every namespace that an option names."""
        lists = [
            parse_namespaces(text)
            for text in self.interactions + self.ignore + self.keep + self.ignore_linear
        ]
        lists += [gram_option(text)[0] for text in self.ngram + self.skips]
        return [ref for refs in lists for ref in refs]

    @cached_property
    def named(self) -> dict[str, int]:
        """Maps each namespace that is known by its full name to its group."""
        names = {*self.columns, *(ref for ref in self.mentioned if isinstance(ref, str))}
        return {name: FIRST_NAMED_GROUP + i for i, name in enumerate(sorted(names))}

    def group_of(self, namespace: str) -> int:
        """Returns a namespace's group: its first byte, as in VW, unless it is known by its full name."""
        return self.named.get(namespace, namespace.encode()[0] if namespace else DEFAULT_GROUP)

    def groups_of(self, ref: NamespaceRef) -> list[int]:
        """Returns all the groups that an option's reference covers."""
        if isinstance(ref, str):
            return [self.named[ref]]
        return [ref, *(group for name, group in self.named.items() if name.encode()[0] == ref)]
