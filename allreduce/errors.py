"""The errors of collectives. None is an `OSError`, so that no handler of file errors swallows one."""


class AllreduceError(Exception):
    """The group could not be formed, or cannot go on."""


class LinkError(AllreduceError):
    """A peer is gone, silent or out of reach. A new tree may succeed."""

    def __init__(self, message: str, peer: int | None = None) -> None:
        super().__init__(message)
        self.peer = peer


class ProtocolError(AllreduceError):
    """A peer sent something unexpected, such as another collective. Trying again would not help."""
