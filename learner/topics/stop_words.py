"""The words of raw text that say nothing of its topics."""

import numpy as np
from numpy.typing import NDArray

from terafit.learner.data.block import Positions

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


def function_words(words: list[str], tokens: Positions) -> NDArray[np.bool_]:
    """English ones by a list. Those of other languages are told by being both very frequent and short."""
    listed = set(_ENGLISH.split()) | {"a", "i"}
    english = np.array([word in listed for word in words], bool)
    short = np.zeros(len(words), bool)
    if np.count_nonzero(tokens) >= _LEAST_VOCABULARY:
        for place in np.argsort(-tokens, kind="stable")[:_COMMONEST]:
            short[place] = len(words[place]) <= _LONGEST and words[place].isalpha()
    for found in english, short:
        if tokens[found].sum() > _LEAST_SHARE * tokens.sum():
            scraps = [word.isdigit() or (len(word) == 1 and word.isascii()) for word in words]
            return np.array(found | scraps, bool)
    return np.zeros(len(words), bool)
