"""The `s3` fixture: moto's server on loopback, standing in for S3 and the other AWS services."""

import logging
import os
import secrets
from dataclasses import dataclass
from typing import Any

import pytest

REGION = "us-east-1"


@dataclass
class Bucket:
    name: str
    client: Any

    def uri(self, key):
        return f"s3://{self.name}/{key}"

    def put(self, key, content):
        self.client.put_object(Bucket=self.name, Key=key, Body=content)
        return self.uri(key)

    def get(self, key):
        return self.client.get_object(Bucket=self.name, Key=key)["Body"].read()

    def keys(self, prefix=""):
        pages = self.client.get_paginator("list_objects_v2").paginate(Bucket=self.name, Prefix=prefix)
        return [entry["Key"] for page in pages for entry in page.get("Contents", ())]


@pytest.fixture(scope="session")
def moto_endpoint():
    from moto.server import ThreadedMotoServer

    logging.getLogger("werkzeug").setLevel(logging.ERROR)
    server = ThreadedMotoServer("127.0.0.1", 0, verbose=False)
    server.start()
    yield "http://{}:{}".format(*server.get_host_and_port())
    server.stop()


@pytest.fixture
def s3(moto_endpoint, monkeypatch):
    """A new bucket. This process and its children reach moto alone, whatever the user's AWS settings."""
    import boto3

    from terafit.learner.data.storage import aws

    for name in [name for name in os.environ if name.startswith("AWS_")]:
        monkeypatch.delenv(name)
    for name, value in {
        "AWS_ENDPOINT_URL": moto_endpoint,
        "AWS_ACCESS_KEY_ID": "testing",
        "AWS_SECRET_ACCESS_KEY": "testing-secret-key",
        "AWS_DEFAULT_REGION": REGION,
        "AWS_EC2_METADATA_DISABLED": "true",
        "AWS_CONFIG_FILE": os.devnull,
        "AWS_SHARED_CREDENTIALS_FILE": os.devnull,
    }.items():
        monkeypatch.setenv(name, value)
    aws.client.cache_clear()
    bucket = Bucket(f"test-{secrets.token_hex(4)}", boto3.Session().client("s3"))
    bucket.client.create_bucket(Bucket=bucket.name)
    yield bucket
    aws.client.cache_clear()
