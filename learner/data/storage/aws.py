"""boto3 clients with terafit's timeouts and retries, the translation of their errors, and the settings for others."""

import errno
import os
import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cache
from typing import Any

import boto3
from botocore import exceptions
from botocore.config import Config

from terafit.learner.errors import TerafitError

MAX_ATTEMPTS = 6
"""The attempts at each request, which span about 15 s of botocore's back-off. AWS_MAX_ATTEMPTS overrides it."""
CONNECT_SECONDS = 10
READ_SECONDS = 30

_ERRNO_OF_STATUS = {401: errno.EACCES, 403: errno.EACCES, 404: errno.ENOENT, 412: errno.ESTALE}
_DENIALS = {"AccessDenied", "AccessDeniedException", "UnauthorizedOperation"}
_SHARED_VARIABLES = (
    "AWS_EC2_METADATA_DISABLED",
    "AWS_MAX_ATTEMPTS",
    "AWS_REQUEST_CHECKSUM_CALCULATION",
    "AWS_RESPONSE_CHECKSUM_VALIDATION",
)


@cache
def client(service: str, region: str | None = None, attempts: int | None = None) -> Any:
    """Returns a client that finds its credentials, region and endpoint as the AWS CLI does."""
    attempts = attempts or int(os.environ.get("AWS_MAX_ATTEMPTS", MAX_ATTEMPTS))
    config = Config(
        retries={"mode": "standard", "total_max_attempts": attempts},
        connect_timeout=CONNECT_SECONDS,
        read_timeout=READ_SECONDS,
        max_pool_connections=128,
    )
    # The AWS CLI reads AWS_REGION, but boto3 only AWS_DEFAULT_REGION.
    return boto3.Session(region_name=region or os.environ.get("AWS_REGION")).client(service, config=config)


# A forked child must not reuse its parent's connections.
os.register_at_fork(after_in_child=client.cache_clear)


@contextmanager
def as_os_errors() -> Iterator[None]:
    """Raises AWS failures as `FileNotFoundError`, `PermissionError` and so on; transient ones as `BlockingIOError`."""
    try:
        yield
    except exceptions.ClientError as error:
        code, message = (error.response.get("Error", {}).get(field) for field in ("Code", "Message"))
        status = error.response.get("ResponseMetadata", {}).get("HTTPStatusCode", 0)
        kind = _ERRNO_OF_STATUS.get(403 if code in _DENIALS else status, errno.EIO)
        if status >= 500 or code == "ThrottlingException":
            kind = errno.EAGAIN
        advice = "; check the AWS credentials and their rights" if kind == errno.EACCES else ""
        raise OSError(kind, f"{message} ({code} from {error.operation_name}){advice}") from error
    except exceptions.NoCredentialsError as error:
        advice = "set AWS_PROFILE, or AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, or use an instance role"
        raise OSError(errno.EIO, f"no AWS credentials were found: {advice}") from error
    except exceptions.NoRegionError as error:
        raise OSError(errno.EIO, "no AWS region is set: give --region, or set AWS_REGION") from error
    except (exceptions.ConnectionError, exceptions.HTTPClientError, exceptions.IncompleteReadError) as error:
        raise OSError(errno.EAGAIN, str(error)) from error
    except TerafitError:
        raise
    except (exceptions.BotoCoreError, ValueError) as error:
        raise OSError(errno.EIO, " ".join(str(error).split())) from error


def worker_environment() -> dict[str, str]:
    """Returns the variables with which another machine reaches S3 as this one does. They may hold secret keys.

    A machine's own role is not passed on: its keys expire within hours, and each node renews its own.
    """
    with as_os_errors():
        s3 = client("s3").meta
        credentials = boto3.Session().get_credentials()
        variables = {name: os.environ.get(name) for name in _SHARED_VARIABLES}
        variables["AWS_DEFAULT_REGION"] = s3.region_name
        if not re.fullmatch(r"https://s3(\.[\w-]+)?\.amazonaws\.com(\.cn)?", s3.endpoint_url):
            variables["AWS_ENDPOINT_URL_S3"] = s3.endpoint_url
        if credentials and credentials.method not in ("iam-role", "container-role"):
            variables |= _keys(credentials)
    return {name: value for name, value in variables.items() if value}


def object_store_options(bucket: str) -> dict[str, str]:
    """Returns the options with which Rust's object_store reaches the bucket as boto3 does. They hold secret keys.

    object_store reads no profiles, and does not follow S3's redirect to the bucket's region.
    """
    with as_os_errors():
        s3, found = client("s3"), {}
        with suppress(exceptions.ClientError):  # The table's own requests will give a better error.
            found = s3.head_bucket(Bucket=bucket)
        options = {"AWS_REGION": found.get("BucketRegion") or s3.meta.region_name}
        if not re.fullmatch(r"https://s3(\.[\w-]+)?\.amazonaws\.com", url := s3.meta.endpoint_url):
            options |= {"AWS_ENDPOINT_URL": url, "AWS_ALLOW_HTTP": str(url.startswith("http://")).lower()}
        options |= _keys(boto3.Session().get_credentials())
    return {name.lower(): value for name, value in options.items() if value}


def _keys(credentials: Any) -> dict[str, str]:
    keys = credentials.get_frozen_credentials()
    names = "AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY", "AWS_SESSION_TOKEN"
    return dict(zip(names, (keys.access_key, keys.secret_key, keys.token), strict=True))
