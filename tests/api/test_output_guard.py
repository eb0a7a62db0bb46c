"""No output replaces an input, the user's data or another kind of output, and each replaces its own kind."""

import gzip
import os
import shlex
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner

import terafit
from terafit.cli import terafit as command
from terafit.commands.prediction import predict
from terafit.jobs.listener import Result
from terafit.learner.data.storage import canonical, storage_of
from terafit.learner.errors import OptionError
from terafit.learner.inference.prediction import part_name
from tests.running import terafit as in_new_process
from tests.running import write_lines

TABLE = "label,x,shop\n" + "".join(f"{i % 2},{i % 2 + i / 100},s{i % 3}\n" for i in range(60))
WRITERS = {
    "model": "train d/a.csv --l2 1 -o {}",
    "report": "train d/a.csv --l2 1 -o other --report {}",
    "trials": "tune d/a.csv --l2 1,2 -o other --table {}",
    "weights": "inspect model -o {}",
    "predictions": "predict model d/a.csv -o {}",
    "export": "export words.model --to vw -o {}",
    "vw -f": "vw words.vw -f {}",
    "vw --readable_model": "vw words.vw --readable_model {}",
    "vw --invert_hash": "vw words.vw --invert_hash {}",
    "vw -p": "vw words.vw -p {}",
    "vw -r": "vw words.vw -r {}",
}
USERS_FILES = {
    "part-00000": TABLE,
    "headless": "1,0.5,a\n0,0.25,b\n",
    "rows.tsv": "1\t0.5\n0\t0.25\n",
    "scores.csv": "score,age,town\n1,30,Lyon\n",
    "people.csv": "name,weight\nann,60\n",
    "clinic.csv": "trial,status,dose\n1,done,3\n",
    "labels.csv": "label\ncat\ndog\n",
    "rows.txt": "1 |user ann\n-1 |user bob\n",
    "a9a": "+1 3:1 11:1\n-1 5:1\n",
    "prices": "3.14159 1:0.5\n",
    "bare.libsvm": "1:0.5 2:1\n1:0.25 2:3\n",
    "rows.jsonl": '{"label": 1}\n',
    "matrix.dat": "1 5.1 3.5 1.4\n0 4.9 3.0 1.3\n",
    "notes.txt": "It was the best of times, it was the worst of times.\n",
    "fit.py": "import terafit\nterafit.train('d')\n",
    "imports.py": "import os\nimport sys\n",
    "requirements.txt": "numpy\npandas\n",
    "page.html": "<!doctype html>\n<title>Mine</title>\n",
    "part-00001": gzip.compress(TABLE.encode()),
    "wide.csv": TABLE.encode("utf-16"),
    "rows.parquet": pd.DataFrame({"label": [1], "x": [2]}).to_parquet(),
    "book.xlsx": b"PK\x03\x04" + bytes(26) + b"[Content_Types].xml",
}


def run(line):
    return CliRunner().invoke(command, shlex.split(line), catch_exceptions=False)


def succeed(line):
    assert (result := run(line)).exit_code == 0, result.output


def refuse(line, message="would be overwritten"):
    """Nothing in the working folder may have changed."""

    def contents():
        return {path: path.read_bytes() for path in Path().rglob("*") if path.is_file()}

    before = contents()
    with pytest.raises(OptionError, match=message):
        run(line)
    assert contents() == before


@pytest.fixture(scope="module")
def prepared(tmp_path_factory):
    folder = tmp_path_factory.mktemp("guard")
    (folder / "d").mkdir()
    for name in "ab":
        (folder / "d" / f"{name}.csv").write_text(TABLE)
    write_lines(folder / "words.vw", ["1 'a |w x", "-1 'b |w y", "1 |w z"] * 5)
    for data, model in ("d", "model"), ("words.vw", "words.model"):
        succeed(f"train {folder / data} --l2 1 -o {folder / model}")
    return folder


@pytest.fixture(autouse=True)
def folder(prepared, tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(prepared, tmp_path / "work"))


