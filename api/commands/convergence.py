"""The message about a fit that did not converge, which is an error on the command line and a warning in Python."""

from typing import Any

from terafit.learner.models.registry import family_named


def convergence_warning(family: str | None, summary: dict[str, Any]) -> str | None:
    """Returns what to tell the user about a fit of this family, or None if it converged or stopped early."""
    if summary.get("converged") is not False or summary.get("stopped_early"):
        return None
    settings = family_named(family).settings
    return f"did not converge: {settings.explain_nonconvergence(summary)}. {settings.CONVERGENCE_REMEDY}"
