"""The words of raw text that say nothing of its topics."""

from collections.abc import Callable

import numpy as np

from terafit.learner.runtime.arrays import Indices, Mask

_ENGLISH = """
about above across after again against all almost along already also although always am among an and another any
anyone anything are aren around as at be became because become been before being below between both but by can cannot
could couldn did didn do does doesn doing don done down during each either else even ever every few for from further
get gets got had hadn has hasn have haven having he her here hers herself him himself his how however if in into is
isn it its itself just least less ll many may me might more most much must my myself neither never no nor not now of
off often on once one only onto or other others our ours ourselves out over own per rather re said same say says shall
she should shouldn since so some something still such than that the their theirs them themselves then there these they
this those though three through thus to too toward towards two under until up upon us ve very via was wasn we were
weren what when where whether which while who whom whose why will with within without would wouldn yet you your yours
yourself
amp gt href http https lt nbsp quot www
"""
_LEAST_SHARE = 0.15
"""Of all occurrences. Function words make a third of raw text, and next to none of text that has been cleaned."""
_COMMONEST, _LONGEST, _LEAST_VOCABULARY = 60, 4, 1000
_CONTEXT_WORDS, _LEAST_OCCURRENCES = 300, 10
_LEAST_LIFT, _LEAST_ASSOCIATION = 1.25, 0.4
"""In English news, most function words have an association under 0.2, and words such as `oil` or `game` over 1."""


def function_words(
    words: list[str],
    tokens: Indices,
    common: Mask,
    documents: float,
    pair_counts: Callable[[Indices], Indices],
) -> Mask:
    """English ones by a list. Those of other languages are very frequent, short, and go with any other word.

    `common` marks the words that are in most documents. `pair_counts` is `Selection.pair_counts` for some words.
    """

    def are_many(found: Mask) -> bool:
        return bool(tokens[found].sum() > _LEAST_SHARE * tokens.sum())

    listed = set(_ENGLISH.split()) | {"a", "i"}
    found = np.array([word in listed for word in words], bool)
    if not are_many(found) and np.count_nonzero(tokens) >= _LEAST_VOCABULARY:
        ranking, found = np.argsort(-tokens, kind="stable"), np.zeros(len(words), bool)
        found[ranking[:_COMMONEST]] = [len(words[place]) <= _LONGEST for place in ranking[:_COMMONEST]]
        if are_many(found):
            context = ranking[(~common & (tokens >= _LEAST_OCCURRENCES))[ranking]][:_CONTEXT_WORDS]
            found[context] &= ~_are_topical(pair_counts(context), tokens[context], documents)
    if not are_many(found):
        return np.zeros(len(words), bool)
    return np.array(found | [word.isdigit() or (len(word) == 1 and word.isascii()) for word in words], bool)


def _are_topical(pairs: Indices, tokens: Indices, documents: float) -> Mask:
    """Whether each word's companions differ from those of all words, and meet it more often than by chance.

    The first is measured by Pearson's φ², less what chance gives. Alone, it would be misled by short texts, in
    which one function word leaves no room for another. The second is the mean lift, which long texts raise alike.
    """
    totals = pairs.sum(axis=1).astype(np.float64)
    expected = np.outer(totals, totals) / np.maximum(totals.sum() - totals, 1)[:, None]
    terms = np.square(pairs - expected) / np.maximum(expected, 1e-9) - (expected > 0)
    np.fill_diagonal(terms, 0)
    lifts = pairs * documents / np.outer(tokens.astype(np.float64), tokens)
    differ = terms.sum(axis=1) > _LEAST_ASSOCIATION * totals
    return np.asarray(differ & ((pairs * lifts).sum(axis=1) > _LEAST_LIFT * totals))
