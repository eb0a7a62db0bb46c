"""A recursive-descent parser for `--where`, which is a subset of SQL with unquoted dates and words.

sqlglot 30 reads a bare 2027-01-01 as a subtraction. Lark 1.3 and pyparsing 3.3 can parse the language, but take
50 ms or more to import, in every worker, and would leave the typing of literals and the messages to be written.
"""

import math
import re
from collections import deque
from collections.abc import Callable, Sequence
from typing import NoReturn

from terafit.learner.data.filters.predicates import ORDERINGS, Comparison, Junction, Kind, Predicate
from terafit.learner.data.schema.names import normalise_name
from terafit.learner.data.tables import values
from terafit.learner.errors import OptionError

MAX_DEPTH = 64

_WORD = r"\d{4}-\d\d-\d\d \d\d:[\d:.+Z-]+|[^\s'\"`<>=!(),\[\]&|]+"
_QUOTED = r"'(?:[^']|'')*'|\"(?:[^\"]|\"\")*\"|`[^`]+`"
_EQUALITIES = {"=": "in", "==": "in", "!=": "not in", "<>": "not in"}
_READERS: dict[Kind, Callable[[str], float | str]] = {Kind.TEXT: str, Kind.NUMBER: values.number}
_BRACKETS = {"(": ")", "[": "]"}
_INEXACT_INTEGER = r"-?\d{16,}"
_LIKE_A_DATE = r"\d{4}-\d\d?-\d\d?([T ].*)?|\d{1,4}([./])\d\d?\2\d{2,4}"


def parse(texts: Sequence[str], flag: str = "--where") -> Predicate:
    """Returns the conjunction of the predicates in these texts. `flag` is the option that errors name."""
    return Junction(True, tuple(_Parser(text, flag).parse() for text in texts))


class _Parser:
    """Parses one text. `not` binds most tightly, then `and`, then `or`."""

    def __init__(self, text: str, flag: str) -> None:
        self._subject = f"{flag} {text[:200]!r}"
        self._tokens = deque(re.findall(rf"{_QUOTED}|{_WORD}|[<>=!]=|<>|\S", text))
        self._depth = 0

    def parse(self) -> Predicate:
        predicate = self._disjunction()
        if self._tokens:
            self._expected("'and', 'or' or the end (text with spaces goes in quotes)")
        return predicate

    def _disjunction(self) -> Predicate:
        return self._junction("or", lambda: self._junction("and", self._factor))

    def _junction(self, word: str, part: Callable[[], Predicate]) -> Predicate:
        parts = [part()]
        while self._accept(word):
            parts.append(part())
        return Junction(word == "and", tuple(parts)) if parts[1:] else parts[0]

    def _factor(self) -> Predicate:
        self._depth += 1
        if self._depth > MAX_DEPTH:
            self._refuse(f"it is nested deeper than the limit of {MAX_DEPTH}")
        if self._accept("not"):
            predicate: Predicate = self._factor().negate()
        elif self._accept("("):
            predicate = self._disjunction()
            self._require(")")
        else:
            predicate = self._comparison(normalise_name(_unquote(self._operand("a name"))))
        self._depth -= 1
        return predicate

    def _comparison(self, name: str) -> Predicate:
        if op := self._accept(*ORDERINGS, *_EQUALITIES):
            return self._make_comparison(name, _EQUALITIES.get(op, op), [self._operand("a value")])
        if self._accept("is"):
            op = "is not null" if self._accept("not") else "is null"
            self._require("null")
            return Comparison(name, op)
        negate = self._accept("not")
        if self._accept("between"):
            lowest = self._make_comparison(name, ">=", [self._operand("a value")])
            self._require("and")
            highest = self._make_comparison(name, "<=", [self._operand("a value")])
            found: Predicate = Junction(True, (lowest, highest))
        elif self._accept("in"):
            found = self._make_comparison(name, "in", self._list())
        else:
            self._expected(f"=, !=, <, <=, >, >=, 'in', 'between' or 'is null' after {name}")
        return found.negate() if negate else found

    def _list(self) -> list[str]:
        opening = self._accept(*_BRACKETS) or self._expected("'('")
        items = [self._operand("a value")]
        while self._accept(","):
            items.append(self._operand("a value"))
        self._require(_BRACKETS[opening])
        return items

    def _make_comparison(self, name: str, op: str, tokens: list[str]) -> Comparison:
        kinds = {self._kind(token, ordered=op in ORDERINGS) for token in tokens}
        kind = Kind.TEXT if len(kinds) > 1 else kinds.pop()
        read = _READERS.get(kind, values.days)
        return Comparison(name, op, kind, tuple(read(_unquote(token)) for token in tokens))

    def _kind(self, token: str, *, ordered: bool) -> Kind:
        """Infers a literal's type. `ordered` means that the operator is one of <, <=, > and >=."""
        text = _unquote(token)
        bare = text == token
        if not text or (bare and text.lower() == "null"):
            self._refuse("empty cells equal nothing: write 'is null' or 'is not null'")
        if re.fullmatch(_LIKE_A_DATE, text):
            if math.isfinite(values.days(text)):
                return Kind.TIME if ":" in text or "T" in text else Kind.DAY
            if bare or ordered:
                self._refuse(f"{text} is not a date like 2027-01-31")
        exact = bare and not re.fullmatch(_INEXACT_INTEGER, text)
        if math.isfinite(values.number(text)) and (ordered or exact):
            return Kind.NUMBER
        if ordered and bare and not re.fullmatch(r"\d{4}-[\d-]+", text):
            self._refuse(f"{text} is neither a number nor a date; to compare as text, put it in quotes")
        return Kind.TEXT

    def _operand(self, what: str) -> str:
        if not (self._tokens and re.fullmatch(f"{_QUOTED}|{_WORD}", self._tokens[0])):
            self._expected(what)
        token: str = self._tokens.popleft()
        return token

    def _accept(self, *words: str) -> str:
        return self._tokens.popleft().lower() if self._tokens and self._tokens[0].lower() in words else ""

    def _require(self, word: str) -> None:
        if not self._accept(word):
            self._expected(repr(word))

    def _expected(self, what: str) -> NoReturn:
        found = repr(self._tokens[0][:40]) if self._tokens else "the end"
        self._refuse(f"expected {what}, and found {found}")

    def _refuse(self, cause: str) -> NoReturn:
        raise OptionError(f"{self._subject}: {cause}")


def _unquote(token: str) -> str:
    quote = token[0]
    return token[1:-1].replace(2 * quote, quote).strip(values.BLANKS) if quote in "'\"`" else token
