"""`evaluate --require` and `--baseline`: conditions that a model must meet, for a pipeline to stop on."""

import difflib
import math
import operator
import re
from collections.abc import Iterator
from dataclasses import dataclass
from fnmatch import fnmatchcase
from typing import Any

from terafit.learner.errors import GateError, OptionError

BASELINE = "baseline_"

_COMPARISONS = {">=": operator.ge, "<=": operator.le, ">": operator.gt, "<": operator.lt}
_NUMBER = r"[-+]?(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?"
_RULE = re.compile(rf"([^<>=]+?)\s*([<>]=?)\s*(?:({_NUMBER})|(?:({_NUMBER})\s*\*\s*)?([a-zA-Z][^<>=]*))")
_SAME = 1e-9
"""Sums depend on their order, so one model measured twice may differ by a share of this size."""

Figures = dict[str, Any]


@dataclass(frozen=True)
class Rule:
    """`figure >= number`, or `figure >= number * other`. A `*` in the figure's name stands for any text."""

    text: str
    figure: str
    comparison: str
    number: float
    other: str | None

    @classmethod
    def parse(cls, text: str) -> "Rule":
        if not (parts := _RULE.fullmatch(text.strip())):
            raise OptionError(
                f"--require takes a condition such as 'auc>=0.7' or 'log_loss<0.9*constant_log_loss', "
                f"not {text!r}. Quote it, or the shell takes < and > for itself"
            )
        return cls(parts[0], parts[1], parts[2], float(parts[3] or parts[4] or 1), parts[5])

    def check(self, figures: Figures) -> None:
        """Refuses names that are not among these figures."""
        flat = dict(_flattened(figures))
        if not self._named(flat):
            raise self._unknown(self.figure, flat)
        if self.other and self.other not in flat:
            raise self._unknown(self.other, flat)

    def verdicts(self, figures: Figures) -> Iterator[dict[str, Any]]:
        """A figure that is undefined fails, unless a pattern also matches others that are defined."""
        flat = dict(_flattened(figures))
        other = flat[self.other] if self.other else 1
        bound = None if other is None else self.number * other
        names = self._named(flat)
        for name in [name for name in names if flat[name] is not None] or names:
            value = flat[name]
            if value is None or bound is None:
                passed = False
            elif math.isclose(value, bound, rel_tol=_SAME) and self.other:
                passed = "=" in self.comparison
            else:
                passed = _COMPARISONS[self.comparison](value, bound)
            yield {"rule": self.text, "figure": name, "value": value, "bound": bound, "passed": passed}

    def _named(self, flat: Figures) -> list[str]:
        return [self.figure] if self.figure in flat else [n for n in flat if fnmatchcase(n, self.figure)]

    def _unknown(self, name: str, flat: Figures) -> OptionError:
        if name.startswith(BASELINE) and name.removeprefix(BASELINE) in flat:
            return OptionError(f"--require {self.text!r}: {name} needs --baseline, and one of its metrics")
        close = difflib.get_close_matches(name, flat, n=1)
        hint = f"did you mean {close[0]}?" if close else "there are " + ", ".join(list(flat)[:16])
        return OptionError(f"--require {self.text!r}: this model has no figure {name!r}; {hint}")


def rules_of(texts: Any, baseline_loss: str | None) -> list[Rule]:
    """With a baseline that no rule speaks of, the model's loss must be no worse than the baseline's."""
    rules = [Rule.parse(str(text)) for text in (texts if isinstance(texts, list | tuple) else [texts])]
    names = (name or "" for rule in rules for name in (rule.figure, rule.other))
    if baseline_loss and not any(name.startswith(BASELINE) for name in names):
        rules.append(Rule.parse(f"{baseline_loss}<={BASELINE}{baseline_loss}"))
    return rules


def require_passed(summary: Figures) -> None:
    """Raises if an evaluation failed any of its gates."""
    if failed := [verdict for verdict in summary.get("gates", ()) if not verdict["passed"]]:
        lines = (
            f"\n  {v['rule']}: {v['figure']} is {_spelt(v['value'])}, against {_spelt(v['bound'])}"
            for v in failed
        )
        raise GateError(f"the model failed {len(failed)} of {len(summary['gates'])} gates:{''.join(lines)}")


def _spelt(value: float | None) -> str:
    return "undefined" if value is None else f"{value:.8g}"


def _flattened(figures: Figures, prefix: str = "") -> Iterator[tuple[str, Any]]:
    for name, value in figures.items():
        yield from (
            _flattened(value, f"{prefix}{name}.") if isinstance(value, dict) else [(prefix + name, value)]
        )
