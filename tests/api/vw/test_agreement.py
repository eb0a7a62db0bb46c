"""`terafit vw` against the real one, on the same command lines."""

import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose

from tests.api.vw.both import (
    predicted,
    predictions,
    real_vw,
    terafit_vw,
    weights,
    write,
    write_documents,
    write_returns,
)

LOG = "--loss_function logistic"


def assert_alike(arguments, tolerance=1e-3):
    assert_allclose(predicted(terafit_vw, arguments), predicted(real_vw, arguments), atol=tolerance, rtol=0)


@pytest.mark.parametrize(
    "flags",
    [
        *("", LOG, f"{LOG} --ftrl --ftrl_alpha 0.5 --l1 0.1", f"{LOG} --l1 1e-5 --link logistic"),
        *("--loss_function hinge", f"{LOG} --sgd", "-b 8 --l2 1e-4"),
    ],
)
def test_one_pass_on_documents(flags):
    write_documents("rows.vw.gz", 1000)
    assert_alike(f"-d rows.vw.gz {flags}")


@pytest.mark.parametrize("flags", ["", "--ngram 3 --skips 1", "-l 20 --initial_t 128000 --power_t 1"])
def test_one_pass_on_documents_with_labels_0_and_1(flags):
    write_documents("rows.vw.gz", 200, labels=(0, 1))
    assert_alike(f"-d rows.vw.gz {flags}")


@pytest.mark.parametrize("flags", ["", "-q Tf -q ff", "--loss_function quantile", "--invariant"])
def test_one_pass_of_regression(flags):
    write_returns("rows.vw.gz")
    assert_alike(f"-d rows.vw.gz {flags}")


@pytest.mark.parametrize(
    "flags",
    [
        *("", LOG, "--loss_function hinge", "--loss_function quantile --quantile_tau 0.8"),
        *(
            "--sgd -l 0.05",
            "--adaptive -l 0.2",
            "--normalized -l 0.3",
            "--invariant",
            "--adaptive --normalized",
        ),
        *(
            f"{LOG} --adaptive --invariant -l 1",
            f"{LOG} --normalized --invariant",
            "--sgd -l 0.02 --initial_t 9",
        ),
        *("--power_t 0", "--power_t 0.3 -l 2", "--initial_t 5", "--normalized --power_t 0.2 -l 0.1"),
        *("--l1 1e-3", "--l2 1e-2", f"{LOG} --l1 1e-3 --l2 1e-2", "--sgd -l 0.05 --l2 0.1"),
        *("--ftrl", f"{LOG} --ftrl --ftrl_alpha 0.3 --ftrl_beta 1 --l1 0.5 --l2 2"),
        *("--min_prediction -0.3 --max_prediction 0.4", "--link glf1", "--binary", "--noconstant", "-b 4"),
        *("-q ui --cubic uin --ngram i2", "-q :: --ignore u --hash all --hash_seed 7", "--keep un"),
        *("-c -k --passes 3 --holdout_off --decay_learning_rate 0.7", "-c -k --passes 3 -q ui"),
        *("-c -k --passes 3 --holdout_period 4 --sgd -l 0.05", "--holdout_after 300"),
        "-c -k --passes 3 --holdout_off --l1 1e-3 --l2 1e-2 --predict_only_model",
    ],
)
def test_each_rule_and_switch(flags):
    assert_alike(f"-d two.vw {flags}")


@pytest.mark.parametrize(
    "flags",
    [
        "",
        "--scores",
        f"{LOG} --probabilities",
        "--scores -b 6 -q ui",
        "--scores --ftrl",
        "--scores --l2 1e-3",
    ],
)
def test_one_against_all(flags):
    assert_alike(f"-d three.vw --oaa 3 {flags}")


def test_poisson():
    assert_alike("-d three.vw --loss_function poisson --link poisson")


@pytest.mark.parametrize("flags", [f"-d two.vw {LOG}", "-d two.vw --binary", "-d three.vw --oaa 3"])
def test_layouts(flags):
    def layouts(program):
        program(f"{flags} -p p -r r")
        return [re.sub(r"-?\d\.\d+(e-\d+)?", "X", Path(name).read_text()).splitlines()[:60] for name in "pr"]

    assert layouts(terafit_vw) == layouts(real_vw)


@pytest.mark.parametrize(
    "flags",
    [
        "-d two.vw",
        f"-d two.vw {LOG} -c -k --passes 3",
        f"-d three.vw --oaa 3 {LOG} --probabilities",
        "-d two.vw --binary",
    ],
)
def test_average_loss(flags, capsys):
    # With --probabilities, VW counts each unlabelled row as an error.
    Path("three.vw").write_text(re.sub(r"(?m)^\D.*\n", "", Path("three.vw").read_text()))
    real = subprocess.run(
        [sys.executable, "-m", "vowpalwabbit", *flags.split()], capture_output=True, text=True
    )
    terafit_vw(flags)
    mine, wanted = (
        {name + held: float(loss) for name, loss, held in re.findall(r"(average.* loss) = (\S+)( h)?", text)}
        for text in (capsys.readouterr().err, real.stderr)
    )
    assert wanted and mine == pytest.approx(wanted, abs=1e-4)


