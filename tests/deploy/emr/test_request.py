import re

import botocore.session
import pytest
from botocore.stub import Stubber
from botocore.validate import validate_parameters

from terafit.deploy.emr.folder import Call
from terafit.deploy.emr.options import EmrOptions
from terafit.deploy.emr.request import POLICY_TAG, build_request
from terafit.deploy.emr.submit import prepare
from terafit.learner.data.storage import aws
from terafit.learner.errors import ClusterError, DataError, OptionError
from tests.deploy.emr.account import recorded_clusters, someone_elses_cluster


def prepared(account, data=None, output=None, **options):
    data = data or account.put("data.vw", b"1 | a\n")
    files = [output or account.uri("models/ctr")]
    return prepare(Call("module:train", [], {}), "train", [data], files, EmrOptions(**options))


def assert_valid(request, operation):
    shape = botocore.session.get_session().get_service_model("emr").operation_model(operation).input_shape
    validate_parameters(request, shape)
    assert_within_limits(request, shape)
    assert sum(map(len, request["Steps"][0]["HadoopJarStep"]["Args"])) < 10_240


def assert_within_limits(value, shape):
    """The parts of the schema that botocore leaves to the server."""
    if shape.type_name == "structure":
        for name, member in value.items():
            assert_within_limits(member, shape.members[name])
    elif shape.type_name == "list":
        for member in value:
            assert_within_limits(member, shape.member)
    elif shape.type_name == "string":
        assert len(value) <= shape.metadata.get("max", len(value))
        assert value in (shape.enum or [value])


def new_subnet(tags):
    ec2 = aws.client("ec2")
    vpc = ec2.create_vpc(CidrBlock="10.0.0.0/16")["Vpc"]["VpcId"]
    subnet = ec2.create_subnet(VpcId=vpc, CidrBlock="10.0.0.0/24")["Subnet"]["SubnetId"]
    ec2.create_tags(Resources=[subnet], Tags=[{"Key": key, "Value": "true"} for key in tags])
    return subnet


def test_the_default_cluster_is_valid_and_ends_itself_in_every_way(account):
    submission = prepared(account)
    request = submission.request
    assert_valid(request, "RunJobFlow")
    assert request["Instances"]["KeepJobFlowAliveWhenNoSteps"] is False
    assert request["AutoTerminationPolicy"]["IdleTimeout"] <= 3600
    (step,) = request["Steps"]
    assert (step["ActionOnFailure"], step["HadoopJarStep"]["Args"][-1]) == ("TERMINATE_CLUSTER", "21600")
    assert request["BootstrapActions"][0]["ScriptBootstrapAction"]["Args"][-2:] == ["--shutdown-after", "390"]
    assert {"Key": POLICY_TAG, "Value": "true"} in request["Tags"]
    assert submission.folder.uri.startswith(account.uri("models/_terafit/"))
    assert (account.keys(), recorded_clusters()) == (["data.vw"], [])


def test_each_option_reaches_the_request(account):
    subnet = new_subnet([POLICY_TAG])
    request = prepared(
        account,
        release="emr-7.9.0",
        instance_type="m7g.4xlarge",
        instance_count=10,
        spot=True,
        volume_size=500,
        subnet=subnet,
        tags={"team": "ads"},
        log_uri="s3://logs/emr/",
        staging="s3://scratch/",
    ).request
    assert_valid(request, "RunJobFlow")
    groups = request["Instances"]["InstanceGroups"]
    assert [(group["InstanceRole"], group["Market"], group["InstanceCount"]) for group in groups] == [
        ("MASTER", "ON_DEMAND", 1),
        ("CORE", "ON_DEMAND", 1),
        ("TASK", "SPOT", 9),
    ]
    assert {group["InstanceType"] for group in groups} == {"m7g.4xlarge"}
    assert volume_size(groups[2]) == 500
    assert (request["ReleaseLabel"], request["LogUri"]) == ("emr-7.9.0", "s3://logs/emr/")
    assert request["Instances"]["Ec2SubnetId"] == subnet
    assert {"Key": "team", "Value": "ads"} in request["Tags"]
    assert re.match(r"s3://scratch/\d", request["BootstrapActions"][0]["ScriptBootstrapAction"]["Path"])


