"""The storage contract on local disks and S3, Hadoop's spellings of URIs, and the tests of the other clouds."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from terafit.commands.dispatch import Commands
from terafit.learner.data.storage import absolute, storage_of
from terafit.learner.errors import OptionError
from terafit.learner.models.model_file import load_model
from tests.conftest import ROOT, unavailable
from tests.jobs.hosts import UNSHARE
from tests.learner.data.storage.contract import StorageContract
from tests.running import terafit

AZURITE = "azurite@3.37.0"
CACHE = Path(os.environ.get("XDG_CACHE_HOME", Path.home() / ".cache")) / f"terafit-test-{AZURITE}"


class TestLocal(StorageContract):
    @pytest.fixture
    def folder(self, tmp_path):
        return str(tmp_path / "folder")


class TestS3(StorageContract):
    @pytest.fixture
    def folder(self, s3):
        return s3.uri("folder")


def test_google_and_azure_in_a_network_without_a_way_out(tmp_path):
    if (
        not shutil.which("npm")
        or subprocess.run(["env", *UNSHARE, "ip", "link", "set", "lo", "up"]).returncode
    ):
        unavailable("the emulators need npm, unshare and ip")
    if not (azurite := CACHE / "node_modules/.bin/azurite-blob").exists():
        options = ["--ignore-scripts", "--no-audit", "--no-fund", "--prefix", CACHE]
        subprocess.run(["npm", "install", *options, AZURITE], check=True, timeout=400)
    inner = [sys.executable, "-m", "pytest", Path(__file__).with_name("clouds.py"), "--basetemp", tmp_path]
    command = [*UNSHARE, "sh", "-c", 'ip link set lo up && exec "$@"', "sh", *inner]
    done = subprocess.run(command, cwd=ROOT, env=os.environ | {"AZURITE": str(azurite)}, timeout=500)
    assert done.returncode == 0


@pytest.mark.parametrize(
    ("given", "usual"),
    [
        ("s3a://b/k/", "s3://b/k"),
        ("s3n://b/s3a://k", "s3://b/s3a://k"),
        ("abfs://c@a.dfs.core.windows.net/k", "abfss://c@a.dfs.core.windows.net/k"),
        ("file:/tmp/a", "/tmp/a"),
        ("file:///tmp/a", "/tmp/a"),
        ("file://localhost/tmp/a", "/tmp/a"),
        ("/tmp/file:/a", "/tmp/file:/a"),
    ],
)
def test_hadoops_spellings_become_the_usual_ones(given, usual):
    assert absolute(given) == usual


def test_s3a_and_s3n_are_s3_in_every_place(s3, tmp_path):
    s3.put("rows.vw", rows := b"1 | a\n-1 | b\n" * 5)
    s3.put("run.toml", b"l2 = 3\n")
    a, n = f"s3a://{s3.name}", f"s3n://{s3.name}"
    terafit("train", f"{a}/rows.vw", "-o", f"{n}/model", "--config", f"{a}/run.toml")
    assert load_model(f"{a}/model").summary["l2"] == 3
    Commands().predict(f"{a}/model", f"{n}/*.vw", f"file:{tmp_path}/scores")
    assert len((tmp_path / "scores").read_text().split()) == 10
    with pytest.raises(OptionError, match="is also the input"):
        Commands().train(f"{a}/rows.vw", f"{n}/rows.vw")
    assert s3.get("rows.vw") == rows


def test_object_store_gets_a_profiles_keys_and_the_buckets_region(s3, monkeypatch, tmp_path):
    (tmp_path / "keys").write_text("[other]\naws_access_key_id = id\naws_secret_access_key = secret\n")
    monkeypatch.setenv("AWS_SHARED_CREDENTIALS_FILE", str(tmp_path / "keys"))
    monkeypatch.setenv("AWS_PROFILE", "other")
    monkeypatch.delenv("AWS_ACCESS_KEY_ID")
    far = f"{s3.name}-far"
    s3.client.create_bucket(Bucket=far, CreateBucketConfiguration={"LocationConstraint": "eu-west-1"})
    assert storage_of("s3://").object_store_options(f"s3://{far}/table") == {
        "aws_region": "eu-west-1",
        "aws_endpoint_url": os.environ["AWS_ENDPOINT_URL"],
        "aws_allow_http": "true",
        "aws_access_key_id": "id",
        "aws_secret_access_key": "secret",
    }


def test_a_missing_extra_is_named():
    script = "import sys; sys.modules['google'] = None; from terafit.cli import main; main()"
    done = subprocess.run(
        [sys.executable, "-c", script, "inspect", "gs://b/m"], capture_output=True, text=True
    )
    assert done.returncode == 2 and "pip install 'terafit[clouds]'" in done.stderr
