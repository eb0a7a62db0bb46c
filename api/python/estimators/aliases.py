"""scikit-learn's names for the estimators' parameters, which every estimator that has the parameter also takes."""

from collections.abc import Callable
from dataclasses import dataclass, field, fields
from functools import wraps
from typing import Any, NamedTuple, TypeVar, dataclass_transform

from terafit.jobs.resources import machine_cores

Class = TypeVar("Class", bound=type[Any])


class Alias(NamedTuple):
    """The meaning of an alias: it sets the first of `parameters` that the estimator has, to `convert(value)`."""

    parameters: tuple[str, ...]
    convert: Callable[[Any], Any] = lambda value: value


def _unlimited(limit: Any) -> Any:
    """LightGBM's `max_depth` and `SVC`'s `max_iter` are -1 for no limit."""
    return None if limit == -1 else limit


def _threads(n_jobs: Any) -> Any:
    """As in joblib, -1 means all cores, and -2 all but one."""
    return n_jobs if n_jobs is None or n_jobs >= 0 else max(machine_cores() + 1 + n_jobs, 1)


ALIASES = {
    "n_estimators": Alias(("trees",)),
    "max_depth": Alias(("depth",), _unlimited),
    "subsample": Alias(("row_share",)),
    "max_bins": Alias(("bins",)),
    "max_iter": Alias(("passes", "trees"), _unlimited),
    "fit_intercept": Alias(("noconstant",), lambda fit: not fit),
    "quantile": Alias(("tau",)),
    "n_init": Alias(("restarts",), lambda count: None if count == "auto" else count),
    "n_neighbors": Alias(("neighbours",)),
    "doc_topic_prior": Alias(("alpha",)),
    "topic_word_prior": Alias(("eta",)),
    "n_jobs": Alias(("threads",), _threads),
}


def aliases_of(cls: type[Any]) -> dict[str, str]:
    """Returns the parameter of this estimator class that each of its aliases stands for."""
    own = {each.name for each in fields(cls)}
    return {
        name: parameter
        for name, alias in ALIASES.items()
        for parameter in alias.parameters[::-1]
        if parameter in own
    }


@dataclass_transform(kw_only_default=True, eq_default=False, field_specifiers=(field,))
def estimator(cls: Class) -> Class:
    """Makes a class's fields the parameters of its constructor, which also takes their aliases.

    As in LightGBM, an alias is an attribute only once it is given, so `get_params` lists no parameter twice.
    """
    init, aliases = dataclass(kw_only=True, repr=False, eq=False)(cls).__init__, aliases_of(cls)

    @wraps(init)
    def init_with_aliases(self: Any, *arguments: Any, **parameters: Any) -> None:
        vars(self).update({name: parameters.pop(name) for name in aliases if name in parameters})
        init(self, *arguments, **parameters)

    cls.__init__ = init_with_aliases
    return cls
