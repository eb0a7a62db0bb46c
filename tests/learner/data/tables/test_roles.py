import numpy as np
import pyarrow as pa
import pytest

from terafit.learner.data.features.options import Features
from terafit.learner.data.formats.detection import infer_source
from terafit.learner.data.storage import find_files
from terafit.learner.errors import DataError, OptionError
from tests.learner.data.tables.reading import encode, features, read

SHOP = "y,w,order,user,item,n1,n2,note\n1,2,A-1,u1,i1,3,4,Very good\n0,,A-2,u2,i2,5,6,bad\n"


@pytest.mark.parametrize(
    ("cells", "role"),
    [
        (["1", "NA", "2.5", ""], "number"),
        (["True", "FALSE"], "number"),
        (["", ""], "number"),
        (["1", "2", "3", "oops"], "number"),
        (["0"] * 50 + ["a", "b"], "category"),
        (["2106e595", "68fd1e64", "80e26c9b"], "category"),
        (["01234", "98052"], "category"),
        (["07", *map(str, range(100))], "number"),
        (["01234", *map(str, range(10_000, 10_100))], "category"),
        (["1700027471476026", "1700070918286031"], "number"),
        (["2017-11-07 9:30", "2017-11-07 13:40"], "date"),
        (["12345678901234567890", "5"], "category"),
        (["10.0.0.1", "192.168.100.200"], "category"),
        (["2024-01-31", "2024-02-01T10:00:00Z", "NA"], "date"),
        (["not in the labour force", "self employed in own firm"] * 5, "category"),
    ],
)
def test_guesses(save, cells, role):
    assert read(save("label,x\n" + "".join(f"1,{cell}\n" for cell in cells))).roles["x"] == role


def test_prose_is_refused_with_the_flag_to_add(save):
    path = save("label,Title,Body\n1,all the news that fits,and some that does not\n")
    with pytest.raises(OptionError, match="prose: add --text title,body"):
        read(path)
    assert read(path, text="title", categorical="body").rows[0] == features(
        *(("title", word) for word in ["all", "the", "news", "that", "fits"]),
        ("body", "and%20some%20that%20does%20not"),
    )


def test_spellings_that_differ_only_in_case_are_pointed_out(save):
    assert "differ only in letter case" in read(save("label,city\n1,Oslo\n0,oslo\n")).notes[-1]


def test_codes_and_heavy_tails_are_pointed_out():
    random = np.random.default_rng(0)
    columns = {
        "label": random.integers(0, 5, 2000),
        "shop": random.integers(1, 60, 2000),
        "user_id": random.integers(0, 10**9, 2000),
        "area": random.choice([10115, 20095, 80331, 50667], 2000),
        "age": random.normal(45, 8, 2000).round(),
        "children": random.poisson(1.2, 2000),
        "flag": random.integers(0, 2, 2000),
        "views": random.lognormal(2, 3, 2000).round(),
    }
    codes, counts = encode(pa.record_batch(columns)).notes[2:]
    assert codes.endswith("--categorical shop,user_id,area")
    assert counts.endswith("--bucket views")


@pytest.mark.parametrize("drop", ["n1,n2", ["N1", " n2"], "6-7", "n?", (6, 7)])
def test_ways_to_pick_columns(save, drop):
    found = read(save(SHOP), label=1, weight="W", id="order", text="8-", drop=drop)
    assert found.rows[1] == features(("user", "u2"), ("item", "i2"), ("note", "bad"))
    assert (found.labels, found.weights, found.ids) == ([1, 0], [2, 1], ["A-1", "A-2"])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"label": "y", "drop": "usr"}, "--drop: no column is called 'usr'; did you mean user?"),
        ({"label": "clicked"}, "the columns are y, w, order"),
        ({"label": "9"}, "numbered from 1 to 8"),
        ({"label": "y,w"}, "--label takes one column"),
        ({"label": "y", "drop": "y"}, "both --label and --drop"),
        ({"text": "note", "categorical": "7-8"}, "both --text and --categorical"),
        ({"label": "y", "drop": "*"}, "no column is left as a feature"),
    ],
)
def test_options_that_do_not_fit(save, options, message):
    with pytest.raises((OptionError, DataError), match=message):
        read(save(SHOP), **options)


