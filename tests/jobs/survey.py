"""A generated data set shaped like a9a: 14 one-hot answers in 123 binary features, with noisy labels."""

import numpy as np

ROWS = 32_561
_CHOICES = (5, 8, 5, 16, 5, 7, 14, 6, 5, 2, 2, 2, 5, 41)
_GROUPS = 4


def survey_lines(rows=ROWS):
    """Returns LIBSVM lines. Each row's answers follow skewed distributions that depend on a hidden group."""
    random = np.random.default_rng(0)
    groups, columns = random.integers(_GROUPS, size=rows), []
    for first, choices in zip(np.cumsum((1, *_CHOICES[:-1])), _CHOICES, strict=True):
        cumulative = random.dirichlet(np.full(choices, 0.5), _GROUPS).cumsum(axis=1)[groups, :-1]
        columns.append(first + (random.random((rows, 1)) > cumulative).sum(axis=1))
    features = np.column_stack(columns)
    scores = random.normal(0, 0.5, sum(_CHOICES) + 1)[features].sum(axis=1)
    labels = np.where(scores - scores.mean() + random.logistic(size=rows) > 1.5, 1, -1)
    return [
        f"{label:+} {' '.join(f'{index}:1' for index in row)}\n".encode()
        for label, row in zip(labels.tolist(), features.tolist(), strict=True)
    ]
