"""Every format gives the same words, told apart by their spelling."""

import json
import unicodedata
from collections import Counter

import mmh3
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

import terafit
from terafit import DataError, OptionError
from terafit.commands.dispatch import Commands
from terafit.learner.data.tables.words import words
from tests.learner.models.lda.planted import EVERY_WORD, WORDS, bags, documents, occurrences, write_vw
from tests.running import evaluate, train, write_lines, write_matrix

QUICK = {"model": "lda", "k": 2, "passes": 3}
ALL = QUICK | EVERY_WORD


def shares(folder, data):
    Commands().predict(folder / "model", data, folder / "shares", kind="scores")
    return np.loadtxt(folder / "shares", usecols=(0, 1), ndmin=2)


def documented_shares(model, bag):
    counts, alpha = np.array([bag.get(word, 0) for word in model.words]), model.estimate.alpha
    phi = model.estimate.counts + model.estimate.eta
    phi, gamma = phi / phi.sum(axis=0), alpha + counts.sum() / len(alpha)
    for _ in range(20):
        before, gamma = gamma, alpha + gamma * (counts / (phi @ gamma) @ phi)
        if np.abs(gamma - before).sum() / 2 <= counts.sum() / 1000:
            break
    return gamma / gamma.sum()


def test_every_format_gives_the_same_counts(tmp_path):
    counts = documents(40)[0]
    each = bags(counts)
    tokens = [list(Counter(bag).elements()) for bag in each]
    texts = [" ".join(row) for row in tokens]
    names = [f"w{word}" for word in range(WORDS)]
    listing = {"vocabulary": write_lines(tmp_path / "vocabulary", names), "first_index": 0}
    maps = pa.array([list(bag.items()) for bag in each], pa.map_(pa.string(), pa.int64()))
    tables = {"map": maps, "list": tokens, "vector": (counts.toarray() * 1.0).tolist()}
    for name, column in tables.items():
        pq.write_table(pa.table({"number": range(40), "c": column}), tmp_path / f"{name}.parquet")
    halves = (f"{' '.join(row[:9]).upper()},{i},{' '.join(row[9:])}" for i, row in enumerate(tokens))
    wide = (",".join(map(str, row)) for row in counts.toarray())
    inputs = {
        write_vw(tmp_path / "a.vw", counts): {},
        write_lines(tmp_path / "b.vw", (f"1 'tag|a {text}" for text in texts)): {},
        write_matrix(tmp_path / "indices.vw", counts, np.ones(40)): listing,
        write_matrix(tmp_path / "a.libsvm", counts, np.ones(40)): listing,
        write_lines(tmp_path / "a.csv", ["title,n,body", *halves]): {"text": "title,body"},
        write_lines(tmp_path / "wide.csv", [",".join(names), *wide]): {},
        write_lines(tmp_path / "a.jsonl", (json.dumps({"t": text}) for text in texts)): {"text": "t"},
        tmp_path / "map.parquet": {},
        tmp_path / "list.parquet": {},
        tmp_path / "vector.parquet": listing,
    }
    expected = sum(map(Counter, each), Counter())
    for path, options in inputs.items():
        model = train(path, tmp_path, **ALL, **options)
        assert occurrences(model) == expected, path
        assert_allclose(shares(tmp_path, path), [documented_shares(model, bag) for bag in each], atol=2e-3)
        assert evaluate(tmp_path, path)["unseen"] == 0


def test_words_that_share_a_hash_stay_apart(tmp_path):
    seen = {}
    one, other = next(
        (seen[hashed], word)
        for word in map("word{}".format, range(10**6))
        if seen.setdefault(hashed := mmh3.hash(word), word) != word
    )
    path = write_lines(tmp_path / "a.vw", [f"| {one}:30 a:30", f"| {other}:20 b:30"] * 10)
    model = train(path, tmp_path, **ALL | {"passes": 30})
    assert occurrences(model) == {one: 300, other: 200, "a": 300, "b": 300}
    asked = write_lines(tmp_path / "b.vw", [f"| {one}:9", f"| {other}:9"])
    assert_array_equal(shares(tmp_path, asked).round(), [[1, 0], [0, 1]])
    train(write_lines(path, [f"| {one} a"]), tmp_path, **ALL)
    assert evaluate(tmp_path, asked)["unseen"] == 0.5


