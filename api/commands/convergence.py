"""Whether a fit reached its optimum: an error on the command line, and a warning in Python."""

from typing import Any


def shortfall(summary: dict[str, Any]) -> str | None:
    """What to tell the user, if the fit with this summary did not converge."""
    if summary.get("converged") is not False or summary.get("stopped_early"):
        return None
    if "inertia" in summary:
        return f"did not converge: the centres still moved after {summary['passes']:,} passes. Raise --passes or --tol"
    remedy = "Raise --passes or --tol, or lower -C" if "C" in summary else "Raise --passes, --l2 or --tol"
    return (
        f"did not converge: after {summary['passes']:,} passes the objective may be {summary['gap']:.2g} "
        f"of itself above the optimum. {remedy}"
    )
