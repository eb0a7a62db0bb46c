"""Names are checked by hashing them again, here, and against VW's own --invert_hash."""

import json
import random
from collections import defaultdict

import mmh3
import numpy as np
import pyarrow as pa
import pytest
import vowpalwabbit
from pyarrow import csv, parquet

from terafit.families.feature_names import NameFinder
from terafit.families.linear.description import table as weight_table
from terafit.learner.data.feature_names.named_blocks import named_blocks
from terafit.learner.data.feature_names.search import NameSearch
from terafit.learner.data.features.options import Features
from terafit.learner.data.source import Source
from terafit.learner.data.splits import cut
from terafit.learner.data.storage import find_files
from tests.running import train, write_lines

BITS = 8


def search(path, form="vw", slots=range(1 << BITS), **features):
    """Returns the slot of each name that the search finds."""
    source, slots = Source(form, Features(**{"bits": BITS} | features)), np.array(slots, np.uint32)
    found = NameSearch(source.features, slots)
    for split in cut(find_files([str(path)]), 1, bool):
        found.read(named_blocks(source, split), threads=2)
    assert len(set(found.names)) == len(found.names)
    return dict(zip(found.names, slots[found.owners].tolist(), strict=True))


def slot_of(name, bits=BITS):
    slot = 0
    for factor in name.split("*"):
        gram, namespace = 0, ""
        for word in factor.split(" "):
            namespace, word = word.split("^") if "^" in word else (namespace, word)
            gram = gram * 27942141 + mmh3.hash(word, mmh3.hash(namespace, signed=False), signed=False)
        slot = slot * 16777619 ^ gram
    return slot % 2**bits


def random_lines(count, seed=0):
    rng = random.Random(seed)
    spaces = [rng.sample(["a", "b", "bb", "c"], rng.randint(1, 4)) for _ in range(count)]
    words = lambda: " ".join(rng.choices("pqrstu", k=rng.randint(0, 4)))  # noqa: E731
    return ["1 " + " ".join(f"|{space} {words()}" for space in row) for row in spaces]


@pytest.mark.parametrize(
    "features",
    [
        {"interactions": ("::",)},
        {"interactions": ("aa", "ab"), "permutations": True},
        {"interactions": ("aaab", "cbb"), "ignore_linear": ("a",)},
        {"interactions": ("bb,a,a",), "ignore": ("c",)},
        {"ngram": ("3",), "skips": ("1",)},
        {"ngram": ("b2",), "interactions": ("bb", "abc")},
    ],
)
def test_every_name_hashes_to_its_slot_and_crowding_hides_none(tmp_path, features):
    path = write_lines(tmp_path / "rows.vw", random_lines(40))
    names = search(path, **features)
    assert names == {name: slot_of(name) for name in names}
    model = train(path, tmp_path, loss="squared", solver="online", bits=30, **features)
    roomy = search(path, slots=model.slots, bits=30, **features)
    assert roomy.keys() == names.keys()
    assert set(roomy.values()) == set(model.slots.tolist())


def test_the_names_are_those_of_vw(tmp_path):
    path = write_lines(tmp_path / "rows.vw", random_lines(30, seed=1))
    options = f"-b 22 -q ab -q cc --cubic abc --noconstant --quiet --invert_hash {tmp_path}/names"
    with vowpalwabbit.Workspace(options) as vw:
        for number, line in enumerate(path.read_text().splitlines()):
            vw.learn(f"{(-1) ** number * (number + 1)}{line[1:]}")
    lines = (line.split(":") for line in (tmp_path / "names").read_text().splitlines() if "^" in line)
    expected = {fields[0]: int(fields[1]) for fields in lines}
    assert len(expected) > 200
    ours = search(path, slots=sorted(set(expected.values())), bits=22, interactions=("ab", "cc", "abc"))
    assert expected.items() <= ours.items()


def test_all_that_vw_text_can_spell(tmp_path):
    path = tmp_path / "rows.vw"
    path.write_bytes(
        b"1 'tag|u:2 city:Lyon at:x:y n:-.5 hex:0x1f zero:0|v :3 :0 :4\t007 7 caf\xc3\xa9 caf\xe9\r\n-1 | top\n"
    )
    assert search(path).keys() == {
        *("u^city:Lyon", "u^at:x:y", "u^n", "u^hex", "top"),
        *("v^[0]", "v^[2]", "v^007", "v^7", "v^café", "v^caf\\xe9"),
    }


