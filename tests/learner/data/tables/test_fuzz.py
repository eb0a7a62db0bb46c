"""Damaged text ends in rows or in a clear error, and no kernel reads outside its arrays."""

import os
import random
import subprocess
import sys
from pathlib import Path

import numpy as np

from terafit.learner.errors import TerafitError
from tests.conftest import ROOT
from tests.learner.data.tables.reading import read

SEEDS = {
    "a.csv": b'label,k,n,c,t,d\n1,a,-1.5,"x, ""y""",Some words,2024-01-31\n'
    b'0,b,NA,1005.0,"two\nlines",\n1,c,3e2,z,,2024-02-01\n',
    "a.tsv": b"label\tk\tn\tc\tt\nyes\ta\t1,5\tx\tSome words\nno\tb\t\ttrue\t\xc3\xa9\n",
    "b.jsonl": b'{"label":1,"k":1,"t":"","m":{%b}}\n' % b",".join(b'"%d":1' % i for i in range(32))
    + b'{"label":0,"m":{}}\n{"m":{"x":2.5}}\n' * 9,
    "a.jsonl": b'{"label":1,"k":7,"n":-1.5,"t":"a \\"b\\"","l":[1.5,null],"s":{"c":true}}\n'
    b'{"label":0,"k":"b","t":"\\u00e9","v":{"type":0,"indices":[3],"values":[2]}}\n',
}
FRAGMENTS = [
    *(bytes([byte]) for byte in b'",;\t\n\r \0\xff\\{}[]:.-e09'),
    b"\xef\xbb\xbf",
    b"9" * 400,
    b"null",
    b"\\ud800",
]


def fuzz(folder, cases):
    rng, accepted = random.Random(0), 0
    for _ in range(cases):
        name = rng.choice(list(SEEDS))
        text = bytearray(SEEDS[name])
        for _ in range(rng.randint(1, 4)):
            at = rng.randrange(len(text))
            text[at : at + rng.choice([0, 0, 1, 5])] = rng.choice([b"", *FRAGMENTS])
        (folder / name).write_bytes(text)
        try:
            whole = read(folder / name, id="k", text="t")
        except TerafitError:
            continue
        except Exception as error:
            raise AssertionError(bytes(text)) from error
        accepted += 1
        assert all(np.isfinite(block.rows.values).all() for block in whole.blocks), text
        assert read(folder / name, id="k", text="t", split_bytes=37).content == whole.content, text
    assert accepted > cases // 4


def test_damaged_text(tmp_path):
    command = [sys.executable, "-m", "tests.learner.data.tables.test_fuzz", tmp_path, "600"]
    subprocess.run(command, check=True, cwd=ROOT, env=os.environ | {"NUMBA_BOUNDSCHECK": "1"})


if __name__ == "__main__":
    fuzz(Path(sys.argv[1]), int(sys.argv[2]))