@pytest.mark.parametrize(
    ("cells", "labels"),
    [
        (["0", "1.0", "NA", ""], [0, 1, None, None]),
        (["-1", "+1"], [-1, 1]),
        (["True", " false", ""], ["True", "false", None]),
        (["None", "Mild ", "mild", "3"], ["None", "Mild", "mild", 3]),
        (["1", "01", "1.0", "007", "0.5"], [1, "01", 1, "007", 0.5]),
        (["9007199254740993", "9007199254740992", "5"], ["9007199254740993", "9007199254740992", 5]),
        (["male", "NA", "female", "\\N", "NULL"], ["male", None, "female", None, None]),
        (["V45", "E11", "E12", "250.1", "250.10"], ["V45", "E11", "E12", 250.1, "250.10"]),
    ],
)
def test_labels(save, cells, labels):
    found = read(save("label,x\n" + "".join(f"{cell},1\n" for cell in cells)))
    assert (found.labels, found.faults) == (labels, [])


def test_bad_weights(save):
    found = read(save("label,w,x\n1,-1,1\n1,heavy,1\n1,0,1\n1,2,1\n1,3,1\n"), weight="w")
    assert found.weights == [0, 2, 3]
    assert "line 2: the weight in w is negative" in found.faults[0]
    assert "line 3: the column w holds numbers, and 'heavy'" in found.faults[1]


def test_columns_match_by_name_at_prediction(save):
    trained = read(save(SHOP), label="y", id="order", weight="w", drop="note", categorical="n1")
    found = read(save("N2;other;n1;item;user;order\n4;?;3;i1;u1;B-1\n", "new.csv"), trained=trained)
    assert (found.rows, found.labels, found.ids) == (trained.rows[:1], [None], ["B-1"])
    assert read(save("n2,n1,item,user,k\n4,3,i1,u1,9\n", "new.csv"), trained=trained, id="k").ids == ["9"]
    with pytest.raises(DataError, match="lacks the column item; is itme meant for item"):
        read(save("n2,n1,itme,user\n4,3,i1,u1\n", "new.csv"), trained=trained)
    with pytest.raises(OptionError, match="the model has settled its columns"):
        read(save(SHOP), trained=trained, numeric="n1")
    assert read(save(SHOP), trained=trained, label="y", categorical="n1").content == trained.content


def test_feature_options_name_columns(save):
    wanted = Features(interactions=("User, 5", "::", "ui"), ngram=("2",), skips=("Note,1",), ignore=("n1",))
    found = read(save(SHOP), wanted, label="y", text="note", id="order")
    resolved = found.source.features
    assert resolved.interactions == ("user,item", "::", "ui")
    assert (resolved.ngram, resolved.skips, resolved.ignore) == (("note,2",), ("note,1",), ("n1,",))
    again = infer_source(find_files([str(save(SHOP))]), None, wanted, {}, print, trained=found.source)
    assert again.features == resolved  # Tomorrow's run gives the same options beside today's model.
    names = ["w", "n1", "n2", "user", "item", "note", "note"]
    assert found.blocks[0].rows.groups[:7].tolist() == [resolved.group_of(name) for name in names]


@pytest.mark.parametrize(
    ("wanted", "message"),
    [
        (Features(interactions=("user,itme",)), "did you mean item"),
        (Features(interactions=("user,y",)), "y is not a feature"),
        (Features(interactions=("user",)), "between commas"),
        (Features(ignore=("usr",)), "did you mean user"),
        (Features(ngram=("2",)), "--text"),
    ],
)
def test_feature_options_that_do_not_fit(save, wanted, message):
    with pytest.raises(OptionError, match=message):
        read(save(SHOP), wanted, label="y")
