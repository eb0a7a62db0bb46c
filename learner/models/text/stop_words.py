"""Detecting the stop words of raw text: the function words and numbers that say nothing about its topics."""

from collections.abc import Callable

import numpy as np

from terafit.learner.runtime.arrays import Indices, Mask

CountPairs = Callable[[Indices], Indices]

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
_MIN_SHARE = 0.15
"""Candidates are stop words only if they make this share of all occurrences. Function words make a third of raw
text, and next to none of text that has been cleaned.
"""
_TOP_WORDS, _MAX_LETTERS, _MIN_VOCABULARY = 60, 4, 1000
"""Outside English, the candidates are the short words among the commonest, if the vocabulary is this large."""
_CONTEXT_WORDS, _MIN_OCCURRENCES = 300, 10
"""Co-occurrences are counted among this many common words. The cost grows as its square."""
_MIN_LIFT, _MIN_ASSOCIATION = 1.25, 0.4
"""In English news, most function words have an association under 0.2, and words such as `oil` or `game` over 1."""


def find_stop_words(
    words: list[str], occurrences: Indices, common: Mask, n_documents: float, count_pairs: CountPairs
) -> Mask:
    """Marks the stop words: English ones by a list, and others as frequent, short words that go with any other word.

    `common` marks the words that are in most documents. `count_pairs` counts some words' co-occurrences.
    """

    def are_many(found: Mask) -> bool:
        return bool(occurrences[found].sum() > _MIN_SHARE * occurrences.sum())

    listed = set(_ENGLISH.split()) | {"a", "i"}
    found = np.array([word in listed for word in words], bool)
    if not are_many(found) and np.count_nonzero(occurrences) >= _MIN_VOCABULARY:
        ranking, found = np.argsort(-occurrences, kind="stable"), np.zeros(len(words), bool)
        found[ranking[:_TOP_WORDS]] = [len(words[i]) <= _MAX_LETTERS for i in ranking[:_TOP_WORDS]]
        if are_many(found):
            context = ranking[(~common & (occurrences >= _MIN_OCCURRENCES))[ranking]][:_CONTEXT_WORDS]
            found[context] &= ~_are_topical(count_pairs(context), occurrences[context], n_documents)
    if not are_many(found):
        return np.zeros(len(words), bool)
    return np.array(found | [word.isdigit() or (len(word) == 1 and word.isascii()) for word in words], bool)


def _are_topical(pairs: Indices, occurrences: Indices, n_documents: float) -> Mask:
    """Marks the words that seem to carry a topic, and so are not stop words. `pairs` holds their co-occurrences.

    Such a word passes two tests. First, the words that occur with it are distributed unlike words overall, by Pearson's
    φ² less what chance gives. That test alone is misled by short texts, in which one function word leaves no room for
    another. Second, they occur with it more often than by chance, by the mean lift, which long texts always raise.
    """
    totals = pairs.sum(axis=1).astype(np.float64)
    expected = np.outer(totals, totals) / np.maximum(totals.sum() - totals, 1)[:, None]
    terms = np.square(pairs - expected) / np.maximum(expected, 1e-9) - (expected > 0)
    np.fill_diagonal(terms, 0)
    lifts = pairs * n_documents / np.outer(occurrences.astype(np.float64), occurrences)
    differ = terms.sum(axis=1) > _MIN_ASSOCIATION * totals
    return np.asarray(differ & ((pairs * lifts).sum(axis=1) > _MIN_LIFT * totals))
