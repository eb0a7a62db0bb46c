"""Azure Blob Storage and Data Lake Storage, as Hadoop's `abfss://container@account.dfs.core.windows.net/path`."""

import errno
import logging
import os
import re
from datetime import UTC, datetime

from azure.core.exceptions import AzureError
from azure.core.utils import parse_connection_string
from obstore.store import AzureStore

from terafit.learner.data.storage.cloud import CloudStorage, Token
from terafit.learner.errors import OptionError

_DOMAINS = r"core\.windows\.net|core\.chinacloudapi\.cn|core\.usgovcloudapi\.net"
"""The domains of Azure's own clouds. A URI that names another host must not be sent credentials."""
_ROOT = rf"abfss?://([\w$-]+)@([a-z0-9]+)\.(?:dfs|blob)\.({_DOMAINS})"
_SCOPE = "https://storage.azure.com/.default"
_CONNECTION = "AZURE_STORAGE_CONNECTION_STRING"
_KEY_VARIABLES = {
    "AZURE_STORAGE_KEY": "account_key",
    "AZURE_STORAGE_ACCOUNT_KEY": "account_key",
    "AZURE_STORAGE_SAS_TOKEN": "sas_key",
}
_PRINCIPAL_VARIABLES = ("AZURE_TENANT_ID", "AZURE_CLIENT_ID", "AZURE_AUTHORITY_HOST")
_ADVICE = f"run `az login`, or set AZURE_STORAGE_KEY, AZURE_STORAGE_SAS_TOKEN or {_CONNECTION}"

logging.getLogger("azure").addHandler(logging.NullHandler())  # Its warnings repeat the error.


class AzureStorage(CloudStorage):
    """The blobs of Azure's storage accounts, with or without a hierarchical namespace."""

    STORE = AzureStore
    TOKEN_VARIABLE = "AZURE_STORAGE_TOKEN"
    VARIABLES = (_CONNECTION, "AZURE_STORAGE_ACCOUNT", *_KEY_VARIABLES, *_PRINCIPAL_VARIABLES, TOKEN_VARIABLE)

    def _endpoint(self, root: str) -> dict[str, str]:
        container, account, domain = _parse(root)
        url = _connection(account).get("blobendpoint", f"https://{account}.blob.{domain}")
        return {"container_name": container, "account_name": account, "endpoint": url.rstrip("/")}

    def _keys(self, root: str) -> dict[str, str]:
        account = _parse(root)[1]
        connection = _connection(account)
        found = [("account_key", connection.get("accountkey"))]
        found.append(("sas_key", connection.get("sharedaccesssignature")))
        if os.environ.get("AZURE_STORAGE_ACCOUNT", account) == account:
            found += [(option, os.environ.get(name)) for name, option in _KEY_VARIABLES.items()]
        found.append(("bearer_token", os.environ.get(self.TOKEN_VARIABLE)))
        return next(({option: value} for option, value in found if value), {})

    def _new_token(self) -> Token:
        """Gets a token. It tries the managed identity last and separately, since workers are not sent its token."""
        from azure.identity import DefaultAzureCredential

        for of_machine in False, True:
            try:
                credential = DefaultAzureCredential(exclude_managed_identity_credential=not of_machine)
                token = credential.get_token(_SCOPE)
                return Token(token.token, datetime.fromtimestamp(token.expires_on, UTC), of_machine)
            except (AzureError, ValueError) as error:
                refusal = re.search(
                    r"AADSTS\d+[^\r\n]*|Authentication failed[^\r\n]*|Invalid tenant.*", str(error)
                )
        cause = refusal[0] if refusal else "no credentials were found"
        raise OSError(errno.EIO, f"cannot sign in to Azure ({cause}): {_ADVICE}")

    def _renewable_credentials(self) -> dict[str, str]:
        """Returns a service principal's secret. A person's own login stays on this machine."""
        return {name: os.environ[name] for name in ["AZURE_CLIENT_SECRET"] if os.environ.get(name)}


def _parse(root: str) -> tuple[str, ...]:
    """Returns the container, the account and the domain."""
    if not (match := re.fullmatch(_ROOT, root)):
        raise OptionError(f"{root}: write abfss://CONTAINER@ACCOUNT.dfs.core.windows.net/PATH")
    return match.groups()


def _connection(account: str) -> dict[str, str]:
    """Returns the fields of the connection string, by their names in lower case, if it is for this account."""
    if not (text := os.environ.get(_CONNECTION)):
        return {}
    try:
        fields = dict(parse_connection_string(text))
    except ValueError:
        raise OptionError(f"{_CONNECTION} is not of the form Name=value;Name=value") from None
    in_endpoint = re.search(rf"/{account}([./]|$)", fields.get("blobendpoint", ""))
    return fields if fields.get("accountname") == account or in_endpoint else {}