def test_cached_passes_give_the_model_of_reread_ones():
    flags = "-d two.vw --passes 3 --holdout_off -q ui --predict_only_model --readable_model"
    terafit_vw(f"{flags} cached")
    terafit_vw(f"{flags} reread -p p")
    real_vw(f"{flags} real -c")
    assert weights("cached") == pytest.approx(weights("reread"), abs=1e-5)
    assert weights("cached") == pytest.approx(weights("real"), abs=1e-4)


@pytest.mark.parametrize("saving", ["-f m", "--readable_model m", "--invert_hash m"])
@pytest.mark.parametrize(
    "flags",
    [
        "-d two.vw -q ui --ngram i2 --link glf1",
        "-d two.vw --l1 1e-3 --l2 1e-2",
        "-d two.vw --predict_only_model --ignore n --noconstant",
        "-d three.vw --oaa 3 -b 7",
    ],
)
def test_the_models_of_vw_predict_alike_here(flags, saving):
    data = flags.split()[1]
    real_vw(f"{flags} -f real")
    real_vw(f"{flags} {saving}")
    assert_allclose(
        predicted(terafit_vw, f"-d {data} -t -i m"), predicted(real_vw, f"-d {data} -t -i real"), atol=2e-5
    )


@pytest.mark.parametrize("flags", ["", "--sgd -l 0.05", "--adaptive -l 0.2", "--normalized -l 0.3", "--ftrl"])
def test_learning_goes_on_from_any_saved_model(flags):
    lines = Path("two.vw").read_text().splitlines(keepends=True)
    Path("first.vw").write_text("".join(lines[:200]))
    Path("second.vw").write_text("".join(lines[200:]))
    unbroken = predicted(real_vw, f"-d two.vw {flags}")[200:]
    terafit_vw(f"-d first.vw {flags} -f own --readable_model own.txt")
    real_vw(f"-d first.vw {flags} -f real --readable_model real.txt")
    for model in "own", "own.txt", "real", "real.txt":
        assert_allclose(predicted(terafit_vw, f"-d second.vw -i {model}"), unbroken, atol=1e-3, err_msg=model)


@pytest.mark.parametrize("flags", ["-d two.vw -q ui --ngram i2", "-d three.vw --oaa 3"])
def test_names_of_weights(flags):
    def named(program):
        program(f"{flags} -b 24 --predict_only_model --invert_hash names")
        lines = Path("names").read_text().split("\n:0\n")[1].splitlines()
        return {name: float(weight) for name, weight in (line.rsplit(":", 1) for line in lines)}

    assert named(terafit_vw) == pytest.approx(named(real_vw), abs=1e-4)


@pytest.mark.parametrize(
    "flags",
    [
        f"-d two.vw {LOG} -q ui",
        f"-d two.vw {LOG} --no_bias_regularization",
        f"-d two.vw {LOG} --keep ui -b 5",
        "-d two.vw --min_prediction -9 --max_prediction 9",
        f"-d three.vw --oaa 3 {LOG}",
    ],
)
def test_bfgs_reaches_the_optimum_of_vws_objective(flags):
    flags += " --bfgs --l2 3 --passes 200 -c -k --holdout_off --predict_only_model --termination 1e-9"
    terafit_vw(f"{flags} --readable_model own")
    real_vw(f"{flags} --readable_model real")
    assert weights("own") == pytest.approx(weights("real"), abs=3e-3)


def test_raw_scores_are_not_clipped():
    terafit_vw("-d two.vw --min_prediction 0 --max_prediction 0.1 -p p -r r")
    assert np.ptp(predictions("r")) > 1
    assert_allclose(predictions("p"), predictions("r").clip(0, 0.1), atol=1e-6)


@pytest.mark.parametrize("layout", ["", "--probabilities", "--scores"])
def test_classes_that_count_from_zero_are_written_so(layout):
    write("zero.vw", "0 | a\n1 | b\n2 | c\n" * 4)
    classes = []
    for program in terafit_vw, real_vw:
        program(f"-d zero.vw --oaa 3 --loss_function logistic {layout} -p p")
        lines = Path("p").read_text().splitlines()[3:]
        classes.append([[word.partition(":")[0] for word in line.split()] for line in lines])
    assert classes[0] == classes[1] and {name for line in classes[0] for name in line} == {"0", "1", "2"}
