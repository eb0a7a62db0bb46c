"""Gates: the conditions of `evaluate --require` and `--baseline`, which stop a pipeline when a model fails them."""

import difflib
import math
import operator
import re
from collections.abc import Iterator
from dataclasses import dataclass
from fnmatch import fnmatchcase
from typing import Any

from terafit.learner.errors import GateError, OptionError
from terafit.outputs.text import flatten

BASELINE = "baseline_"

_COMPARISONS = {">=": operator.ge, "<=": operator.le, ">": operator.gt, "<": operator.lt}
_NUMBER = r"[-+]?(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?"
_RULE = re.compile(rf"([^<>=]+?)\s*([<>]=?)\s*(?:({_NUMBER})|(?:({_NUMBER})\s*\*\s*)?([a-zA-Z][^<>=]*))")
_REL_TOL = 1e-9
"""Two metrics this close count as equal, since a sum depends on its order and one model may be measured twice."""

Metrics = dict[str, Any]


@dataclass(frozen=True)
class Rule:
    """A condition, `metric >= number` or `metric >= number * other`. A `*` in `metric` matches any text."""

    text: str
    metric: str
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

    def check_names(self, metrics: Metrics) -> None:
        """Refuses a rule that names a metric which is not among these."""
        flat = flatten(metrics, ".")
        if not self._matching(flat):
            raise self._unknown_name(self.metric, flat)
        if self.other and self.other not in flat:
            raise self._unknown_name(self.other, flat)

    def apply(self, metrics: Metrics) -> Iterator[dict[str, Any]]:
        """Yields the outcome for each matching metric. An undefined metric fails, unless defined ones match too."""
        flat = flatten(metrics, ".")
        other = flat[self.other] if self.other else 1
        bound = None if other is None else self.number * other
        names = self._matching(flat)
        for name in [name for name in names if flat[name] is not None] or names:
            value = flat[name]
            if value is None or bound is None:
                passed = False
            elif math.isclose(value, bound, rel_tol=_REL_TOL) and self.other:
                passed = "=" in self.comparison
            else:
                passed = _COMPARISONS[self.comparison](value, bound)
            yield {"rule": self.text, "figure": name, "value": value, "bound": bound, "passed": passed}

    def _matching(self, flat: Metrics) -> list[str]:
        return [self.metric] if self.metric in flat else [n for n in flat if fnmatchcase(n, self.metric)]

    def _unknown_name(self, name: str, flat: Metrics) -> OptionError:
        if name.startswith(BASELINE) and name.removeprefix(BASELINE) in flat:
            return OptionError(f"--require {self.text!r}: {name} needs --baseline, and one of its metrics")
        close = difflib.get_close_matches(name, flat, n=1)
        hint = f"did you mean {close[0]}?" if close else "there are " + ", ".join(list(flat)[:16])
        return OptionError(f"--require {self.text!r}: this model has no figure {name!r}; {hint}")


def parse_rules(texts: Any, baseline_loss: str | None) -> list[Rule]:
    """Parses `--require`. If no rule mentions a given baseline, it adds the rule `loss <= baseline loss`."""
    rules = [Rule.parse(str(text)) for text in (texts if isinstance(texts, list | tuple) else [texts])]
    names = (name or "" for rule in rules for name in (rule.metric, rule.other))
    if baseline_loss and not any(name.startswith(BASELINE) for name in names):
        rules.append(Rule.parse(f"{baseline_loss}<={BASELINE}{baseline_loss}"))
    return rules


def require_passed(summary: Metrics) -> None:
    """Raises `GateError` if an evaluation failed any of its gates."""
    if failed := [gate for gate in summary.get("gates", ()) if not gate["passed"]]:
        lines = (
            f"\n  {gate['rule']}: {gate['figure']} is {_format(gate['value'])}, against {_format(gate['bound'])}"
            for gate in failed
        )
        raise GateError(f"the model failed {len(failed)} of {len(summary['gates'])} gates:{''.join(lines)}")


def _format(value: float | None) -> str:
    return "undefined" if value is None else f"{value:.8g}"