def volume_size(group):
    return group["EbsConfiguration"]["EbsBlockDeviceConfigs"][0]["VolumeSpecification"]["SizeInGB"]


def test_disks_grow_with_the_input(account):
    run = prepared(account, instance_count=8)
    request = build_request("name", run.folder, run.installer, run.options, input_bytes=2**40)
    assert volume_size(request["Instances"]["InstanceGroups"][1]) == 64 + 5 * 128


def test_a_step_on_a_running_cluster_is_valid_and_cannot_end_it(account):
    submission = prepared(account, data="hdfs:///clicks", cluster_id=someone_elses_cluster().id)
    assert_valid(submission.request, "AddJobFlowSteps")
    assert submission.request["Steps"][0]["ActionOnFailure"] == "CONTINUE"
    assert "shutdown" not in str(submission.request)
    assert "python" not in submission.call.options


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"release": "emr-6.15.0"}, "emr-7.1.0 or later"),
        ({"release": "emr-7.99.0"}, "does not offer it in us-east-1"),
        ({"instance_type": "m6i.2xlarg"}, "it has m6i.2xlarge"),
        ({"instance_count": 0}, "at least 1"),
        ({"instance_count": 1, "spot": True}, "2 or more"),
        ({"volume_size": 0}, "--volume-size"),
        ({"deadline": float("nan")}, "--deadline"),
        ({"deadline": 1e9}, "a week"),
        ({"tags": {"aws:x": ""}}, "--tag aws:x"),
        ({"log_uri": "/logs"}, "--log-uri must be an s3://"),
        ({"install_dir": "here"}, "absolute"),
        ({"service_role": "Absent"}, "--service-role Absent"),
        ({"instance_profile": "Absent"}, "--instance-profile Absent"),
        ({"subnet": "subnet-123"}, "no such subnet"),
        ({"cluster_id": "j-1", "spot": True}, "--spot describes a new cluster"),
        ({"data": "clicks.vw"}, "clicks.vw: .* must be on s3://"),
        ({"output": "hdfs:///model"}, "hdfs:///model: .* must be on s3://$"),
        ({"output": "hdfs:///model", "cluster_id": "j-1"}, "give --staging"),
    ],
)
def test_bad_options_are_refused(account, options, message):
    with pytest.raises(OptionError, match=message):
        prepared(account, **options)


def test_what_is_missing_or_unfit_in_the_account_is_refused(account, monkeypatch):
    with pytest.raises(DataError, match="no such file"):
        prepared(account, data=account.uri("absent"))
    with pytest.raises(OptionError, match="holds no wheels"):
        prepared(account, wheelhouse=account.put("wheels/README", b"x"))
    with pytest.raises(OptionError, match=f"needs it tagged {POLICY_TAG}"):
        prepared(account, subnet=new_subnet(["other"]))
    with pytest.raises(ClusterError, match="cannot find cluster j-ABSENT"):
        prepared(account, cluster_id="j-ABSENT")
    old = someone_elses_cluster("emr-6.15.0")
    with pytest.raises(OptionError, match=r"the release is emr-6\.15\.0"):
        prepared(account, cluster_id=old.id)
    old.terminate()
    with pytest.raises(ClusterError, match="is TERMINATED"):
        prepared(account, cluster_id=old.id)
    monkeypatch.delenv("AWS_DEFAULT_REGION")
    aws.client.cache_clear()
    with pytest.raises(ClusterError, match="give --region"):
        prepared(account)


def test_a_user_who_may_not_look_at_roles_can_still_run(account):
    with Stubber(aws.client("iam", "us-east-1")) as iam:
        iam.add_client_error("get_role", "AccessDenied", http_status_code=403)
        assert prepared(account, service_role="Unseen").request["ServiceRole"] == "Unseen"
