"""What the ResourceManager's REST interface says of an application. A run does without, where it is closed."""

import contextlib
from collections.abc import Mapping
from typing import Any

import urllib3

from terafit.learner.data.storage import hadoop_install

_PREFIX = "yarn.resourcemanager"


def resource_manager_urls(settings: Mapping[str, str]) -> list[str]:
    secure = settings.get("yarn.http.policy") == "HTTPS_ONLY"
    scheme, key, port = (
        ("https", "webapp.https.address", 8090) if secure else ("http", "webapp.address", 8088)
    )
    names = settings.get(f"{_PREFIX}.ha.rm-ids", "").replace(",", " ").split()
    urls = []
    for suffix in [f".{name}" for name in names] or [""]:
        rpc = settings.get(f"{_PREFIX}.address{suffix}", "localhost:")
        host = settings.get(f"{_PREFIX}.hostname{suffix}", rpc.rpartition(":")[0])
        address = settings.get(f"{_PREFIX}.{key}{suffix}", f"{host}:{port}")
        urls.append(f"{scheme}://{address.replace('0.0.0.0', host)}")
    return urls


def application_status(settings: Mapping[str, str], application: str) -> dict[str, Any]:
    """Empty if no ResourceManager tells. A standby redirects, which is left to the active one's own turn."""
    for url in resource_manager_urls(settings):
        with contextlib.suppress(urllib3.exceptions.HTTPError, ValueError, KeyError):
            resource, user = f"{url}/ws/v1/cluster/apps/{application}", {"user.name": hadoop_install.user()}
            answer = urllib3.request("GET", resource, fields=user, timeout=5, retries=False)
            status: dict[str, Any] = answer.json()["app"]
            return status
    return {}
