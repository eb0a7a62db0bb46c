"""Streams, refusals, and the traps of VW that `terafit vw` repairs."""

import gzip
import json
import os
import subprocess
from pathlib import Path

import pytest
from numpy.testing import assert_allclose

from terafit.learner.errors import ConvergenceError, DataError, OptionError, StorageError
from tests.api.vw.both import SIX, TERAFIT, predicted, predictions, real_vw, run, terafit_vw, weights, write

LOG = "--loss_function logistic"
BFGS = f"{LOG} --bfgs -c --passes 50 --predict_only_model --readable_model w"


def piped(arguments, content):
    return subprocess.run([*TERAFIT, "vw", "--quiet", *arguments.split()], input=content, capture_output=True)


@pytest.mark.parametrize(("pack", "flags"), [(bytes, ""), (gzip.compress, "-d /dev/stdin --passes 2")])
def test_standard_input_and_output(pack, flags):
    done = piped(f"{flags} -p /dev/stdout", pack(Path("two.vw").read_bytes().rstrip()))
    terafit_vw(f"two.vw -p p {flags.removeprefix('-d /dev/stdin')}")
    assert (done.returncode, done.stderr, done.stdout) == (0, b"", Path("p").read_bytes())


def test_each_line_is_answered_before_the_next_is_sent():
    command = [*TERAFIT, "vw", "--quiet", "-p", "/dev/stdout"]
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    with subprocess.Popen(command, **pipes, text=True, bufsize=1) as process:
        for line, answer in ("1 | a:2 b", 0), ("-1 2 | a", 0.289690), ("1 | b:3", 0.410740):
            print(line, file=process.stdin)
            assert float(process.stdout.readline()) == pytest.approx(answer, abs=1e-5)
        print("1 | a:1x", file=process.stdin)
        assert process.wait(60) == 3
        assert "standard input, line 4" in process.stderr.read()


def test_a_cache_file_keeps_standard_input_for_the_next_command():
    assert piped(f"{LOG} --cache_file cache -f online", SIX.encode()).returncode == 0
    assert piped(f"{BFGS} --cache_file cache -i online", b"").returncode == 0
    assert weights("w") == pytest.approx({1: 1.214, 116060: -4.249}, abs=2e-3)
    assert b"no rows" in piped("--cache_file cache -k", b"").stderr


def test_bfgs_obeys_l1():
    write("six.vw", SIX)
    terafit_vw(f"six.vw {BFGS} --l2 1 --l1 1000")
    assert weights("w") == {}


def test_bfgs_predicts_by_the_final_model_and_says_when_it_stops_short(capsys):
    final = predicted(terafit_vw, f"two.vw {LOG} --bfgs --passes 3 -f m --save_per_pass -q ui")
    assert "short of the optimum" in capsys.readouterr().err
    assert_allclose(predicted(terafit_vw, "two.vw -t -i m"), final)
    assert Path("m.1").exists()


def test_label_0_is_negative_and_the_loss_is_remembered(capsys):
    write("rows.vw", "1 | good\n0 | bad\n" * 200)
    terafit_vw(f"rows.vw {LOG} -f m --quiet")
    terafit_vw("rows.vw -t -i m --link logistic -p p")
    assert predictions()[1] == pytest.approx(0.020, abs=1e-3)
    loss = capsys.readouterr().err.split("average loss = ")[1].split()[0]
    assert float(loss) == pytest.approx(0.020, abs=1e-3)
    assert list(predicted(terafit_vw, "rows.vw -t -i m --link logistic --binary")[:2]) == [1, -1]


def test_classes_from_0_are_remembered():
    write("rows.vw", "1 | a\n2 | b\n0 | c\n" * 30)
    terafit_vw("rows.vw --oaa 3 -f m")
    run("predict m rows.vw -o own")
    assert list(predicted(terafit_vw, "rows.vw -t -i m")[:3]) == list(predictions("own")[:3]) == [1, 2, 0]


def test_one_bound_leaves_the_other_free():
    write("rows.vw", "1 | x:1\n2 | x:2\n3 | x:3\n" * 50)
    assert predicted(terafit_vw, "rows.vw --min_prediction 0")[-1] > 2


def test_the_best_pass_is_saved_and_stops_the_run(capsys):
    terafit_vw("two.vw -q :: -l 3 --passes 30 -f m --save_per_pass")
    passes = len(list(Path().glob("m.*")))
    assert 3 < passes < 30
    assert f"passes used = {passes}" in capsys.readouterr().err
    assert Path("m").read_bytes() == Path(f"m.{passes - 3}").read_bytes()


def test_too_few_rows_to_hold_out_use_every_pass(capsys):
    write("six.vw", SIX)
    terafit_vw("six.vw --passes 9")
    assert "passes used = 9" in capsys.readouterr().err


