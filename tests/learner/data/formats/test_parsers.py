import contextlib
import io
import random

import numpy as np
import pytest
import vowpalwabbit
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import sparse
from sklearn.datasets import dump_svmlight_file

from terafit.learner.data.features.expansion import expand
from terafit.learner.data.features.hashing import CONSTANT_HASH, hash_name
from terafit.learner.data.features.options import Features
from tests.running import parse


@settings(max_examples=500, derandomize=True, deadline=None)
@given(st.from_regex(r"[-+]?([0-9]{1,22}\.?[0-9]{0,22}|\.[0-9]{1,22})([eE][-+]?[0-9]{1,3})?", fullmatch=True))
def test_numbers_read_as_python_reads_them(text):
    block, wanted = parse(f"1 | x:{text}".encode()), float(text)
    if abs(wanted) > 1.0001e37:
        assert "not finite" in block.bad_rows[0][1]
    elif abs(wanted) < 0.9999e-37:
        assert (block.bad_rows, block.rows.values.tolist()) == ([], [])
    elif 1.0001e-37 < abs(wanted) < 0.9999e37:
        assert block.rows.values.tolist() == [pytest.approx(wanted, rel=1e-15, abs=0)]


def test_short_strings_are_numbers_just_where_python_says_so():
    rng = random.Random(0)
    texts = [
        "".join(rng.choices("0123456789.e-", [3] * 10 + [4, 1, 1], k=rng.randint(1, 14)))
        for _ in range(20_000)
    ]
    texts += [
        f"{rng.random() / 10 ** rng.randint(0, 11):.{rng.randint(0, 9)}e}{rng.choice(['', '', ';'])}"
        for _ in range(3000)
    ]
    wanted = []
    for text in texts:
        with contextlib.suppress(ValueError):
            wanted += [float(text)] if abs(float(text)) <= 1e37 else []
    labels = parse("\n".join(f"{text} 1:1" for text in texts).encode(), "libsvm").rows.labels
    np.testing.assert_allclose(labels, wanted, rtol=1e-15, atol=1e-290)


@pytest.mark.parametrize(
    ("line", "format_name", "cause"),
    [
        (b"1 | a:inf", "vw", "'a:inf' is not finite"),
        (b"1 |n:1e30 a:1e30", "vw", "not finite"),
        (b"nan | a", "vw", "'nan' is not finite"),
        (b"1abc | a", "vw", "the label '1abc'"),
        (b"1 -2 | a", "vw", "importance of 0 or more"),
        (b"1 | cost:3,75", "vw", "the value in 'cost:3,75'"),
        (b"1 | a:", "vw", "no value"),
        (b"1 |:2 a", "vw", "namespace"),
        (b"1,0.5,3", "vw", "not VW text"),
        ("1 | a".encode("utf-16"), "vw", "UTF-16"),
        (b"1 3:1\r-1 4:1", "libsvm", "carriage return"),
        (b"1 |f a", "libsvm", "not LIBSVM"),
        (b"1,2 3:1", "libsvm", "the label '1,2'"),
        (b"1 a:1", "libsvm", "the index in 'a:1'"),
        (b"1 4294967296:1", "libsvm", "the index"),
        (b"1 3:x", "libsvm", "the value in '3:x'"),
        (b"1 3:NaN", "libsvm", "not finite"),
    ],
)
def test_a_bad_line_is_named_and_its_neighbours_are_whole(line, format_name, cause):
    good = b"1 | 7:2\n" if format_name == "vw" else b"1 7:2\n"
    block = parse(good + line + b"\n" + good, format_name)
    [(position, message)] = block.bad_rows
    assert cause in message and len(good) <= position <= len(good) + len(line)
    assert (block.rows.slots.tolist(), block.rows.values.tolist()) == ([7, 7], [2, 2])


def test_words_that_start_like_numbers_are_words():
    slots = parse(b"1 | page:info name:nancy").rows.slots.tolist()
    assert slots == [
        hash_name(b, hash_name(a, 0)) % 2**24 for a, b in [(b"page", b"info"), (b"name", b"nancy")]
    ]


