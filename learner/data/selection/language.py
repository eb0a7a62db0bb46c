"""Reads the text of `--where`: a small part of SQL. Python's parser refuses its main case, a bare 2027-01-01."""

import math
import re
from collections import deque
from collections.abc import Callable, Sequence
from typing import NoReturn

from terafit.learner.data.selection.conditions import ORDERINGS, Comparison, Condition, Junction, Kind
from terafit.learner.data.tables import values
from terafit.learner.data.tables.columns import namespace
from terafit.learner.errors import OptionError

DEEPEST = 64

_WORD = r"\d{4}-\d\d-\d\d \d\d:[\d:.+Z-]+|[^\s'\"`<>=!(),\[\]&|]+"
_QUOTED = r"'(?:[^']|'')*'|\"(?:[^\"]|\"\")*\"|`[^`]+`"
_EQUALITIES = {"=": "in", "==": "in", "!=": "not in", "<>": "not in"}
_READERS: dict[Kind, Callable[[str], float | str]] = {Kind.TEXT: str, Kind.NUMBER: values.number}
_BRACKETS = {"(": ")", "[": "]"}
_INEXACT_INTEGER = r"-?\d{16,}"
_LIKE_A_DATE = r"\d{4}-\d\d?-\d\d?([T ].*)?|\d{1,4}([./])\d\d?\2\d{2,4}"


def parse(texts: Sequence[str], flag: str = "--where") -> Condition:
    """The condition that all of these hold."""
    return Junction(True, tuple(_Parser(text, flag).whole() for text in texts))


class _Parser:
    def __init__(self, text: str, flag: str) -> None:
        self._subject = f"{flag} {text[:200]!r}"
        self._tokens = deque(re.findall(rf"{_QUOTED}|{_WORD}|[<>=!]=|<>|\S", text))
        self._depth = 0

    def whole(self) -> Condition:
        condition = self._alternatives()
        if self._tokens:
            self._expected("'and', 'or' or the end (text with spaces goes in quotes)")
        return condition

    def _alternatives(self) -> Condition:
        return self._joined("or", lambda: self._joined("and", self._single))

    def _joined(self, word: str, part: Callable[[], Condition]) -> Condition:
        parts = [part()]
        while self._accept(word):
            parts.append(part())
        return Junction(word == "and", tuple(parts)) if parts[1:] else parts[0]

    def _single(self) -> Condition:
        self._depth += 1
        if self._depth > DEEPEST:
            self._refuse(f"it is nested deeper than the limit of {DEEPEST}")
        if self._accept("not"):
            condition: Condition = self._single().negated()
        elif self._accept("("):
            condition = self._alternatives()
            self._require(")")
        else:
            condition = self._comparison(namespace(_unquoted(self._operand("a name"))))
        self._depth -= 1
        return condition

    def _comparison(self, name: str) -> Condition:
        if sign := self._accept(*ORDERINGS, *_EQUALITIES):
            return self._compared(name, _EQUALITIES.get(sign, sign), [self._operand("a value")])
        if self._accept("is"):
            sign = "is not null" if self._accept("not") else "is null"
            self._require("null")
            return Comparison(name, sign)
        negated = self._accept("not")
        if self._accept("between"):
            lowest = self._compared(name, ">=", [self._operand("a value")])
            self._require("and")
            found: Condition = Junction(
                True, (lowest, self._compared(name, "<=", [self._operand("a value")]))
            )
        elif self._accept("in"):
            found = self._compared(name, "in", self._list())
        else:
            self._expected(f"=, !=, <, <=, >, >=, 'in', 'between' or 'is null' after {name}")
        return found.negated() if negated else found

    def _list(self) -> list[str]:
        opening = self._accept(*_BRACKETS) or self._expected("'('")
        items = [self._operand("a value")]
        while self._accept(","):
            items.append(self._operand("a value"))
        self._require(_BRACKETS[opening])
        return items

    def _compared(self, name: str, sign: str, tokens: list[str]) -> Comparison:
        kinds = {self._kind(token, ordered=sign in ORDERINGS) for token in tokens}
        kind = Kind.TEXT if len(kinds) > 1 else kinds.pop()
        read = _READERS.get(kind, values.days)
        return Comparison(name, sign, kind, tuple(read(_unquoted(token)) for token in tokens))

    def _kind(self, token: str, *, ordered: bool) -> Kind:
        text = _unquoted(token)
        bare = text == token
        if not text or (bare and text.lower() == "null"):
            self._refuse("empty cells equal nothing: write 'is null' or 'is not null'")
        if re.fullmatch(_LIKE_A_DATE, text):
            if math.isfinite(values.days(text)):
                return Kind.TIME if ":" in text or "T" in text else Kind.DAY
            if bare or ordered:
                self._refuse(f"{text} is not a date like 2027-01-31")
        if math.isfinite(values.number(text)) and (
            ordered or (bare and not re.fullmatch(_INEXACT_INTEGER, text))
        ):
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
        self._refuse(
            f"expected {what}, and found {repr(self._tokens[0][:40]) if self._tokens else 'the end'}"
        )

    def _refuse(self, cause: str) -> NoReturn:
        raise OptionError(f"{self._subject}: {cause}")


def _unquoted(token: str) -> str:
    quote = token[0]
    return token[1:-1].replace(2 * quote, quote).strip(values.BLANKS) if quote in "'\"`" else token
