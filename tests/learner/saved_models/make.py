"""Saves models in today's format, with rows and predictions: `python -m tests.learner.saved_models.make`.

Run it once for each new format version. The folders of earlier versions are never changed.
"""

import contextlib
from pathlib import Path

from terafit.commands.dispatch import Commands
from terafit.learner.models.archive import FORMAT_VERSION
from terafit.learner.models.model_file import load_model
from tests.learner.made_up_rows import TABLE_ROLES, write_rows

OPTIONS = {
    "text.vw": {"solver": "online", "bits": 9, "interactions": ["ui", "user,title", "iii"], "ngram": "t2"},
    "table.csv": {"l2": 1, "quadratic": "city,views", "ngram": 2, "negative_rate": 0.5, **TABLE_ROLES},
}


def main():
    folder = Path(__file__).parent / f"version-{FORMAT_VERSION}"
    folder.mkdir()
    with contextlib.chdir(folder):
        for name, options in OPTIONS.items():
            rows = write_rows(Path(name), count=30)
            path = rows.with_suffix(".model")
            Commands().train(rows, path, **options)
            model = load_model(str(path))
            model.origin["inputs"]["patterns"] = [name]  # Not this checkout's path.
            with path.open("wb") as stream:
                model.to_archive().write(stream)
            Commands().predict(path, rows, rows.with_suffix(".predictions"))


if __name__ == "__main__":
    main()
