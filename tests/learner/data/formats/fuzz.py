"""Feeds damaged text to the parsers and what follows them: `NUMBA_BOUNDSCHECK=1 python -m MODULE CASES`."""

import random
import sys

import numpy as np

from terafit.learner.data.features.expansion import RowError, expand
from terafit.learner.data.features.options import Features
from terafit.learner.data.features.vocabulary import Vocabulary
from terafit.learner.data.formats.sparse_text.scanning import mark_delimiters
from tests.running import parse

SEEDS = [
    b"1 2 .5 'tag|user:2 a b:1e-3 :4 c:d:e |item 123456789012 0x1f:0x1f\n",
    b"1:2 1:nan 3:1\n",
    b"-1 qid:2 1:.5 70000:3e+2 # x\r\n",
]
FRAGMENTS = [bytes([byte]) for byte in b" \t\r\n:|'#.-+e0x9\0\xff"] + [
    b"\xef\xbb\xbf",
    b"9" * 400,
    b"inf",
    b"1e30",
]
OPTIONS = [{}, {"interactions": ("::", "user,item,:"), "ngram": ("3",), "skips": ("1",), "ignore": ("x",)}]


def damaged(rng):
    text = bytearray(b"".join(rng.choices(SEEDS, k=rng.randint(0, 4))))
    for _ in range(rng.randint(0, 12)):
        at = rng.randint(0, len(text))
        text[at : at + rng.choice([0, 0, 1, 5, 200])] = rng.choice(FRAGMENTS) * rng.choice([1, 1, 1, 2, 70])
    return bytes(text)


def main(cases):
    try:
        mark_delimiters(np.zeros(64, np.uint8), 65, np.zeros(200, np.uint32))
    except IndexError:
        pass
    else:
        sys.exit("bounds are not being checked")
    rng, vocabulary, rows, refused = random.Random(0), Vocabulary(), 0, 0
    for _ in range(cases):
        text, options = damaged(rng), rng.choice(OPTIONS)
        block = parse(text, rng.choice(["vw", "libsvm"]), **options)
        assert len(block.rows.labels) + len(block.bad_rows) <= text.count(b"\n") + 1, text
        rows, refused = rows + len(block.rows.labels), refused + len(block.bad_rows)
        try:
            for batch in expand(block.rows, Features(**options), 16):
                assert np.isfinite(batch.values).all() and batch.values.all(), text
                assert (
                    np.isfinite(batch.weights + batch.offsets).all() and not np.isinf(batch.labels).any()
                ), text
                ids, unknown = vocabulary.look_up(batch.slots)
                vocabulary.add(batch.slots, ids, unknown)
                assert (vocabulary.slots[ids - 1] == batch.slots).all()
        except RowError:
            refused += 1
    print(rows, refused)


if __name__ == "__main__":
    main(int(sys.argv[1]))
