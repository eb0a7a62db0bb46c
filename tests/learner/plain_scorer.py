"""An independent scorer of linear models, which follows the manual's model-file format and imports no terafit."""

import json
import math
import re
import struct
import unicodedata
import zipfile
from collections import Counter
from datetime import UTC, date, datetime, time, timedelta
from fractions import Fraction
from itertools import combinations, combinations_with_replacement, pairwise, product
from urllib.parse import unquote
from zoneinfo import ZoneInfo

import mmh3
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet

BLANKS = "".join(map(chr, range(0x21)))
ERRORS = {"#N/A", "#DIV/0!", "#NAME?"} | {
    f"#{word}!"
    for word in re.findall(
        r"\w+",
        "VALUE REF NUM NULL SPILL CALC FIELD BLOCKED CONNECT BUSY UNKNOWN EXTERNAL PYTHON TIMEOUT ERROR",
    )
}
EMPTY = {
    "",
    "na",
    "n/a",
    "<na>",
    "nan",
    "nat",
    "null",
    "none",
    "nil",
    "\\n",
    "?",
    "-",
    ".",
    *map(str.lower, ERRORS),
}
NULLS = {"NA", "N/A", "#N/A", "<NA>", "NaN", "nan", "NULL", "null", "\\N"}
WILDCARD = (ord(":"), "")


class Model:
    def __init__(self, path):
        with zipfile.ZipFile(path) as archive:
            self.header = json.loads(archive.read("model.json"))
            slots, weights = (
                numbers_in(archive.read("slots.npy"), "I"),
                numbers_in(archive.read("weights.npy"), "d"),
            )
        assert self.header["format_version"] <= 2
        k = len(weights) // (len(slots) + 1)
        self.intercepts, *rows = (weights[at : at + k] for at in range(0, len(weights), k))
        self.weights = dict(zip(slots, rows, strict=True))

    def predict_file(self, path):
        options, layout = self.header["source"]["features"], self.header["source"]["layout"]
        if layout:
            rows = [(0, table_features(row, layout, options)) for row in table_rows(path)]
        else:
            read = vw_row if path.suffix == ".vw" else libsvm_row
            rows = [read(line, options) for line in path.read_text(encoding="utf-8").splitlines()]
        return [self.predict(initial, expanded(features, options)) for initial, features in rows]

    def predict(self, initial, features):
        known = [(self.weights[slot], value) for slot, value in features if slot in self.weights]
        scores = [
            initial + intercept + sum(weights[k] * value for weights, value in known)
            for k, intercept in enumerate(self.intercepts)
        ]
        z, classes = scores[0], self.header["classes"]
        match self.header["settings"]["loss"]:
            case "logistic":
                return 1 / (1 + math.exp(-z))
            case "hinge" | "squared-hinge":
                return classes["names"][z > 0]
            case "multinomial":
                return classes["names"][scores.index(max(scores))]
            case "poisson":
                return math.exp(min(z, 700))
        return z


def numbers_in(npy, code):
    return [
        number
        for (number,) in struct.iter_unpack(f"<{code}", npy[10 + int.from_bytes(npy[8:10], "little") :])
    ]


def hash_name(text, seed, options):
    if options["hash"] == "strings":
        text = text.strip(BLANKS)
        if re.fullmatch("[0-9]*", text):
            return (int(text or 0) + seed) % 2**32
    return mmh3.hash(text, seed, signed=False)


def namespace_hash(namespace, options):
    seed = options["hash_seed"]
    return hash_name(namespace, seed, options) if namespace else mmh3.hash("", seed, signed=False)


def is_number(text):
    return bool(re.fullmatch(r"[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?", text))


def vw_row(line, options):
    head, *sections = line.split("|")
    after_tab = head.partition("\t")[2]
    head = after_tab if is_number([*after_tab.split(), ""][0]) else head
    numbers = [token for token in re.split("[ \t]", head)[:-1] if token and token[0] != "'"]
    features = []
    for section in sections:
        first, *tokens = re.split("[ \t]", section)
        namespace, _, scale = first.partition(":")
        seed, scale, nameless = namespace_hash(namespace, options), float(scale or 1), 0
        for token in filter(None, tokens):
            name, _, rest = token.partition(":")
            if rest and not is_number(rest):
                code, value = hash_name(rest, hash_name(name, seed, options), options), 1
            else:
                code, value = (
                    hash_name(name, seed, options) if name else seed + nameless,
                    float(rest or 1) * scale,
                )
                nameless += not name
            features.append((namespace, code % 2 ** options["bits"], value))
    return float(numbers[2]) if numbers[2:] else 0, features


def libsvm_row(line, options):
    pairs = [token.split(":") for token in line.partition("#")[0].split() if ":" in token]
    return 0, [("", int(index), float(value)) for index, value in pairs if index != "qid"]