def test_names_with_one_whole_hash_are_told_apart(tmp_path):
    seen = {}
    pair = next(
        (seen[h], w) for w in map("w{}".format, range(10**6)) if seen.setdefault(h := mmh3.hash(w), w) != w
    )
    path = write_lines(tmp_path / "rows.vw", [f"1 | {word}" for word in pair])
    slot = mmh3.hash(pair[0], signed=False)
    assert search(path, slots=[slot], bits=32) == dict.fromkeys(pair, slot)


def test_a_late_name_is_found_among_many_blocks(tmp_path):
    path = write_lines(
        tmp_path / "rows.vw", [f"1 |a {'w' * 50}{i % 900}" for i in range(60_000)] + ["1 |a late"]
    )
    names = search(path)
    assert len(names) == 901
    assert names["a^late"] == slot_of("a^late")


def test_libsvm_indices_and_their_crosses(tmp_path):
    path = write_lines(tmp_path / "rows.libsvm", ["1 3:1 7:2", "-1 7:1"])
    crosses = {f"{a}*{b}": (a * 16777619 ^ b) % 2**BITS for a, b in [(3, 3), (3, 7), (7, 7)]}
    assert search(path, "libsvm", interactions=("::",)) == {"3": 3, "7": 7} | crosses


ROWS = [
    {"label": 1, "Age": 30, "city": "New York", "hits": 9, "note": "Free ENTRY now"},
    {"label": 0, "Age": None, "city": "50%", "hits": 0, "note": "héllo"},
    {"label": 0, "Age": 7.5, "city": None, "hits": None, "note": None},
]


@pytest.mark.parametrize("form", ["csv", "jsonl", "parquet", "memory"])
def test_tables(tmp_path, form):
    table, path = pa.Table.from_pylist(ROWS), tmp_path / f"rows.{form.replace('memory', 'parquet')}"
    if form == "jsonl":
        write_lines(path, map(json.dumps, ROWS))
    else:
        (csv.write_csv if form == "csv" else parquet.write_table)(table, path)
    model = train(path, tmp_path, text="note", ngram="2", bucket="hits", q="age,city", l2=1)
    weights = weight_table(model, None, NameFinder(table if form == "memory" else path))
    slots = dict(zip(weights["name"].to_pylist(), weights["slot"].to_pylist(), strict=True))
    assert slots.keys() == {
        *("(intercept)", "age", "city^New York", "city^50%", "hits^2^3", "hits^0", "age*city^New York"),
        *("age^empty", "age*city^50%", "age^empty*city^50%"),
        *("note^free", "note^entry", "note^now", "note^héllo", "note^free entry", "note^entry now"),
    }
    assert slots["note^free entry"] == slot_of("note^free entry", 24)


def test_lists_maps_and_partition_keys(tmp_path):
    (tmp_path / "t" / "site=web").mkdir(parents=True)
    counts = pa.array([[("k", 2.0)], []], pa.map_(pa.string(), pa.float64()))
    table = pa.table(
        {"label": [1, 0], "tags": [["x", "y"], ["z"]], "counts": counts, "v": [[0.0, 2.0], [1.0]]}
    )
    parquet.write_table(table, tmp_path / "t" / "site=web" / "part.parquet")
    model = train(tmp_path / "t", tmp_path, categorical="site", solver="online")
    names = set(weight_table(model, None, NameFinder(tmp_path / "t"))["name"].to_pylist())
    assert names == {"(intercept)", "tags^x", "tags^y", "tags^z", "counts^k", "v^0", "v^1", "site^web"}


def test_a_click_log_has_a_name_for_every_slot_and_every_value(tmp_path):
    """The table is shaped like Criteo's: 13 counts and 26 hexadecimal ids, with gaps and many collisions."""
    rng, rows, path = np.random.default_rng(0), 5000, tmp_path / "clicks.tsv.gz"
    counts = rng.poisson(3, (13, rows)).astype(str)
    ids = np.char.mod("%08x", rng.zipf(1.2, (26, rows)) % 10**6 * 2654435761 % 2**32)
    cells = np.where(rng.random((39, rows)) < 0.1, "", np.vstack([counts, ids]))
    np.savetxt(path, np.vstack([rng.choice(["0", "1"], rows), cells]).T, "%s", "\t")
    model = train(path, tmp_path, header=False, label=1, categorical="15-40", solver="online", bits=16)
    weights = weight_table(model, None, NameFinder(path))
    assert weights["name"].null_count == 0
    ours = defaultdict(set)
    for name in weights["name"].to_pylist():
        ours[name.partition("^")[0]].add(name.partition("^")[2])
    options = csv.ReadOptions(autogenerate_column_names=True), csv.ParseOptions(delimiter="\t")
    cells = csv.read_csv(path, *options, csv.ConvertOptions(column_types={"f16": pa.string()}))["f16"]
    assert ours["c17"] == set(cells.to_pylist()) - {""}
