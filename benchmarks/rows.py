"""The rows of every table. A row runs its contest and yields lines for the results file."""

from benchmarks import linear_rows

PAGES = {
    "performance.md": linear_rows.ROWS,
}
"""The page in docs/ that shows each family's rows."""
ROWS = {name: row for rows in PAGES.values() for name, row in rows.items()}