def table_rows(path):
    if path.suffix == ".parquet":
        table = pyarrow.parquet.ParquetFile(path).read()
    else:
        as_text = dict.fromkeys(pyarrow.csv.open_csv(path).schema.names, pa.string())
        table = pyarrow.csv.read_csv(path, convert_options=pyarrow.csv.ConvertOptions(column_types=as_text))
    keys = dict(map(unquote, folder.split("=")) for folder in path.parent.parts if "=" in folder)
    return [dict(named_cells(keys | row)) for row in table.to_pylist()]


def named_cells(row, prefix=""):
    for title, cell in row.items():
        name = prefix + re.sub(r"[\s\x00-\x1f:|,]+", "_", unicodedata.normalize("NFC", title).strip().lower())
        yield name, cell
        if isinstance(cell, dict):
            yield from named_cells(cell, f"{name}.")


def table_features(row, layout, options):
    named, parts = [], []
    for column in layout["columns"]:
        name, cell = column["name"], row.get(column["name"])
        if column["shape"] == "single value" and is_na(text_of(cell).strip(), layout.get("na", ())):
            cell = None
        if column["role"] in ("number", "date") and column["shape"] == "single value":
            x = math.nan if cell is None else days(cell, column) if column["role"] == "date" else None
            x = number(cell, layout["decimal"]) if x is None else x
            named += [(column, *term) for term in number_features(x, column, options)]
            for part in column.get("parts", ()) if not math.isnan(x) else ():
                moment = datetime(1970, 1, 1) + timedelta(milliseconds=round(x * 86_400_000))
                if zone := column.get("zone"):
                    zone = datetime.strptime(zone, "%z").tzinfo if zone[0] in "+-" else ZoneInfo(zone)
                    moment = moment.replace(tzinfo=UTC).astimezone(zone)
                names = {"hour": str(moment.hour), "weekday": f"{moment:%a}", "month": f"{moment:%b}"}
                parts.append(({"name": f"{name}.{part}"}, names[part], 1))
        elif means := column.get("means"):
            items = list_items([None] * len(means) if cell is None else cell)
            found = {
                key: math.nan if item is None else number(item, layout["decimal"]) for key, item in items
            }
            empty = {key: means[key] if key < len(means) else 0 for key, x in found.items() if math.isnan(x)}
            named += [(column, str(key), x) for key, x in (found | empty).items()]
            named += [(column, "empty", 1)] * bool(empty and options.get("missing_indicators"))
        elif cell is not None:
            nulls = layout.get("version", 1) > 1 and not column.get("literal")
            if not (nulls and column["role"] == "category" and str(cell).strip() in NULLS):
                terms = cell_features(cell, column["role"], column["shape"], layout, options)
                if column["role"] == "text" and options.get("term_weights"):
                    terms = weigh_terms([word for word, _ in terms], bool(options["ngram"]))
                named += [(column, name, value) for name, value in terms if name]
    features = []
    for column, name, value in named + parts:
        seed, name = namespace_hash(column["name"], options), column.get("renamed", {}).get(name, name)
        if not math.isnan(value):
            code = hash_name(name, seed, options) if name else seed
            features.append((column["name"], code % 2 ** options["bits"], value))
    return features


def is_na(text, words):
    has_value = is_number(text) and not re.match(r"[-+]?0\d", text)
    return text in words or (has_value and float(text) in map(float, filter(is_number, words)))


def weigh_terms(found, shared):
    counts = Counter(found)
    sizes = {word: 1 + math.log(count) for word, count in counts.items()}
    factor = 10 / (math.hypot(*sizes.values()) or 1)
    return [(word, sizes[word] * factor / counts[word] ** shared) for word in (found if shared else counts)]


def number_features(x, column, options):
    lowest, highest = column.get("span", (-math.inf, math.inf))
    empty = math.isnan(x)
    yield "", column.get("fill", 0) if empty else min(max(x, lowest), highest) - column.get("origin", 0)
    if options.get("missing_indicators") and empty != ("origin" in column):
        yield "empty" if empty else "filled", 1


def list_items(cell):
    if isinstance(cell, dict):
        return zip(cell["indices"] or range(len(cell["values"])), cell["values"], strict=True)
    return enumerate(cell)


def cell_features(cell, role, shape, layout, options):
    decimal, version = layout["decimal"], layout.get("version", 1)
    items = [(None, cell)] if shape == "single value" else cell if shape == "map" else list_items(cell)
    for key, item in items:
        if item is None:
            continue
        if role == "number":
            yield category(key, version), number(item, decimal)
        elif role == "bucket" and not math.isnan(x := number(item, decimal)):
            yield "0" if abs(x) < 1e-37 else f"{'-' * (x < 0)}2^{math.frexp(x)[1] - 1}", 1
        elif role == "category":
            sides = (key, item) if shape == "map" else (item,)
            yield category("=".join(text_of(side).strip(BLANKS) for side in sides), version), 1
        elif role == "text":
            yield from ((word, 1) for word in words(text_of(item), version))


