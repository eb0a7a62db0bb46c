from contextlib import suppress

import pytest
from moto.core import DEFAULT_ACCOUNT_ID
from moto.emr.models import emr_backends

from terafit.deploy.emr.options import EmrOptions
from terafit.learner.data.storage import aws
from tests.aws import REGION
from tests.deploy.emr.account import Node


@pytest.fixture
def account(s3):
    """A bucket, in an account that has the default roles and no cluster."""
    iam = aws.client("iam")
    with suppress(iam.exceptions.EntityAlreadyExistsException):
        iam.create_role(RoleName=EmrOptions.service_role, AssumeRolePolicyDocument="{}")
        iam.create_instance_profile(InstanceProfileName=EmrOptions.instance_profile)
    emr_backends[DEFAULT_ACCOUNT_ID][REGION].clusters.clear()
    return s3


@pytest.fixture
def node(s3, tmp_path):
    return Node(tmp_path / "node")
