"""All that a task needs to find its driver. It travels as a file, to keep the secret out of command lines."""

import json
import socket
from dataclasses import asdict, dataclass, field
from pathlib import Path

from terafit.allreduce.handshake import dial

CONTROL = 0
"""The label of a worker's channel. Any other is the number of a file transfer."""


@dataclass(frozen=True)
class Ticket:
    host: str
    port: int
    secret: str = field(repr=False)
    timeout: float
    environment: dict[str, str] = field(default_factory=dict, repr=False)
    """Variables that tasks would not inherit, such as the keys to S3."""

    def dial(self, label: int) -> socket.socket:
        return dial((self.host, self.port), self.secret, label, self.timeout)

    def write(self, path: Path) -> None:
        path.touch(mode=0o600, exist_ok=False)
        path.write_text(json.dumps(asdict(self)))

    @classmethod
    def read(cls, path: Path) -> "Ticket":
        return cls(**json.loads(path.read_text()))
