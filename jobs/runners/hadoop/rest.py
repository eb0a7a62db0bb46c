"""Calls the ResourceManager's REST API, which is quicker than Hadoop's client but closed on some clusters."""

import contextlib
from collections.abc import Mapping
from typing import Any
from urllib.parse import quote

import urllib3

from terafit.learner.data.storage import hadoop_install

_PREFIX = "yarn.resourcemanager"


def resource_manager_urls(settings: Mapping[str, str]) -> list[str]:
    """Returns the web address of each ResourceManager; there are several under high availability."""
    secure = settings.get("yarn.http.policy") == "HTTPS_ONLY"
    scheme, port = ("https", 8090) if secure else ("http", 8088)
    key = "webapp.https.address" if secure else "webapp.address"
    names = settings.get(f"{_PREFIX}.ha.rm-ids", "").replace(",", " ").split()
    urls = []
    for suffix in [f".{name}" for name in names] or [""]:
        rpc = settings.get(f"{_PREFIX}.address{suffix}", "localhost:")
        host = settings.get(f"{_PREFIX}.hostname{suffix}", rpc.rpartition(":")[0])
        address = settings.get(f"{_PREFIX}.{key}{suffix}", f"{host}:{port}")
        urls.append(f"{scheme}://{address.replace('0.0.0.0', host)}")
    return urls


def application_status(settings: Mapping[str, str], application: str) -> dict[str, Any]:
    """Returns YARN's report on the application, which is empty if no ResourceManager answers."""
    status: dict[str, Any] = _request(settings, "GET", application).get("app", {})
    return status


def request_kill(settings: Mapping[str, str], application: str) -> bool:
    """Asks for the application to be killed, and returns whether a ResourceManager agreed."""
    return "state" in _request(settings, "PUT", f"{application}/state", json={"state": "KILLED"})


def _request(settings: Mapping[str, str], method: str, resource: str, **request: Any) -> dict[str, Any]:
    """Tries each ResourceManager in turn. A standby's redirect is not followed, since the active one is tried too."""
    for url in resource_manager_urls(settings):
        address = f"{url}/ws/v1/cluster/apps/{resource}?user.name={quote(hadoop_install.user())}"
        with contextlib.suppress(urllib3.exceptions.HTTPError, ValueError):
            response = urllib3.request(method, address, timeout=5, retries=False, **request)
            if response.status < 300:
                return dict(response.json())
    return {}