@pytest.mark.parametrize(
    "spelling",
    ["d/a.csv", "d/../d/a.csv", "new/../d/a.csv", "file://{}/d/a.csv", "link/a.csv", "soft", "hard"],
)
def test_an_input_is_known_by_any_path(spelling):
    Path("link").symlink_to("d")
    Path("soft").symlink_to("d/a.csv")
    os.link("d/a.csv", "hard")
    output = spelling.format(Path.cwd())
    for data in "d/a.csv", "d", "'d/*.csv'", "soft", "link":
        refuse(f"predict model {data} -o {output}", "is also the input")
        refuse(f"train {data} -o {output}", "is also the input")


def test_every_input_counts_even_if_it_looks_like_the_output():
    succeed("predict model d -o p.csv")
    succeed("export words.model --to vw -o served")
    write_lines(Path("stop"), ["the", "of"])
    for line in (
        "predict model p.csv -o p.csv",
        "predict model d -o ./model",
        "export served --to vw -o d/../served",
        "export words.model --to vw --check words.vw -o words.vw",
        "inspect model --names d -o d/b.csv",
        "train d/a.csv --validation d/b.csv -o d/b.csv",
        "topics words.vw --stop-words stop -o stop",
        "cluster d/a.csv --centres d/b.csv -o other --report d/b.csv",
        "vw 'w*.vw' -p words.vw",
    ):
        refuse(line, "is also the input")
    refuse("predict model d -o d", "holds the input")
    with Path("stop").open() as redirected:
        assert "is also the input" in in_new_process("vw", "-p", "stop", stdin=redirected, code=2).stderr


@pytest.mark.parametrize("name", USERS_FILES)
def test_the_users_files_are_kept(name):
    content = USERS_FILES[name]
    Path(name).write_bytes(content if isinstance(content, bytes) else content.encode())
    for writer, line in WRITERS.items():
        might_be_classes = name == "labels.csv" and writer in ("vw -p", "vw -r")
        if not might_be_classes and (writer != "trials" or name.endswith((".csv", ".tsv", ".parquet"))):
            refuse(line.format(name), "looks like a data file.*--overwrite")


@pytest.mark.parametrize("writer", WRITERS)
def test_an_output_replaces_its_own_kind_and_with_overwrite_any(writer):
    Path("out.csv").write_text(TABLE)
    succeed(WRITERS[writer].format("out.csv") + " --overwrite")
    assert Path("out.csv").read_bytes() != TABLE.encode()
    succeed(WRITERS[writer].format("out.csv"))
    alike = {
        "model": {"vw -f"},
        "export": {"vw -f"},
        "vw -f": {"model"},
        "vw --readable_model": {"export", "vw --invert_hash"},
        "vw --invert_hash": {"export", "vw --readable_model"},
        "vw -p": {"vw -r"},
        "vw -r": {"vw -p"},
    }
    for other in WRITERS.keys() - {writer} - alike.get(writer, set()):
        refuse(WRITERS[other].format("out.csv"))


@pytest.mark.parametrize(
    "fit",
    [
        "train rows.csv --loss multinomial --l2 1 --id key",
        "train rows.csv --model tree --loss multinomial --id key",
        "train rows.csv --model kernel-svm --id key",
        "train d --loss squared --bootstrap 3 --l2 1",
        "cluster rows.csv -k 2 --id key",
        "topics words.vw -k 2",
    ],
)
def test_every_familys_tables_and_predictions_can_be_written_again(fit):
    classes = ["Smith, J. (x)", "<=50K", "7"]
    rows = {"label": classes * 10, "x": [0.0, 5, 9] * 10, "key": [f"Doe, {i}:30" for i in range(30)]}
    pd.DataFrame(rows).to_csv("rows.csv", index=False)
    succeed(f"{fit} -o new")
    data = fit.split()[1]
    extra = "--interval 0.9" if "bootstrap" in fit else "--probabilities" if "multinomial" in fit else ""
    for name in "p", "p.csv", "p.tsv", "p.parquet":
        for flag in "", "--scores", extra, "":
            succeed(f"predict new {data} {flag} -o {name}")
    for name in ["w.csv", "w.tsv", "w.parquet"] * 2:
        succeed(f"inspect new -o {name}")


def test_the_predictions_of_other_models_are_replaced():
    for lines in ["spam 17", "not spam 18"], ["1:0.25 2:0.75 tag"], ["0.512345 1:1234"], ["2 0.1 0.9 0"], []:
        succeed(f"predict model d -o {write_lines(Path('p'), 3 * lines)}")
        assert len(np.loadtxt("p")) == 120


