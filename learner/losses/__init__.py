"""The losses: a module for each, the contract in `base.py`, and their names in `registry.py`."""

from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from terafit.learner.losses.old import *  # noqa: F403


def __getattr__(name: str) -> Any:
    from importlib import import_module

    if name.startswith("__"):
        raise AttributeError(name)
    return getattr(import_module("terafit.learner.losses.old"), name)
