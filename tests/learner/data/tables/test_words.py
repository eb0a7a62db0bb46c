"""Checks the tokeniser in every script, and under both versions of the schema."""

import unicodedata

import mmh3
import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import terafit
from terafit.learner.data.tables.words import hash_words, split_words, words

quick = settings(max_examples=300, deadline=None, derandomize=True)
CHARACTERS = (
    "aZ_9 ,'\n\x00\xadÉßΣİȺﬁ—€😀٣ی中文𠀀あが한\u0301\u0323\u200b\u200c\u200d\ufe0f\u1100\u1161\u11a8\u3099\u3000\uf900"
    "\uff21\uff0c\uff76\uff9e\u30ab\u30fc\u0e01\u0e40\u0e33\u0e38\u0e48\u0915\u093c\u0958\u09c7\u09be\u212b"
)
texts = st.text(CHARACTERS, max_size=25) | st.text(max_size=8)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("WIN £1000—it\u2019s FREE_now, Émile!", "win 1000 it s free_now émile"),
        ("\uff21 ﬁn Sil\xadbe İzmir ΟΔΟΣ nº", "a fin silbe izmir οδος nº"),
        ("हिन्दी भाषा, 금리", "हिन्दी भाषा 금리"),
        ("\u200cمی\u200cرود\u200c ❤\ufe0f 👨\u200d👩", "می\u200cرود"),
        ("足球比赛很好。iPhone手机", "足球 球比 比赛 赛很 很好 iphone 手机"),
        ("人工智能 的 足球", "人工智能 的 足球"),
        ("足球比赛", "足球比赛 足球 球比 比赛"),
        ("足球", "足球"),
        ("私はサッカーの試合を見た", "私 は サッカー の 試合 を 見 た"),
        ("ไปที่โรงเรียนทุกวันนะ", "ไปที่ ที่โร โรง งเรี เรีย ยน นทุ ทุก กวั วัน นนะ"),
    ],
)
def test_what_a_word_is(text, expected):
    assert words(text, 2) == expected.split()


def test_the_first_version_decomposes_and_splits_no_script():
    text = "Émile 足球比赛 می\u200cرود น้ำ"
    expected = ["e\u0301mile", "足球比赛", "می", "رود", "น้\u0e4d\u0e32"]
    assert words(text, 1) == split_words(pa.array([text]), 1).to_pylist() == expected


@quick
@given(st.lists(st.none() | texts, min_size=1, max_size=5))
def test_a_column_gives_the_words_of_its_cells(cells):
    column, expected = pa.array(["cut off", *cells])[1:], [words(cell or "", 2) for cell in cells]
    starts, hashes = hash_words(column, 7, 2)
    spellings = [word for cell in expected for word in cell]
    assert split_words(column, 2).to_pylist() == spellings
    assert np.diff(starts).tolist() == list(map(len, expected))
    assert hashes.tolist() == [mmh3.hash(word, 7, signed=False) for word in spellings]


@quick
@given(texts)
def test_composed_and_decomposed_spellings_are_one_word(text):
    assert words(unicodedata.normalize("NFD", text), 2) == words(unicodedata.normalize("NFC", text), 2)


@quick
@given(st.text(st.characters(max_codepoint=127)))
def test_ascii_is_split_alike_beside_other_text(text):
    assert words(f"{text} é", 2) == [*words(text, 1), "é"]


def test_bytes_that_are_not_text_are_refused():
    with pytest.raises(terafit.DataError, match=r"UTF.?8"):
        terafit.train({"t": [b"a b", b"caf\xf4"], "label": [0, 1]}, text="t")


@pytest.mark.parametrize(
    "topics",
    [
        ("球队 教练 比赛 足球 防守 冠军", "投资 经济 银行 基金 股票 利率"),
        ("サッカー 試合 選手 ゴール かんとく 勝つ", "銀行 かぶしき 金利 マネー 投資 ローン"),
        ("ส้มตำ ก๋วยเตี๋ยว ข้าวผัด น้ำตาล อร่อย", "ธนาคาร หุ้น ดอกเบี้ย ตลาด ลงทุน"),
    ],
    ids=["chinese", "japanese", "thai"],
)
def test_every_family_learns_from_text_without_spaces(topics):
    random, truth = np.random.default_rng(0), np.arange(200) % 2
    bodies = np.array(["".join(random.choice(topics[topic].split(), 8)) for topic in truth])
    seen, new, options = {"t": bodies[:150]}, {"t": bodies[150:]}, {"text": "t", "threads": 1}
    for model in (
        terafit.train(seen, truth[:150], **options),
        terafit.topics(seen, k=2, **options),
        terafit.cluster(seen, k=2, **options),
    ):
        found = model.predict(new)
        assert np.mean(np.round(found) == truth[150:]) in (0, 1)
        assert model.predict_one({"t": bodies[150]}) == pytest.approx(found[0])