def test_all_names_of_a_slot_are_listed():
    write("rows.vw", "1 | 5\n1 | 262149 city:Lyon\n")
    terafit_vw("rows.vw --invert_hash names --passes 2")
    names = {line.split(":")[0] for line in Path("names").read_text().splitlines()}
    assert {"5", "262149", "city^Lyon", "Constant"} <= names


def test_a_number_on_the_bar_is_a_tag_after_a_label_or_in_a_test():
    write("rows.vw", "1 17| a\n-1 2 18| b\n")
    write("test.vw", "19| a\n")
    terafit_vw("rows.vw -f m -p own")
    real_vw("-d rows.vw -p real")
    assert Path("own").read_text() == Path("real").read_text()
    terafit_vw("test.vw -t -i m -p p")
    assert Path("p").read_text().split()[1] == "19"
    for refused in lambda: terafit_vw("test.vw"), lambda: run("train rows.vw -o other"):
        with pytest.raises(DataError, match="touches the bar"):
            refused()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        *(("--rank 10", "not have --rank"), ("--nn=3", "not have --nn:"), ("-a", "not have -a")),
        *(("three.vw", "two inputs"), ("-t", "needs --initial_regressor"), ("--scores", "needs --oaa")),
        *(("-l nan", "finite"), ("-b 1 --oaa 4", "no room"), ("-f two.vw", "also the input")),
        *(
            ("--total 2 --node 0 --unique_id 1", "need --span_server"),
            ("--span_server localhost", "needs --total"),
        ),
        ("--span_server localhost --total 2 --node 2 --unique_id 1", "below --total"),
    ],
)
def test_bad_flags(arguments, message):
    with pytest.raises(OptionError, match=message):
        terafit_vw(f"two.vw {arguments}")


@pytest.mark.parametrize(
    ("text", "flags", "message"),
    [
        ("1 | a\n4 | b\n", "--oaa 3", "line 2: the label 4 is no class"),
        ("1 | a\n2 | b\n", LOG, "line 2: the label 2 is not -1, 0 or 1"),
        ("1 | a\n2 | b\n", f"{LOG} --bfgs", "line 2: the label 2"),
        ("1 3:1 7:2\n", "", "line 1: no |"),
        ("| a\n", "", "no row has a label"),
        ("", "", "no rows"),
    ],
)
def test_bad_data_leaves_no_output(text, flags, message):
    write("rows.vw", text)
    with pytest.raises(DataError, match=message.replace("|", r"\|")):
        terafit_vw(f"rows.vw {flags} -f m -p p")
    assert not Path("m").exists() and not Path("p").exists()


def test_diverging_weights_are_not_saved():
    with pytest.raises(ConvergenceError):
        terafit_vw("two.vw --sgd -l 1e37 --min_prediction -1e37 --max_prediction 1e37 -f m")
    assert not Path("m").exists()


def test_an_unwritable_model_fails_before_the_data_is_read():
    with pytest.raises(StorageError, match="cannot write"):
        terafit_vw("missing.vw -f two.vw/m")


def test_models_that_do_not_fit():
    real_vw("-d two.vw -f good")
    real_vw("-d two.vw --nn 2 -f network")
    Path("cut").write_bytes(Path("good").read_bytes()[:-5])
    for flags, message in ("network", "with --nn"), ("cut", "damaged"), ("two.vw", "not a terafit model"):
        with pytest.raises(DataError, match=message):
            terafit_vw(f"two.vw -i {flags}")
    with pytest.raises(OptionError, match="-b differs"):
        terafit_vw("two.vw -i good -b 20")


def test_a_pipe_is_written_to_and_not_replaced():
    os.mkfifo("pipe")
    with subprocess.Popen(["cat", "pipe"], stdout=subprocess.PIPE) as reader:
        terafit_vw("two.vw --readable_model pipe")
        assert reader.stdout.read().startswith(b"Version")
    assert Path("pipe").is_fifo()


@pytest.mark.parametrize("flags", [LOG, f"{LOG} --bfgs --l2 1 -b 5"])
def test_the_other_commands_take_its_models(flags, capsys):
    terafit_vw(f"two.vw {flags} -q ui -f m")
    run("predict m two.vw -o own")
    assert_allclose(predictions("own"), predicted(terafit_vw, "two.vw -t -i m --link logistic"), atol=1e-5)
    for command, key in ("inspect m --names two.vw", "top_weights"), ("evaluate m two.vw", "log_loss"):
        capsys.readouterr()
        run(f"{command} --json")
        assert json.loads(capsys.readouterr().out)[key]
    run("train two.vw --init m --l2 1 -o next")
