"""Failures that users can act on. Each kind has its own exit code, so that schedulers can tell them apart."""


class TerafitError(Exception):
    """The base of all errors that terafit raises on purpose. The command line shows them without a traceback."""

    exit_code = 1


class OptionError(TerafitError, ValueError):
    """The options are wrong, or do not fit each other or the data."""

    exit_code = 2


class DataError(TerafitError, ValueError):
    """An input or a model file is missing, malformed or past a limit."""

    exit_code = 3


class ConvergenceError(TerafitError):
    """The solver stopped short of the optimum."""

    exit_code = 4


class ClusterError(TerafitError):
    """Workers could not be started, or too many were lost."""

    exit_code = 5


class StorageError(TerafitError):
    """A disk, HDFS or S3 failed or refused, after any retries."""

    exit_code = 6


class ResourceError(TerafitError):
    """The run does not fit in memory or on local disk."""

    exit_code = 7


class GateError(TerafitError):
    """The model was evaluated, and its metrics fall short of `--require` or `--baseline`."""

    exit_code = 8
