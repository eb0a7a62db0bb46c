"""The rows of every table. A row runs its contest and yields lines for the results file."""

from benchmarks import cluster_rows, kernel_rows, linear_rows, solver_rows, topic_rows, tree_rows, tuning_rows

PAGES = {
    "performance.md": linear_rows.ROWS,
    "solvers.md": solver_rows.ROWS,
    "kernel-svm.md": kernel_rows.ROWS,
    "clustering.md": cluster_rows.ROWS,
    "topics.md": topic_rows.ROWS,
    "tuning.md": tuning_rows.ROWS,
    "trees.md": tree_rows.ROWS,
}
"""The page in docs/ that shows each family's rows."""
ROWS = {name: row for rows in PAGES.values() for name, row in rows.items()}