@settings(max_examples=30, deadline=None, derandomize=True)
@given(st.lists(st.none() | st.text("aB_7 ,é\N{GREEK CAPITAL LETTER DELTA}ﬁ中\n—"), min_size=1, max_size=6))
def test_text_is_split_as_tables_specify(texts):
    texts = ["x", *texts]
    model = terafit.topics({"t": texts}, text="t", k=2, passes=1, threads=1, **EVERY_WORD)
    assert occurrences(model.fitted) == Counter(word for text in texts for word in words(text or "", 2))
    assert_allclose(
        [model.predict_proba_one({"T": text}) for text in texts], model.predict_proba({"t": texts})
    )


@pytest.mark.parametrize(
    "spellings",
    [
        ["währung", "süßes", "käse"],
        ["금리", "축구", "ㅋㅋ"],
        ["می\u200cرود", "کتاب\u200cفروش", "پول"],
        ["น้ำตาล", "ก๋วยเตี๋ยว", "หุ้น"],
        ["人工智能", "足球", "食べる"],
    ],
)
def test_words_are_shown_as_they_were_written(spellings):
    text = " ".join(spellings)
    model = terafit.topics(
        {"t": [text, unicodedata.normalize("NFD", text)]}, text="t", k=2, passes=1, **EVERY_WORD
    )
    assert occurrences(model.fitted) == dict.fromkeys(spellings, 2)


@pytest.mark.parametrize(
    "alphabet", [list(map(chr, range(0x4E00, 0x5000))), list("бвгдклмнпрст")], ids=["han", "cyrillic"]
)
@pytest.mark.parametrize("k", [2, 4])
def test_short_and_frequent_words_are_stop_words_only_if_they_go_with_any_topic(alphabet, k):
    random, length = np.random.default_rng(0), 2 if len(alphabet) > 100 else 4
    spellings = list(dict.fromkeys(map("".join, random.choice(alphabet, (2500, length)))))
    topical, function, rare = np.reshape(spellings[:40], (k, -1)), spellings[40:60], spellings[60:2000]
    texts = [
        " ".join([*random.choice(topical[row % k], 8), *random.choice(function, 7), *random.choice(rare, 10)])
        for row in range(600)
    ]
    kept = set(terafit.topics({"t": texts}, text="t", k=4, passes=1).fitted.words)
    assert kept >= set(topical.flat) and not kept & set(function)


def test_gaps_filters_and_other_columns_of_a_table():
    table = {
        "tags": [["a b", None, " ", "c"], None, [], ["c", "d"]],
        "counts": pa.array(
            [[("a", 2), ("z", 0)], [("y", None)], None, [("e", 1)]], pa.map_(pa.string(), pa.int8())
        ),
        "year": [1, 1, 1, 2],
    }
    model = terafit.topics(table, k=2, passes=1, where="year < 2", **EVERY_WORD)
    assert occurrences(model.fitted) == {"a": 2, "a b": 1, "c": 1}
    one = model.predict_proba_one({"tags": ["a b", "c"], "counts": {"a": 2}})
    assert_allclose(
        model.predict_proba({name: table[name] for name in ("tags", "counts")})[0], one, rtol=1e-5
    )


def test_an_empty_count_is_zero():
    model = terafit.topics({"bread": [4, None, 2], "salt": [None, 1, 1]}, k=2, passes=1, **EVERY_WORD)
    assert occurrences(model.fitted) == {"bread": 6, "salt": 2}


