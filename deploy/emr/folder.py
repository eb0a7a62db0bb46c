"""A run's folder in S3, through which the submitter and the cluster exchange everything."""

import json
from dataclasses import asdict, dataclass
from typing import Any

from terafit.jobs.failures import pack, unpack
from terafit.learner.data.storage import absolute, aws, explained, storage_of
from terafit.learner.errors import ClusterError, TerafitError

CALL = "call.json"
OUTPUT = "output.log"
RESULT = "result.json"
BOOTSTRAP_FAILURE = "bootstrap-failure.log"


@dataclass(frozen=True)
class Call:
    """The function, as `module:name`, that the step calls. Its arguments and what it returns must survive JSON."""

    function: str
    arguments: list[Any]
    options: dict[str, Any]


@dataclass(frozen=True)
class StepResult:
    """What the call returned, or the error that it raised, as `failures.pack` gives it."""

    value: Any = None
    error: dict[str, Any] | None = None

    @classmethod
    def failed(cls, cause: TerafitError | str) -> "StepResult":
        return cls(error=pack(ClusterError(cause) if isinstance(cause, str) else cause))

    def to_json(self) -> str:
        return json.dumps(asdict(self))

    def unwrap(self) -> Any:
        if self.error:
            raise unpack(self.error)
        return self.value


@dataclass(frozen=True)
class RunFolder:
    """A folder in S3. `folder / name` is the URI of a file in it."""

    uri: str

    def __post_init__(self) -> None:
        object.__setattr__(self, "uri", absolute(self.uri))

    def __truediv__(self, name: str) -> str:
        return f"{self.uri}/{name}"

    def write(self, name: str, content: bytes) -> None:
        with explained("write", self / name), storage_of(self.uri).create(self / name) as stream:
            stream.write(content)

    def read(self, name: str) -> bytes:
        """Returns a file's bytes, empty if it is missing. It uses one request, as the step may replace the file."""
        bucket, _, key = (self / name).removeprefix("s3://").partition("/")
        try:
            with aws.as_os_errors():
                return bytes(aws.client("s3").get_object(Bucket=bucket, Key=key)["Body"].read())
        except FileNotFoundError:
            return b""

    def result(self) -> StepResult | None:
        content = self.read(RESULT)
        return StepResult(**json.loads(content)) if content else None
