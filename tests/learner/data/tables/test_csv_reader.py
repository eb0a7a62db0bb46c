"""Files as people save them give the clean file's rows, or a message that names the cause."""

import pytest

from terafit.learner.errors import DataError, OptionError
from tests.learner.data.tables.reading import features, read

CLEAN = "Bought,Unit Price,City\nyes,1.5,São Paulo\nno,,Oslo\nyes,-20,\nno,0.25,Oslo\n"
SEMICOLONS = CLEAN.replace(",", ";")


def each_cell(change, delimiter=","):
    return "".join(delimiter.join(map(change, line.split(","))) + "\n" for line in CLEAN.splitlines())


def test_the_clean_file(save):
    found = read(save(CLEAN), label="bought")
    assert found.labels == ["yes", "no", "yes", "no"]
    assert found.rows == [
        features(("unit_price", 1.5), ("city", "São%20Paulo")),
        features(("city", "Oslo")),
        features(("unit_price", -20)),
        features(("unit_price", 0.25), ("city", "Oslo")),
    ]
    assert found.notes == ["label: bought", "numbers: unit_price", "categories: city"]


SAME = {
    "semicolons": SEMICOLONS,
    "decimal commas": SEMICOLONS.replace(".", ","),
    "quoted decimal commas": each_cell(lambda cell: f'"{cell.replace(".", ",")}"'),
    "tabs": CLEAN.replace(",", "\t"),
    "bars": CLEAN.replace(",", "|"),
    "hive": CLEAN.replace(",", "\x01"),
    "byte-order mark": "\ufeff" + each_cell(lambda cell: f'"{cell}"'),
    "crlf": CLEAN.replace("\n", "\r\n"),
    "quoted crlf": each_cell(lambda cell: f'"{cell}"').replace("\n", "\r\n"),
    "carriage returns": CLEAN.replace("\n", "\r"),
    "quoted tabs": each_cell(lambda cell: f'"{cell}"', "\t"),
    "quoted between spaces": each_cell(lambda cell: f'"{cell}"', "   "),
    "no last line feed": CLEAN.rstrip(),
    "blank rows": "\n" + CLEAN.replace("\n", "\n\n , ,\n  \r\n"),
    "title": "Sales, by city\nExported on Monday\n\n" + CLEAN,
    "padded title": "Bought,,\n,,\n" + CLEAN,
    "excel's hint": "sep=;\n" + SEMICOLONS,
    "spaces": each_cell(lambda cell: f" {cell}  "),
    "spaces around quotes": each_cell(lambda cell: f' "{cell}" '),
    "letter case": CLEAN.replace("Bought", "BOUGHT").replace("City", "city"),
    "headers repeated by cat": CLEAN.replace("\nyes", "\n" + CLEAN.split("\n")[0] + "\nyes"),
    "marked headers repeated": CLEAN.replace("\nno", "\n\ufeff" + CLEAN.split("\n")[0] + "\r\nno"),
    "trailing delimiter": CLEAN.replace("\n", ",\n"),
    "row numbers": "".join(f"{i or ''},{line}\n" for i, line in enumerate(CLEAN.splitlines())),
    "reordered": "".join(",".join(line.split(",")[::-1]) + "\n" for line in CLEAN.splitlines()),
    **{
        f"missing as {word}": CLEAN.replace(",,", f",{word},")
        for word in ("NA", "null", "#N/A", "#DIV/0!", "#NAME?", "nan", "\\N")
    },
}


@pytest.mark.parametrize("name", SAME)
@pytest.mark.parametrize("split_bytes", [None, 5])
def test_files_that_read_like_the_clean_one(save, name, split_bytes):
    clean = read(save(CLEAN, "clean.csv"), label="Bought")
    path = save(SAME[name])
    assert read(path, label="Bought", split_bytes=split_bytes).content == clean.content
    assert read(path, trained=clean).content == clean.content


REFUSED = {
    "UTF-16 text: add --encoding utf-16": CLEAN.encode("utf-16"),
    "not UTF-8 text: .* --encoding": CLEAN.replace("City", "Cité").encode("cp1252"),
    "spreadsheet": b"PK\x03\x04\x14\x00",
    "there are no rows": "Bought,City\n",
    "'City' and 'City' go by the same name": CLEAN.replace("Unit Price", "City"),
    "1,500 in the column price may have a decimal mark": "bought;price\n1;1,500\n0;12\n",
    "1.500 in the column price may have a decimal mark": "bought;price\n1;1.500\n0;12\n",
    "numbers with units": "bought,price\n1,$5\n0,$7.50\n",
    "dates in a local spelling": "bought,day\n1,01/02/2024\n0,03/02/2024\n",
    "line 2: 4 cells where the table has 3": CLEAN.replace("\n", ",\n").replace(",\n", "\n", 1),
    "line 1: a row of data stands above the header": "no,3,Rome\n" + CLEAN,
}


@pytest.mark.parametrize("cause", REFUSED)
def test_files_that_are_refused(save, cause):
    with pytest.raises((DataError, OptionError), match=cause):
        read(save(REFUSED[cause]), label="bought")


def test_a_row_that_is_not_utf8_is_a_bad_row(save):
    found = read(save(CLEAN.encode("cp1252")), label="bought")
    assert found.rows == read(save(CLEAN, "clean.csv"), label="bought").rows[1:]
    assert "line 2: this is not UTF-8" in found.faults[0]


def test_a_last_row_of_totals_is_a_bad_row(save):
    found = read(save("shop,label\na,2\nb,3\nTotal,5\n,\n"))
    assert found.labels == [2, 3]
    assert "line 4: the last row holds totals" in found.faults[0]
    assert read(save("kind,label\ntotal,2\nb,3\ntotal,5\n")).labels == [2, 3, 5]


