"""Data, models and predictions on S3. tests/deploy/emr/test_end_to_end.py does the same on YARN."""

import gzip

import pytest

from terafit.commands.dispatch import Commands
from terafit.learner.errors import StorageError
from tests.jobs.survey import survey_lines


@pytest.fixture
def survey():
    return b"".join(survey_lines(16_281))


@pytest.mark.parametrize("where", [{"runner": "inline"}, {"runner": "local", "workers": 2}])
def test_s3_gives_what_local_files_give(s3, survey, tmp_path, where):
    commands, local = Commands(), tmp_path / "survey.libsvm"
    local.write_bytes(survey)
    lines = survey.splitlines(keepends=True)
    s3.put("survey/part-0.libsvm", b"".join(lines[:15_000]))
    s3.put("survey/part-1.libsvm.gz", gzip.compress(b"".join(lines[15_000:])))
    s3.put("survey/_SUCCESS", b"")
    expected = commands.train(local, tmp_path / "model", l2=1).summary
    summary = commands.train(s3.uri("survey"), s3.uri("out/model"), l2=1, **where).summary
    assert summary["rows"] == len(lines)
    assert summary["objective"] == pytest.approx(expected["objective"], rel=1e-4)

    (tmp_path / "model").write_bytes(s3.get("out/model"))
    commands.predict(tmp_path / "model", local, tmp_path / "predictions")
    commands.predict(s3.uri("out/model"), s3.uri("survey"), s3.uri("out/predictions"), **where)
    assert s3.get("out/predictions") == (tmp_path / "predictions").read_bytes()
    metrics = commands.evaluate(s3.uri("out/model"), s3.uri("survey/*.libsvm*"), **where).summary
    assert metrics == pytest.approx(commands.evaluate(tmp_path / "model", local).summary)
    assert s3.keys("out/") == ["out/model", "out/predictions"]


def test_an_output_that_cannot_be_written_is_found_before_training(s3, survey):
    class Watcher:
        def reading(self, *_):
            pytest.fail("the run began")

        round = reading

        def note(self, _):
            pass

    with pytest.raises(StorageError, match=r"s3://absent-bucket/model.*bucket does not exist"):
        Commands(Watcher()).train(s3.put("survey.libsvm", survey), "s3://absent-bucket/model")