def test_two_outputs_never_share_a_file():
    refuse("train d -o x --report d/../x --overwrite", "is also -o x")
    refuse("vw words.vw -p x -r ./x", "is also -p x")


def test_a_fit_may_replace_the_model_that_it_starts_from():
    before = Path("model").read_bytes()
    succeed("train d/a.csv --prior model --l2 1 -o model")
    succeed("vw words.vw -f vw.model")
    succeed("vw words.vw -i vw.model -f vw.model")
    assert Path("model").read_bytes() != before


def test_overwrite_replaces_an_input_only_once_it_is_read():
    succeed("predict model d/a.csv -o d/a.csv --overwrite")
    assert pd.read_csv("d/a.csv").shape == (60, 1)
    succeed("train d/b.csv --l2 1 -o d/b.csv --overwrite")
    assert terafit.load_model("d/b.csv").summary["rows"] == 60


def test_the_files_that_commands_name_themselves():
    shutil.copy("words.vw", "m.2")
    refuse("vw words.vw -f m --passes 2 --save_per_pass", "m.2 looks like a data file")
    shutil.copy("words.vw", "train.vw")
    refuse("demo --rows 100 --keep .", "train.vw looks like a data file")
    for flags in "--rows 400 --overwrite", "--rows 500":
        succeed(f"demo --workers 1 --keep . {flags}")
    assert Path("train.vw").read_text().count("\n") == 500
    in_new_process("vw", "--cache_file", "words.vw", input="1 | a\n", code=2)
    assert Path("words.vw").read_text().count("\n") == 15


def test_python_has_the_same_guard():
    model, frame = terafit.load_model("model"), pd.read_csv("d/a.csv")
    for write in (
        lambda **more: model.save("d/b.csv", **more),
        lambda **more: model.predict("d/a.csv", output="d/b.csv", **more),
        lambda **more: terafit.train(frame, l2=1, output="d/b.csv", **more),
        lambda **more: terafit.train("d", l2=1, output="d/b.csv", **more),
        lambda **more: terafit.tune(frame, l2=[1, 2], table="d/b.csv", **more),
    ):
        Path("d/b.csv").write_text(TABLE)
        with pytest.raises(OptionError, match="overwrite=True"):
            write()
        assert Path("d/b.csv").read_text() == TABLE
        write(overwrite=True)
        assert Path("d/b.csv").read_bytes() != TABLE.encode()
    model.save("model")


def test_s3_is_guarded_too(s3):
    root = f"s3://{s3.name}"
    for name in "a", "b":
        with storage_of(root).create(f"{root}/d/{name}.csv") as stream:
            stream.write(TABLE.encode())
    for data in "d", "d/", "d/a.csv", "'*/a.*'":
        refuse(f"predict model {root}/{data} -o {root}/d/a.csv", "is also the input")
    refuse(f"train {root}/d/a.csv -o {root}/d/b.csv", "looks like a data file")
    for _ in range(2):
        succeed(f"predict model {root}/d -o {root}/p.parquet")


def test_a_clusters_folder_of_predictions(s3):
    """The job is a stand-in that writes the part files, since a real one needs Hadoop."""

    def write_parts(job):
        for split in job.splits:
            s3.put(part_name(job.spec.settings["folder"], split.index).split("/", 3)[3], b"0.5\n")
        return Result({}, 1, 0, None, ())

    def predict_into(folder, **options):
        predict(model, s3.uri("d"), s3.uri(folder), {"runner": "hadoop", **options}, print, write_parts)
        return sorted(s3.keys(folder))

    model = s3.put("model", Path("model").read_bytes())
    for key in "d/part-0.csv", "out/part-00007", "out/_terafit-0123456789ab/part-00000":
        s3.put(key, TABLE.encode())
    for folder, message in ("d", "holds the input"), ("out", "holds more than.*--overwrite"):
        with pytest.raises(OptionError, match=message):
            predict_into(folder)
    written = ["out/_SUCCESS", "out/_terafit_predictions", "out/part-00000"]
    assert predict_into("out", overwrite=True) == predict_into("out") == written


def test_spellings_of_one_path_on_hdfs():
    assert canonical("hdfs://namenode:8020/d//x/../a.csv") == canonical("hdfs:///d/a.csv")
    assert canonical("s3://one/a.csv") != canonical("s3://two/a.csv")
