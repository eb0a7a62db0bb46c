"""Google Cloud Storage and Azure. Their libraries probe metadata addresses, so test_contract.py runs this file in a
network namespace without a way out.
"""

import json
import os
import socket
import time

import pytest
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import rsa
from deltalake import write_deltalake

from terafit.commands.dispatch import Commands
from terafit.jobs.runners import registry
from terafit.learner.data import storage as storages
from terafit.learner.data.storage import cloud, explained, find_files, storage_of
from terafit.learner.errors import OptionError, StorageError
from tests.jobs.odd_runners import Distant
from tests.learner.data.lakes.lake_rows import assert_reads, copy_to, rows
from tests.learner.data.storage import emulators
from tests.learner.data.storage.contract import StorageContract, names, read, write
from tests.learner.data.storage.emulators import ACCOUNT, AZURE_URL, KEY, TOKEN

assert [name for _, name in socket.if_nameindex()] == ["lo"], "this file needs a namespace of its own"

CONNECTION = "AZURE_STORAGE_CONNECTION_STRING"
SETTINGS = ("AZURE_", "GOOGLE_", "CLOUDSDK_", "STORAGE_EMULATOR_HOST")


@pytest.fixture(autouse=True)
def nobody_is_signed_in(monkeypatch, tmp_path):
    for name in list(os.environ):
        if name.startswith(SETTINGS) or name.lower().endswith("_proxy"):
            monkeypatch.delenv(name)
    monkeypatch.setenv("CLOUDSDK_CONFIG", str(tmp_path / "gcloud"))
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.setattr(cloud, "MAX_RETRIES", 1)
    storages._connect.cache_clear()


@pytest.fixture(scope="session")
def azurite(tmp_path_factory):
    with emulators.azurite(tmp_path_factory.mktemp("azurite")):
        yield


@pytest.fixture
def azure(azurite, monkeypatch):
    monkeypatch.setenv(CONNECTION, f"AccountName={ACCOUNT};AccountKey={KEY};BlobEndpoint={AZURE_URL};")
    return emulators.new_container()


@pytest.fixture
def google():
    yield (emulator := emulators.Google())
    emulator.server.shutdown()


@pytest.fixture
def gs(google, monkeypatch):
    monkeypatch.setenv("STORAGE_EMULATOR_HOST", google.url)
    return google.new_bucket()


class WithoutSettings(Distant):
    """Its workers inherit none of the clouds' variables, as on a cluster."""

    def command(self, task):
        unset = [f"--unset={name}" for name in os.environ if name.startswith(SETTINGS)]
        return ["/usr/bin/env", *unset, *super().command(task)]


class CloudContract(StorageContract):
    def test_remote_workers_get_the_settings_and_write_a_folder_of_parts(self, folder, monkeypatch, tmp_path):
        spec = registry.RunnerSpec("remote", f"{__name__}:WithoutSettings", is_remote=True)
        monkeypatch.setitem(registry.RUNNERS, "remote", spec)
        for part in "ab":
            write(f"{folder}/rows/{part}.vw", f"1 | a\n-1 | b {part}\n".encode() * 9)
        Commands().train(f"{folder}/rows", model := f"{folder}/model", l2=1)
        Commands().predict(model, f"{folder}/rows", tmp_path / "scores")
        write(f"{folder}/out/_terafit_predictions", b""), write(f"{folder}/out/part-00009")
        Commands().predict(model, f"{folder}/rows", f"{folder}/out", runner="remote", workers=1)
        assert names(f"{folder}/out") == ["_SUCCESS", "_terafit_predictions", "part-00000"]
        parts = b"".join(read(file.uri) for file in find_files([f"{folder}/out"]))
        assert parts == (tmp_path / "scores").read_bytes()

    def test_a_delta_table(self, folder, tmp_path):
        for first in 0, 50:
            write_deltalake(tmp_path / "table", rows(first, 40), mode="overwrite")
        assert_reads(copy_to(tmp_path / "table", folder), rows(50, 40))

    def test_a_read_never_mixes_versions(self, folder):
        with storage_of(folder).open(uri := write(f"{folder}/file", bytes(1_000_000))) as stream:
            stream.read(10)
            write(uri, b"1" * 1_000_000)
            with pytest.raises(OSError, match=r"(?i)condition"):
                stream.read()

    def test_a_missing_bucket_is_named(self, folder):
        absent = folder.replace("test-", "absent-")
        with pytest.raises(StorageError, match=rf"^cannot read {absent}: The specified \w+ does not exist"):
            find_files([absent])
        with pytest.raises(StorageError, match=r"^cannot write \S+: The specified \w+ does not exist"):
            storages.require_writable(absent)

    def test_folders_that_are_refused_are_not_listed(self, folder, monkeypatch):
        for name in "a/1", "a/2", "a/3", "b/c/4", "b/c/5", "b/d/6", "z":
            write(f"{folder}/{name}")
        monkeypatch.setattr(cloud, "PAGE_OBJECTS", 2)
        found = storage_of(folder).walk(folder, lambda uri: not uri.endswith(("/a", "/c")))
        assert sorted(file.uri[-1] for file in found) == ["6", "z"]


class TestAzure(CloudContract):
    @pytest.fixture
    def folder(self, azure):
        return f"{azure}/folder"


class TestGoogle(CloudContract):
    @pytest.fixture
    def folder(self, gs):
        return f"{gs}/folder"


def error_of(uri):
    with pytest.raises(StorageError) as raised:
        find_files([uri])
    print(raised.value)
    assert "\n" not in str(raised.value)
    return str(raised.value)