@pytest.mark.parametrize(("first", "delimiter"), [("", ","), ("Summe", ";"), ("合計", "\t")])
def test_a_row_of_sums_is_totals_in_any_language(save, first, delimiter):
    def labels(last, terms=range(1, 7)):
        text = "shop,x,label\n" + "".join(f"s{i % 2},{i}.5,{i}\n" for i in terms) + f"{first},{last}\n"
        text = text.replace(",", delimiter)
        return read(save(text.replace(".", ",") if delimiter == ";" else text)).labels

    assert labels("24,21") == labels(",21") == [1, 2, 3, 4, 5, 6]
    assert labels("24,22")[-1] == 22
    assert labels("2,21")[-1] == 21
    assert labels(",1", [1, -1, 1, -1, 1]) == [1, -1, 1, -1, 1, 1]


@pytest.mark.parametrize(
    ("word", "value", "role"),
    [
        ("#NV", "{},5", "number"),
        ("#NV", "{}", "number"),
        ("k.A.", "{},5", "number"),
        ("other", "{}", "category"),
    ],
)
def test_numbers_stay_numbers_when_most_cells_are_one_word(save, word, value, role):
    path = save("x;label\n" + "".join(f"{word if i % 5 else value.format(i)};1\n" for i in range(200)))
    found = read(path)
    assert found.roles["x"] == role
    assert len(found.faults) == (160 if role == "number" else 0)
    assert not read(path, na=word).faults


def test_the_decimal_mark_can_be_told(save):
    path = save("label;price\n1;1,500\n0;12\n")
    assert read(path, decimal=",").rows == [features(("price", 1.5)), features(("price", 12))]


def test_stray_quotes_in_tsv_are_text_unless_told(save):
    path = save('label\tx\n1\t"a\n0\tb"\n1\tc\n', "table.tsv")
    assert read(path).rows == [features(("x", name)) for name in ('"a', 'b"', "c")]
    assert read(path, quote='"').rows == [features(("x", name)) for name in ("a%0A0%09b", "c")]


@pytest.mark.parametrize(
    "text", ["1,0.5\n0,2\n", "ham,red\nspam,blue\nham,green\n", "a,2024-01-31\nb,2024-02-01\n"]
)
def test_a_header_that_looks_like_data(save, text):
    with pytest.raises(DataError, match=r"line 1: the header looks like data .* --no-header"):
        read(save(text), label=1)
    assert len(read(save(text), label=1, header=False).rows) == text.count("\n")
    assert len(read(save(text), label=1, header=True).rows) == text.count("\n") - 1


def test_names_may_be_digits(save):
    found = read(save("0,1,target\n5,6,1\n"), label="target", categorical="1")
    assert found.rows == [features(("0", 5), ("1", "6"))]


def test_without_a_header_the_label_may_be_left_out_at_prediction(save):
    trained = read(save("1,0.5,a\n0,2,b\n"), label=1, header=False)
    found = read(save("0.5,a\n2,b\n", "new.csv"), trained=trained)
    assert (found.rows, found.labels) == (trained.rows, [None, None])
    with pytest.raises(DataError, match="has 4 columns and no header; the model was trained on 3"):
        read(save("1,2,3,4\n", "new.csv"), trained=trained)


def test_a_model_that_continues_another_still_knows_every_column(save):
    first = read(save("1,x,2\n0,y,3\n"), label=1, drop=2, header=False)
    second = read(save("1,x,2\n0,y,3\n"), trained=first)
    assert read(save("z,3\n", "new.csv"), trained=second).rows == first.rows[1:]


def test_an_unlabelled_row_of_empty_cells_is_still_predicted(save):
    trained = read(save("label,a,b\n1,2,x\n"))
    assert read(save("a,b\n,\n\n3,\n", "new.csv"), trained=trained).rows == [[], features(("a", 3))]


def test_one_column_with_commas_in_it_at_prediction(save):
    trained = read(save("label\tbody\n1\thi\n", "old.tsv"), text="body")
    found = read(save("body\nwell, then\nyes, no\n", "new.tsv"), trained=trained)
    assert found.rows[0] == features(("body", "well"), ("body", "then"))


def test_each_file_has_its_own_header(save):
    save("label,a,b\n", "parts/0.csv")
    save("label,a,b\n1,2,x\n", "parts/1.csv")
    folder = save("B,extra,A,Label\ny,?,3,0\n", "parts/2.csv").parent
    assert read(folder).rows == [features(("a", 2), ("b", "x")), features(("a", 3), ("b", "y"))]
    save("a,b\n4,z\n", "parts/3.csv")
    with pytest.raises(DataError, match=r"3\.csv lacks the column label"):
        read(folder)


def test_a_contradiction_far_down_names_the_line_the_column_and_the_remedy(save):
    path = save("label,size\n" + "1,25\n0,NA\n" * 200_000 + "1,XL\nmaybe,3\n")
    size, label = read(path).faults
    assert "line 400002: the column size holds numbers, and 'XL' is not" in size
    assert size.endswith("--categorical size")
    assert label.endswith("--categorical label")
    assert read(path, categorical=["size", "label"]).faults == []


@pytest.mark.parametrize(
    "options", [{"delimiter": "ab"}, {"delimiter": "é"}, {"quote": ",", "delimiter": ","}]
)
def test_impossible_dialects(save, options):
    with pytest.raises(OptionError, match="--delimiter"):
        read(save(CLEAN), **options)
