"""The model file: a zip archive of `model.json` and one `.npy` file for each array. Nothing in it is code."""

import io
import json
import zipfile
import zlib
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, BinaryIO

import mmh3
import numpy as np
from numpy.typing import NDArray

from terafit.learner.data.storage import absolute, explained, storage_of
from terafit.learner.errors import DataError
from terafit.learner.models.registry import FAMILIES

if TYPE_CHECKING:
    from terafit.learner.models.model import Model

FORMAT_VERSION = 2
_HEADER = "model.json"


@dataclass(frozen=True)
class Contents:
    header: dict[str, Any]
    arrays: dict[str, NDArray[Any]]

    def write(self, stream: BinaryIO) -> None:
        """The same contents give the same bytes."""
        with zipfile.ZipFile(stream, "w") as archive:
            header = {"format_version": FORMAT_VERSION, **self.header}
            archive.writestr(zipfile.ZipInfo(_HEADER), json.dumps(header, indent=1))
            for name, array in self.arrays.items():
                with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                    np.lib.format.write_array_header_1_0(
                        member, np.lib.format.header_data_from_array_1_0(array)
                    )
                    member.write(array.reshape(-1).view(np.uint8).data)

    def checksum(self) -> str:
        digest = mmh3.mmh3_x64_128(json.dumps(self.header).encode())
        for array in self.arrays.values():
            digest.update(array.reshape(-1).view(np.uint8).data)
        return digest.digest().hex()


def load_model(uri: str) -> "Model":
    place = absolute(uri)
    with explained("read", uri):
        if not storage_of(place).stat(place):
            raise DataError(f"{uri}: no such model file")
        with storage_of(place).open(place) as stream:
            return read_model(stream, uri)


def read_model(stream: BinaryIO, name: str) -> "Model":
    try:
        with zipfile.ZipFile(stream) as archive:
            header = json.loads(archive.read(_HEADER))
            if header["format_version"] > FORMAT_VERSION or header["model"] not in FAMILIES:
                raise DataError(
                    f"{name} was saved by a newer terafit ({header.get('terafit')}, "
                    f"format {header['format_version']}): upgrade to read it"
                )
            members = (member for member in archive.namelist() if member.endswith(".npy"))
            arrays = {member[:-4]: _read_array(archive, member) for member in members}
        return FAMILIES[header["model"]].model.from_contents(Contents(header, arrays))
    except DataError:
        raise
    except (
        zipfile.BadZipFile,
        zlib.error,
        EOFError,
        LookupError,
        TypeError,
        ValueError,
        RuntimeError,
    ) as error:
        raise DataError(
            f"{name} is damaged, or is not a terafit model ({error}); the model is named before the data"
        ) from error


def _read_array(archive: zipfile.ZipFile, name: str) -> NDArray[Any]:
    """Reads the member whole, so that its CRC is checked before its header is believed."""
    return np.array(
        np.lib.format.read_array(io.BytesIO(archive.read(name)), allow_pickle=False), order="C", copy=None
    )