FORMS = "[\u2f00-\u2fdf\ufb00-\ufdff\ufe70-\ufefc\uff00-\uffef\U0001d400-\U0001d7ff]+"
CLASSES = {
    "m": "[\u0e30\u0e32\u0e33\u0e45\u0eb0\u0eb2\u0eb3\u30fc]",
    "h": "[\u3005-\u3007\u3400-\u9fff\ua000-\ua48f\uf900-\ufaff\U00020000-\U0003ffff]",
    "g": "[\u3040-\u309f]",
    "k": "[\u30a0-\u30ff\u31f0-\u31ff]",
    "t": "[\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff\u1950-\u19df\u1a20-\u1aaf\u1b00-\u1b7f\ua980-\ua9ff\uaa60-\uaadf]",
}
LEADING = "[\u0e40-\u0e44\u0ec0-\u0ec4\u1039\u17d2]"


def class_of(c):
    category = unicodedata.category(c)
    if c in "\u200c\u200d":
        return "j"
    if (category == "Cf" and c != "\u200b") or re.match(
        "[\u180b-\u180f\ufe00-\ufe0f\U000e0000-\U000e01ef]", c
    ):
        return ""
    if category[0] in "LN" and category != "Nd":
        return next((name for name, pattern in CLASSES.items() if re.match(pattern, c)), "l")
    if category == "Nd" or c == "_":
        return "l"
    return "m" if category[0] == "M" else "_" if c <= " " or c in "\xa0\u200b\u3000" else "."


def words(text, version):
    """Tokenises one cell. A class is a letter: l for spaced scripts, and h, g, k and t for those without spaces."""
    if version == 1:
        text = unicodedata.normalize("NFKD", text)
        return "".join(
            c.lower() if c == "_" or unicodedata.category(c)[0] in "LMN" else " " for c in text
        ).split()
    text = re.sub(FORMS, lambda forms: unicodedata.normalize("NFKC", forms[0]), text)
    runs, segments, before, joiner = [], 0, ".", ""  # A run is its class and its letters.
    for c in unicodedata.normalize("NFC", text).replace("\u0130", "i").lower():
        kind, current = class_of(c), runs[-1][0] if runs else "."
        if kind in ("", "j"):
            joiner = c if kind and current == "l" else joiner
            continue
        if kind not in ("m", current):
            segments += kind in "hgkt" and (before == "_" or not segments)
            runs.append((kind, [c]))
        elif runs and (kind == "m" or re.match(LEADING, runs[-1][1][-1][-1])):
            runs[-1][1][-1] += joiner + c
        elif runs:
            runs[-1][1].append(joiner + c)
        before, joiner = kind, ""
    whole, pairs, last = [], [], "."
    for kind, letters in runs:
        if kind in "hgkt" and last in "hgkt":
            whole[-1] += "".join(letters)
        elif kind in "lhgkt":
            whole.append("".join(letters))
        if kind in "lhgkt":
            first = {"l": len(letters), "k": 8}.get(kind, 2)
            pairs += ["".join(letters[:first]), *map("".join, pairwise(letters[first - 1 :]))]
        last = kind
    length = sum(len(letters) * (1 + (kind == "h")) for kind, letters in runs if kind in "hgkt")
    if length <= 2 or (segments > 1 and length <= 8 * segments):
        return whole
    return whole + pairs * (len(pairs) > 1) if length <= 8 and len(whole) == 1 else pairs


def number(cell, decimal):
    if isinstance(cell, time):
        cell = datetime.combine(date.min, cell) - datetime.min
    if not isinstance(cell, str):
        return cell.total_seconds() if isinstance(cell, timedelta) else float(cell)
    text = cell.strip().lower().replace("\N{MINUS SIGN}", "-")
    digits = re.sub(f"[{'.' if decimal == ',' else ','}' \xa0\u2009\u202f\u2019]", "", text).replace(",", ".")
    return math.nan if text in EMPTY else float({"true": 1, "false": 0}.get(text, digits))


def days(cell, column):
    if str(cell).strip().lower() in EMPTY:
        return math.nan
    text, form = str(cell).strip(), column.get("date_format")
    moment = datetime.strptime(text, form) if form else datetime.fromisoformat(text)
    return moment.replace(tzinfo=moment.tzinfo or UTC).timestamp() / 86400


