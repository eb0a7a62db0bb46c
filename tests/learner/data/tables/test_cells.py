"""Checks the cell kernels against the definitions in `values.py`, and against Python's own parsers."""

import math

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from terafit.learner.data.schema.columns import Role
from terafit.learner.data.tables import values
from terafit.learner.data.tables.column_parser import ColumnParser
from terafit.learner.data.tables.words import words
from tests.learner.data.tables.reading import slot

quick = settings(max_examples=200, deadline=None, derandomize=True)
marks = st.sampled_from([".", ",", values.ASSUMED_POINT])
almost_grouped = st.from_regex(
    r"[-+]?[0-9]{1,4}([.,' \xa0\u202f\u2019][0-9]{3}){1,3}([.,][0-9]{0,4})?", fullmatch=True
)
almost_numbers = st.text("0123456789" * 3 + "..,,-+eEx é", max_size=11)
almost_names = st.one_of(
    st.text("ab09 .,-:|%\t\n\x00é~", max_size=20),
    st.from_regex(r" ?(?ai:true|false|-?[0-9]{1,19}[.,]0{0,3}1?) ?", fullmatch=True),
    st.from_regex(r"-?[0-9](\.[0-9]{1,3})?[eE]\+[0-9]{2}", fullmatch=True),
    st.text(max_size=40),
)


@quick
@given(
    st.lists(
        almost_numbers | almost_grouped | st.floats().map(repr) | st.sampled_from(["NA", " null", "TRUE"])
    ),
    marks,
)
def test_numbers(texts, decimal):
    found = ColumnParser(decimal).scalars(pa.array(texts, pa.string()), Role.NUMBER, 0)
    expected = [values.number(text, decimal) for text in texts]
    np.testing.assert_allclose(found, expected, rtol=1e-15, atol=1e-37)


def test_short_numbers_are_exact():
    random = np.random.default_rng(0)
    texts = [f"{random.normal() * 10.0 ** random.integers(7):.{random.integers(7)}f}" for _ in range(20_000)]
    assert ColumnParser(".").scalars(pa.array(texts), Role.NUMBER, 0).tolist() == list(map(float, texts))


@pytest.mark.parametrize(
    "text", ["2106e595", "1e38", "inf", "0x1F", "1_000", "1,5", "1.2.3", "12 kg", "e5", "+"]
)
def test_what_is_no_number(text):
    assert ColumnParser(".").scalars(pa.array([text, "7"]), Role.NUMBER, 0).tolist() == [math.inf, 7]


@quick
@given(st.lists(almost_names))
def test_categories(texts):
    found = ColumnParser(".").scalars(pa.array(texts, pa.string()), Role.CATEGORY, slot("c"))
    names = [values.category(text, 2) for text in texts]
    np.testing.assert_array_equal(found, [slot("c", name) if name else math.nan for name in names])


def test_categories_keep_their_bytes():
    texts = ["007", "7", "2106e595", "2106e596", "a b", "a_b", "a%20b", "A b", "1.10", "1.1", "NA"]
    texts += ["12345678901234567890", "12345678901234567891", str(2**32 + 7)]
    assert len(set(ColumnParser(".").scalars(pa.array(texts), Role.CATEGORY, 0))) == len(texts)


@quick
@given(st.lists(st.integers(-(2**63), 2**63 - 1) | st.sampled_from([-(2**63), 2**63 - 1, 0]), max_size=150))
def test_integers_hash_as_their_text(integers):
    found = ColumnParser(".").scalars(pa.array(integers, pa.int64()), Role.CATEGORY, slot("c"))
    assert found.tolist() == [slot("c", str(integer)) for integer in integers]


@quick
@given(st.lists(st.text("aZ_9 ,'\n\x00ÉßΣİ中\u0301\u2019\u00a0—€😀٣"), min_size=1))
def test_words(texts):
    starts, hashes, _ = ColumnParser(".").ragged(pa.array(texts), Role.TEXT, slot("t"))
    found = [hashes[a:b].tolist() for a, b in zip(starts[0, :-1], starts[0, 1:], strict=True)]
    assert found == [[slot("t", word) for word in words(text, 2)] for text in texts]
