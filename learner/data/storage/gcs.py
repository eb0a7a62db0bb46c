"""Google Cloud Storage, as `gs://bucket/key`, with the Application Default Credentials that google-auth finds."""

import errno
import json
import logging
import os
from datetime import UTC
from pathlib import Path
from typing import Any

import google.auth
from google.auth import compute_engine, exceptions
from google.auth.transport.requests import Request
from obstore.store import GCSStore

from terafit.learner.data.storage.cloud import CloudStorage, Token

_SCOPE = "https://www.googleapis.com/auth/devstorage.read_write"
_KEY_VARIABLE = "GOOGLE_SERVICE_ACCOUNT_KEY"
_ADVICE = "run `gcloud auth application-default login`, or set GOOGLE_APPLICATION_CREDENTIALS to a key file"

logging.getLogger("google.auth").addHandler(logging.NullHandler())  # Its warnings repeat the error.


class GcsStorage(CloudStorage):
    """The objects of Google Cloud Storage, or of a server that speaks its XML API."""

    STORE = GCSStore
    TOKEN_VARIABLE = "CLOUDSDK_AUTH_ACCESS_TOKEN"
    VARIABLES = ("STORAGE_EMULATOR_HOST", "GOOGLE_BASE_URL", _KEY_VARIABLE, TOKEN_VARIABLE)

    def _endpoint(self, root: str) -> dict[str, str]:
        endpoint = {"bucket": root.removeprefix("gs://")}
        if url := os.environ.get("STORAGE_EMULATOR_HOST") or os.environ.get("GOOGLE_BASE_URL"):
            endpoint["base_url"] = (url if "://" in url else f"http://{url}").rstrip("/")
        return endpoint

    def _keys(self, root: str) -> dict[str, str]:
        if os.environ.get("STORAGE_EMULATOR_HOST"):  # As in Google's clients, it is sent no credentials.
            return {"bearer_token": "none"}
        if token := os.environ.get(self.TOKEN_VARIABLE):
            return {"bearer_token": token}
        return {"service_account_key": key} if (key := os.environ.get(_KEY_VARIABLE)) else {}

    def _new_token(self) -> Token:
        try:
            credentials: Any = google.auth.default([_SCOPE])[0]
            credentials.refresh(Request())
        except (exceptions.GoogleAuthError, ValueError) as error:
            cause = " ".join(str(error.args[0]).split()).partition(" To set up")[0].rstrip(".")
            raise OSError(errno.EIO, f"cannot sign in to Google Cloud ({cause}): {_ADVICE}") from None
        of_machine = isinstance(credentials, compute_engine.Credentials)
        return Token(credentials.token, credentials.expiry.replace(tzinfo=UTC), of_machine)

    def _renewable_credentials(self) -> dict[str, str]:
        """Returns a service account's key. A person's own login stays on this machine."""
        path = os.environ.get("GOOGLE_APPLICATION_CREDENTIALS")
        key = Path(path).read_text() if path else "{}"
        return {_KEY_VARIABLE: key} if json.loads(key).get("type") == "service_account" else {}