def text_of(cell):
    if isinstance(cell, float):
        return "" if math.isnan(cell) else str(int(cell) if cell.is_integer() and abs(cell) < 2**63 else cell)
    if isinstance(cell, datetime):
        cell = cell.astimezone(UTC).replace(tzinfo=None) if cell.tzinfo else cell
        return str(cell).removesuffix(" 00:00:00")
    return str(cell)


def category(cell, version):
    text = re.sub(r"^(-?[0-9]+)(\.0+|,00?)$", r"\1", text_of(cell).strip(BLANKS))
    if version > 1 and text in ERRORS:
        return ""
    if version > 1 and re.fullmatch(r"-?[0-9](\.[0-9]+)?[eE]\+[0-9]{2}", text):
        text = str(Fraction(text)) if Fraction(text).denominator == 1 else text
    text = text.lower() if text.isascii() and text.lower() in ("true", "false") else text
    return "".join(f"%{ord(c):02X}" if c in BLANKS + "%:|" else c for c in text)


def parse_refs(text):
    """Parses an option's namespaces as (first byte, name) pairs, with an empty name for a bare byte."""
    if "," in text:
        names = filter(None, map(str.strip, text.split(",")))
        return [WILDCARD if name == ":" else (name.encode()[0], name) for name in names]
    return [
        (byte, "")
        for byte in re.sub(rb"\\x(..)", lambda code: bytes.fromhex(code[1].decode()), text.encode())
    ]


def covers(refs, group):
    return group in refs or (group[0], "") in refs


def gram_option(text):
    front, count = re.fullmatch(r"(.*,|\\x..|\D?)(\d+)", text).groups()
    return parse_refs(front), int(count)


def expanded(features, options):
    """Applies n-grams and interactions to (namespace, slot, value) triples, and returns (slot, value) pairs."""
    size = 2 ** options["bits"]
    lists = "ignore", "keep", "ignore_linear", "interactions"
    given = {key: [ref for text in options[key] for ref in parse_refs(text)] for key in lists}
    given["grams"] = [ref for text in options["ngram"] + options["skips"] for ref in gram_option(text)[0]]
    named = {*options["columns"], *(name for some in given.values() for _, name in some)}
    groups = {}
    for namespace, slot, value in features:
        group = (namespace or " ").encode()[0], namespace if namespace in named else ""
        wanted = not covers(given["ignore"], group) and (not options["keep"] or covers(given["keep"], group))
        if wanted and abs(value) >= 1e-37:
            groups.setdefault(group, []).append((slot, value))
    for group, pairs in groups.items():
        pairs += [(code % size, 1) for code in grams([slot for slot, _ in pairs], group, options)]
    found = [
        pair for group, pairs in groups.items() if not covers(given["ignore_linear"], group) for pair in pairs
    ]
    for term in terms(sorted(groups), options):
        for indices in product(*(range(len(groups[group])) for group in term)):
            chosen = list(zip(term, indices, strict=True))
            if options["permutations"] or not any(a == b and j < i for (a, i), (b, j) in pairwise(chosen)):
                slots, values = zip(*(groups[group][index] for group, index in chosen), strict=True)
                code = 0
                for slot in slots[:-1]:
                    code = (code ^ slot) * 16777619 % 2**32
                found.append(((code ^ slots[-1]) % size, math.prod(values)))
    return found


def grams(slots, group, options):
    longest, skips = (
        [0, *(count for some, count in map(gram_option, options[key]) if not some or covers(some, group))][-1]
        for key in ("ngram", "skips")
    )
    for n in range(2, longest + 1):
        for distances in combinations(range(1, n + skips), n - 1):
            for i in range(len(slots) - distances[-1]):
                code = 0
                for distance in 0, *distances:
                    code = code * 27942141 + slots[i + distance]
                yield code


def terms(groups, options):
    duplicates = options["leave_duplicate_interactions"]

    def tidy(some_terms):
        kept = []
        for term in sorted(some_terms):
            if duplicates or sorted(term) not in map(sorted, kept):
                kept.append(tuple(sorted(term)) if len(set(term)) < len(term) else term)
        return kept

    def choices(ref):
        return [WILDCARD] if ref == WILDCARD else [group for group in groups if covers([ref], group)]

    fillers = [group for group in groups if group[1] or 0x20 <= group[0] <= 0x7E]
    filled = []
    for term in tidy(
        term for text in options["interactions"] for term in product(*map(choices, parse_refs(text)))
    ):
        count = term.count(WILDCARD)
        in_order = combinations_with_replacement(fillers[:: -1 if count >= 3 else 1], count)
        for way in map(iter, product(fillers, repeat=count) if duplicates else in_order):
            filled.append(tuple(next(way) if group == WILDCARD else group for group in term))
    return tidy(filled)