def test_libsvm_as_scikit_learn_writes_it():
    matrix = sparse.random(50, 2**31 - 2, 1e-8, "csr", rng=np.random.default_rng(0))
    labels, stream = np.arange(50.0) - 7, io.BytesIO()
    dump_svmlight_file(matrix, labels, stream, comment="a: b | c", query_id=np.arange(50))
    rows = parse(stream.getvalue().replace(b"\n", b" # note:1\r\n") + b"  \n", "libsvm", bits=4).rows
    assert rows.labels.tolist() == labels.tolist()
    assert (rows.starts.tolist(), rows.slots.tolist()) == (matrix.indptr.tolist(), matrix.indices.tolist())
    np.testing.assert_allclose(rows.values, matrix.data, rtol=1e-15)


@pytest.mark.parametrize(
    "options",
    [
        {"interactions": ("::",)},
        {"interactions": (":::",)},
        {"interactions": ("a:", "cb", "bab", "aabc", "c::")},
        {"interactions": ("aa", "abb"), "permutations": True},
        {"interactions": ("::", "ba"), "leave_duplicate_interactions": True},
        {"ngram": ("3",), "skips": ("2",)},
        {"ngram": ("a2", "b3"), "skips": ("b1",), "interactions": ("ab",), "ignore": ("c",)},
        {"keep": ("ab",), "ignore_linear": ("a",), "interactions": ("ab",), "hash_seed": 9, "hash": "all"},
    ],
)
def test_random_lines_score_as_in_vw(options):
    """Under random weights, equal scores mean equal features."""
    flags = []
    for name, value in options.items():
        for item in value if isinstance(value, tuple) else [value]:
            flags += [f"--{name}"] if item is True else [f"--{name}", str(item)]
    vw = vowpalwabbit.Workspace(
        arg_list=[*flags, "-b", "10", "--quiet", "--min_prediction=-1e9", "--max_prediction=1e9"]
    )
    weights, rng = np.random.default_rng(0).normal(size=1024), random.Random(0)
    for slot, weight in enumerate(weights):
        vw.set_weight(slot, 0, weight)
    words = ["x", "y:2", "7", "z:-0.5", "long_name_of_a_feature", "k:v", "é"]
    lines = [
        " ".join(f"|{space} {' '.join(rng.choices(words, k=rng.randint(1, 4)))}" for space in spaces)
        for spaces in (rng.sample(["a", "ant", "b", "c:2", ""], rng.randint(1, 5)) for _ in range(40))
    ]
    scores = []
    for rows in expand(
        parse("\n".join(lines).encode(), bits=10, **options).rows, Features(bits=10, **options), 64
    ):
        scores += list(
            sparse.csr_matrix((rows.values, rows.slots, rows.starts), (len(rows.labels), 1024)) @ weights
        )
    wanted = [vw.predict(line) - weights[CONSTANT_HASH % 1024] for line in lines]
    np.testing.assert_allclose(scores, wanted, rtol=1e-4, atol=1e-3)


@pytest.mark.parametrize(
    ("format_name", "line"),
    [("libsvm", b"1 1:nan 2:inf 3:-Infinity 4:NaN 5:2"), ("vw", b"1 | 1:nan 2:inf 3:-Infinity 4:NaN 5:2")],
)
def test_values_that_are_not_finite_are_passed_on_to_families_that_take_them(format_name, line):
    rows = parse(line, format_name, dense=True).rows
    assert rows.slots.tolist() == [1, 2, 3, 4, 5]
    np.testing.assert_array_equal(rows.values, [np.nan, np.inf, -np.inf, np.nan, 2])
    for wrong in line.replace(b"5:2", b"5:1e38"), b"nan" + line[1:]:
        assert "not finite" in parse(wrong, format_name, dense=True).bad_rows[0][1]
    assert "'1:nan' is not finite" in parse(line, format_name).bad_rows[0][1]


@pytest.mark.parametrize("hashing", ["strings", "all"])
@pytest.mark.parametrize(
    "line",
    ["key\t'tag |ad x", "key\ttag|ad x", "a key\t|ad x", "-1 |d :solo", "1 |d:2 :solo :2 :a:b", "1 | :solo"],
)
def test_keys_and_nameless_words_read_as_in_vw(line, hashing):
    vw = vowpalwabbit.Workspace(f"--quiet --noconstant --hash {hashing}")
    example, block = vw.parse(line), parse(line.encode(), bits=18, hash=hashing)
    wanted = [(slot % 2**18, value) for slot, value in example.iter_features()]
    assert list(zip(block.rows.slots.tolist(), block.rows.values.tolist(), strict=True)) == wanted
    assert block.tags.text.tobytes().decode() == example.get_tag()
    label = example.get_simplelabel_label()
    np.testing.assert_array_equal(block.rows.labels, [label if label < 1e38 else np.nan])