def test_an_upload_that_fails_halfway_leaves_the_old_object(gs, google):
    uri = write(f"{gs}/file", b"old")
    google.fault = lambda request: "partNumber=2" in request["QUERY_STRING"] and 500
    with pytest.raises(StorageError, match="500"), explained("write", uri):
        write(uri, bytes(9_000_000))
    assert (names(gs), read(uri)) == (["file"], b"old")


def test_a_passing_failure_is_retried(gs, google):
    uri, faults = write(f"{gs}/file"), [None, 503]
    google.fault = lambda request: faults and faults.pop(0)
    assert read(uri) == b"x" and not faults


def test_a_shared_access_signature_works_and_is_never_shown(azure, monkeypatch):
    signature = (sas := emulators.account_sas()).partition("sig=")[2][:12]
    monkeypatch.setenv(CONNECTION, f"BlobEndpoint={AZURE_URL};SharedAccessSignature={sas}")
    assert read(write(f"{azure}/file")) == b"x"
    for url, text, cause in (
        (AZURE_URL, sas.replace("2099", "2098"), "check the credentials"),
        (f"http://127.0.0.1:9/{ACCOUNT}", sas, "Connection refused"),
    ):
        storages._connect.cache_clear()
        monkeypatch.setenv(CONNECTION, f"BlobEndpoint={url};SharedAccessSignature={text}")
        assert cause in (message := error_of(f"{azure}/file")) and signature not in message


def test_a_silent_server_is_given_up(monkeypatch):
    monkeypatch.setattr(cloud, "READ_SECONDS", 0.1)
    with socket.create_server(("127.0.0.1", 0)) as server:
        monkeypatch.setenv("STORAGE_EMULATOR_HOST", "{}:{}".format(*server.getsockname()))
        assert "no answer from http://127.0.0.1" in error_of("gs://bucket/file")


def test_missing_credentials_come_with_advice(monkeypatch, capfd):
    monkeypatch.setenv("NO_GCE_CHECK", "true")  # The probe's retries take seconds.
    assert "gcloud auth application-default login" in error_of("gs://bucket/file")
    monkeypatch.setenv(
        CONNECTION, f"AccountName=another;AccountKey={KEY};BlobEndpoint=http://127.0.0.1:9/another"
    )
    assert "no credentials were found): run `az login`" in error_of(
        "abfs://c@account.dfs.core.windows.net/file"
    )
    assert not capfd.readouterr().err
    for root in "abfss://container", "abfss://container@account.dfs.example.com":
        with pytest.raises(OptionError, match="write abfss://CONTAINER@ACCOUNT"):
            find_files([f"{root}/file"])


def test_secrets_from_the_environment_are_trimmed_and_malformed_ones_not_shown(google, monkeypatch):
    monkeypatch.setenv("GOOGLE_BASE_URL", google.url)
    monkeypatch.setenv("GOOGLE_SERVICE_ACCOUNT_KEY", json.dumps(json.dumps({"private_key": TOKEN})))
    uri = f"{google.new_bucket()}/file"
    assert TOKEN not in error_of(uri)
    monkeypatch.delenv("GOOGLE_SERVICE_ACCOUNT_KEY")
    monkeypatch.setenv("CLOUDSDK_AUTH_ACCESS_TOKEN", f"a warning\n{TOKEN}")
    assert error_of(uri).endswith("must hold only a token, on one line")
    monkeypatch.setenv("CLOUDSDK_AUTH_ACCESS_TOKEN", f"{TOKEN}\n")
    write(uri)
    assert google.requests[-1]["HTTP_AUTHORIZATION"] == f"Bearer {TOKEN}"


def test_a_service_account_signs_in_and_workers_get_its_key(google, monkeypatch, tmp_path):
    form = serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
    key = {"private_key": rsa.generate_private_key(65537, 2048).private_bytes(*form).decode()}
    key |= {"type": "service_account", "client_email": "a@example.com", "private_key_id": "1"}
    key |= {"token_uri": f"{google.url}/token", "project_id": "project"}
    (tmp_path / "key.json").write_text(json.dumps(key))
    monkeypatch.setenv("GOOGLE_APPLICATION_CREDENTIALS", str(tmp_path / "key.json"))
    monkeypatch.setenv("GOOGLE_BASE_URL", google.url)
    uri = write(f"{google.new_bucket()}/file")
    assert google.requests[-1]["HTTP_AUTHORIZATION"] == f"Bearer {TOKEN}"
    assert storage_of(uri).object_store_options(uri)["bearer_token"] == TOKEN

    for name, value in storage_of(uri).worker_environment(uri).items():
        monkeypatch.setenv(name, value)
    monkeypatch.delenv("GOOGLE_APPLICATION_CREDENTIALS")
    storages._connect.cache_clear()
    assert read(uri) == b"x" and google.requests[-1]["HTTP_AUTHORIZATION"].startswith("Bearer ey")


def test_the_azure_clis_login_is_used_and_workers_get_only_its_token(google, monkeypatch, tmp_path):
    answer = json.dumps({"accessToken": TOKEN, "expires_on": int(time.time()) + 3600})
    (tmp_path / "az").write_text(f"#!/bin/sh\necho '{answer}'\n")
    (tmp_path / "az").chmod(0o755)
    monkeypatch.setenv(CONNECTION, connection := f"AccountName={ACCOUNT};BlobEndpoint={google.url}")
    google.fault, uri = lambda request: 404, f"abfss://c@{ACCOUNT}.dfs.core.windows.net/file"
    assert storage_of(uri).stat(uri) is None
    assert google.requests[-1]["HTTP_AUTHORIZATION"] == f"Bearer {TOKEN}"
    assert storage_of(uri).worker_environment(uri) == {CONNECTION: connection, "AZURE_STORAGE_TOKEN": TOKEN}
