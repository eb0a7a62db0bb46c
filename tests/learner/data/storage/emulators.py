"""Stand-ins for Azure and Google Cloud Storage. They are only for a network namespace without a way out.

Azure's is Azurite. Google's XML API is S3's but for some headers, so moto stands in for it: fake-gcs-server takes
minutes to build, and lacks that API's uploads and copies.
"""

import base64
import hmac
import json
import os
import secrets
import socket
import subprocess
import threading
from contextlib import contextmanager
from urllib.parse import urlencode

import urllib3
from moto.server import create_backend_app
from werkzeug.serving import make_server

from tests.jobs.faulty import wait_until

ACCOUNT, KEY = "account", base64.b64encode(secrets.token_bytes(32)).decode()
AZURE_URL = f"http://127.0.0.1:10000/{ACCOUNT}"
TOKEN = "secret-access-token"


def account_sas():
    """Returns a shared access signature with all rights to the account's blobs."""
    fields = {"sp": "rwdlac", "ss": "b", "srt": "sco", "st": "", "se": "2099-01-01T00:00:00Z"}
    fields |= {"sip": "", "spr": "", "sv": "2019-12-12"}
    signature = hmac.digest(
        base64.b64decode(KEY), "\n".join([ACCOUNT, *fields.values(), ""]).encode(), "sha256"
    )
    return urlencode({k: v for k, v in fields.items() if v} | {"sig": base64.b64encode(signature)})


def _listens(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


@contextmanager
def azurite(folder):
    command = [os.environ["AZURITE"], "--inMemoryPersistence", "--disableTelemetry", "--skipApiVersionCheck"]
    variables = os.environ | {"AZURITE_ACCOUNTS": f"{ACCOUNT}:{KEY}"}
    with subprocess.Popen([*command, "--silent"], cwd=folder, env=variables) as server:
        try:
            wait_until(lambda: _listens(10000))
            yield
        finally:
            server.kill()


def new_container():
    name = f"test-{secrets.token_hex(4)}"
    assert urllib3.request("PUT", f"{AZURE_URL}/{name}?restype=container&{account_sas()}").status == 201
    return f"abfss://{name}@{ACCOUNT}.dfs.core.windows.net"


class Google:
    """The XML API and a token endpoint. It records requests, and fails those for which `fault` gives a status."""

    def __init__(self):
        self._moto = create_backend_app("s3")
        self.requests, self.fault = [], lambda request: None
        self.server = make_server("127.0.0.1", 0, self._answer, threaded=True)
        self.url = f"http://127.0.0.1:{self.server.port}"
        threading.Thread(target=self.server.serve_forever, args=(0.01,), daemon=True).start()

    def new_bucket(self):
        name = f"test-{secrets.token_hex(4)}"
        assert urllib3.request("PUT", f"{self.url}/{name}").status == 200
        return f"gs://{name}"

    def _answer(self, request, start):
        if request["PATH_INFO"] == "/token":
            start("200 OK", [("Content-Type", "application/json")])
            return [json.dumps({"access_token": TOKEN, "expires_in": 3600}).encode()]
        self.requests.append(dict(request))
        if status := self.fault(request):
            request["wsgi.input"].read(int(request.get("CONTENT_LENGTH") or 0))
            start(f"{status} No", [])
            return [b""]
        if source := request.get("HTTP_X_GOOG_COPY_SOURCE"):
            request["HTTP_X_AMZ_COPY_SOURCE"] = source
        # object_store escapes the dash in a bucket's name, and every slash in a key.
        for name in "RAW_URI", "REQUEST_URI":
            request[name] = request[name].replace("%2D", "-").replace("%2F", "/")
        request["HTTP_AUTHORIZATION"] = "AWS4-HMAC-SHA256 Credential=a/20270101/us-east-1/s3/aws4_request"
        return self._moto(request, start)
