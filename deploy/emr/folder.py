"""A run's folder in S3: all that the submitter and the cluster say to each other."""

import json
from dataclasses import dataclass
from typing import Any

from terafit.jobs.failures import pack, unpack
from terafit.learner.data.storage import aws, explained, storage_of
from terafit.learner.errors import TerafitError

CALL = "call.json"
OUTPUT = "output.log"
RESULT = "result.json"
BOOTSTRAP_FAILURE = "bootstrap-failure.log"


@dataclass(frozen=True)
class Call:
    """What the step runs. The arguments and what the function returns must survive JSON."""

    function: str
    """As `module:name`."""
    arguments: list[Any]
    options: dict[str, Any]


@dataclass(frozen=True)
class Result:
    value: Any = None
    error: dict[str, Any] | None = None
    """Its classes and its text."""

    @classmethod
    def of(cls, error: TerafitError) -> "Result":
        return cls(error=pack(error))

    def unwrap(self) -> Any:
        if self.error:
            raise unpack(self.error)
        return self.value


@dataclass(frozen=True)
class RunFolder:
    uri: str

    def __truediv__(self, name: str) -> str:
        return f"{self.uri}/{name}"

    def write(self, name: str, content: bytes) -> None:
        with explained("write", self / name), storage_of(self.uri).create(self / name) as stream:
            stream.write(content)

    def read(self, name: str) -> bytes:
        """Empty until it is written. One request fetches it, since the step may replace it at any time."""
        bucket, _, key = (self / name).removeprefix("s3://").partition("/")
        try:
            with aws.as_os_errors():
                return bytes(aws.client("s3").get_object(Bucket=bucket, Key=key)["Body"].read())
        except FileNotFoundError:
            return b""

    def result(self) -> Result | None:
        content = self.read(RESULT)
        return Result(**json.loads(content)) if content else None