def test_vw_words(tmp_path):
    path = write_lines(tmp_path / "a.vw", ["|t:2 a b:1.5 |u a city:Lyon|x skipped", "|u 007\t7 é:+2\r"])
    model = train(path, tmp_path, **ALL, ignore="x")
    assert occurrences(model) == {"a": 3, "b": 3, "city:Lyon": 1, "007": 1, "7": 1, "é": 2}
    loaded = terafit.load_model(tmp_path / "model")
    for row in "|u a:3 b:3 city:Lyon |x a", {"t": {"a": 3, "b": 3, "city": "Lyon"}, "x": ["a"]}:
        assert_allclose(loaded.predict_proba_one(row), shares(tmp_path, path)[0], rtol=1e-5)


def test_pruning_looks_at_the_training_rows_alone(tmp_path):
    path = write_lines(
        tmp_path / "a.vw", ["| the a b c rare:9", "| the a b c", "| the b d", "| the d", "| the", "| x"]
    )
    assert train(path, tmp_path, **QUICK).words == ["a", "b", "c", "d"]
    assert train(path, tmp_path, **QUICK, max_words=2, stop_words={"A"}).words == ["b", "c"]
    held_out = write_lines(tmp_path / "b.vw", ["| rare x new a:9 b:9", "| new"])
    model = train(path, tmp_path, **QUICK, max_df=0.4, validation=held_out)
    assert model.words == ["a", "c", "d"]
    metrics = evaluate(tmp_path, held_out)
    assert model.summary["validation"] == pytest.approx(
        {name: metrics[name] for name in model.summary["validation"]}
    )


@pytest.mark.parametrize(("line", "named"), [("0:1 1:1", ["a", "b"]), ("1:1 3:1", ["a", "c"])])
def test_a_vocabulary_counts_from_0_or_1(tmp_path, line, named):
    (tmp_path / "words").write_bytes(b"\xef\xbb\xbfa\r\nb\r\nc\r\n\r\n")
    path = write_lines(tmp_path / "a.dat", [f"2 {line}"])
    assert train(path, tmp_path, **ALL, vocabulary=tmp_path / "words").words == named


@pytest.mark.parametrize(
    ("name", "lines", "options", "error", "message"),
    [
        ("a.vw", ["| a", "| a b:-1"], {}, DataError, "line 2: a word's count is -1"),
        ("a.vw", ["| a", "| a :2"], {}, DataError, "line 2: a count has no word"),
        ("a.vw", ["| a:1e12"], {}, DataError, "line 1: its counts sum to"),
        ("a.vw", ["| a", "| b"], {"min_df": 2}, DataError, "no word is left"),
        ("a.vw", ["1 0 | a"], {}, DataError, "no rows to learn from"),
        ("a.vw", ["| a"], {"vocabulary": ["a"]}, OptionError, "has the word 'a'"),
        ("a.vw", ["| a"], {"ngram": 2}, OptionError, "--ngram does not apply to topics"),
        ("a.vw", ["| a"], {"l2": 1}, OptionError, "--l2 does not apply"),
        ("a.vw", ["| a"], {"k": 0}, OptionError, "-k must be"),
        ("a.vw", ["| a"], {"batch_size": 5}, OptionError, "only with --solver online"),
        ("a.libsvm", ["0 1:1"], {"vocabulary": ["a", "b"]}, OptionError, "--first-index"),
        ("a.libsvm", ["0 0:1 2:1"], {"vocabulary": ["a", "b"]}, DataError, "does not name them all"),
        ("a.csv", ["n,title", "1,a", "2,b"], {}, OptionError, "as in --text title"),
    ],
)
def test_refusals(tmp_path, name, lines, options, error, message):
    with pytest.raises(error, match=message):
        train(write_lines(tmp_path / name, lines), tmp_path, **ALL | options)


def test_bad_rows_can_be_skipped(tmp_path):
    model = train(write_lines(tmp_path / "a.vw", ["| a", "| a b:-1", "| c"]), tmp_path, **ALL, max_bad_rows=1)
    assert occurrences(model) == {"a": 1, "c": 1} and model.summary["bad_rows"] == 1
