"""Small data with planted labels."""

import subprocess
import sys

import numpy as np
import pandas as pd


def matrix(rows=400, columns=6, classes=2, seed=0):
    random = np.random.default_rng(seed)
    X = random.normal(size=(rows, columns)) * (random.random((rows, columns)) < 0.7)
    scores = X @ random.normal(size=(columns, classes)) + random.gumbel(size=(rows, classes))
    return X, scores.argmax(axis=1)


def shop(rows=600, seed=0):
    """Numbers with gaps, codes, words, truths, dates and prose."""
    random = np.random.default_rng(seed)
    frame = pd.DataFrame(
        {
            "Basket Size": np.where(random.random(rows) < 0.1, np.nan, random.normal(size=rows).round(3)),
            "views": random.geometric(0.1, rows) - 1,
            "store": np.where(random.random(rows) < 0.1, np.nan, random.integers(1000, 1006, rows)),
            "city": random.choice(["Lyon", "São Paulo", "a|b:c", "007", "TRUE", None], rows),
            "member": random.random(rows) < 0.3,
            "day": pd.Timestamp("2024-01-01") + pd.to_timedelta(random.integers(0, 300, rows), "D"),
            "review": [
                " ".join(random.choice(["Good", "bad!", "très", "so_so", "no"], 4)) for _ in range(rows)
            ],
        }
    )
    scores = frame["Basket Size"].fillna(0) + (frame.city == "Lyon") + frame.review.str.count("Good") - 1
    return frame.assign(Bought=np.where(scores + random.logistic(size=rows) > 0, "Yes", "No"))


SHOP_OPTIONS = {
    "categorical": "store",
    "bucket": "views",
    "text": "review",
    "ngram": 2,
    "quadratic": "city,store",
    "l2": 1,
}


def command_line(*arguments):
    done = subprocess.run(
        [sys.executable, "-m", "terafit", *map(str, arguments)], capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    return done.stdout
