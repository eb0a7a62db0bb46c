"""The registry of benchmark cases. A case is a function that runs some tools and yields their comparisons."""

from benchmarks import (
    cluster_suite,
    kernel_suite,
    linear_suite,
    solver_suite,
    topic_suite,
    tree_suite,
    tuning_suite,
)

PAGES = {
    "linear.md": linear_suite.CASES,
    "solvers.md": solver_suite.CASES,
    "kernel-svm.md": kernel_suite.CASES,
    "clustering.md": cluster_suite.CASES,
    "topics.md": topic_suite.CASES,
    "tuning.md": tuning_suite.CASES,
    "trees.md": tree_suite.CASES,
}
"""The cases that each page of docs/benchmarks/ shows, by name."""
CASES = {name: case for cases in PAGES.values() for name, case in cases.items()}
