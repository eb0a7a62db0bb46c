"""Opens a model file as a model of the family that its header names."""

import json
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from typing import BinaryIO

from terafit.learner.data.storage import absolute, explained, storage_of
from terafit.learner.errors import DataError
from terafit.learner.models.archive import FORMAT_VERSION, HEADER_FILE, ModelArchive, read_arrays
from terafit.learner.models.model import Model
from terafit.learner.models.registry import FAMILIES

_DAMAGE = (zipfile.BadZipFile, zlib.error, EOFError, LookupError, TypeError, ValueError, RuntimeError)
"""What reading a damaged or foreign file raises. zipfile raises RuntimeError for an encrypted one."""


def load_model(uri: str) -> Model:
    """Reads the model at a local path, or at an hdfs:// or s3:// URI."""
    with open_model_file(uri) as stream:
        return read_model(stream, uri)


@contextmanager
def open_model_file(uri: str) -> Iterator[BinaryIO]:
    location = absolute(uri)
    with explained("read", uri):
        if not storage_of(location).stat(location):
            raise DataError(f"{uri}: no such model file")
        with storage_of(location).open(location) as stream:
            yield stream


def read_model(stream: BinaryIO, name: str) -> Model:
    """Reads a model from a seekable stream, which error messages call `name`."""
    try:
        with zipfile.ZipFile(stream) as archive:
            header = json.loads(archive.read(HEADER_FILE))
            if header["format_version"] > FORMAT_VERSION or header["model"] not in FAMILIES:
                raise DataError(
                    f"{name} was saved by a newer terafit ({header.get('terafit')}, "
                    f"format {header['format_version']}): upgrade to read it"
                )
            arrays = read_arrays(archive)
        return FAMILIES[header["model"]].model.from_archive(ModelArchive(header, arrays))
    except DataError:
        raise
    except _DAMAGE as error:
        raise DataError(
            f"{name} is damaged, or is not a terafit model ({error}); the model is named before the data"
        ) from error
