"""The model file's format: a zip archive of `model.json` and one `.npy` file for each array.

Nothing in it is code, so opening a stranger's model is safe.
"""

import io
import json
import zipfile
from dataclasses import dataclass
from typing import Any, BinaryIO

import mmh3
import numpy as np
from numpy.lib import format as npy
from numpy.typing import NDArray

FORMAT_VERSION = 2
HEADER_FILE = "model.json"


@dataclass(frozen=True)
class ModelArchive:
    """A model as it is stored: a JSON header and named arrays."""

    header: dict[str, Any]
    arrays: dict[str, NDArray[Any]]

    def write(self, stream: BinaryIO) -> None:
        """Writes the zip archive. It has no timestamps, so equal models give equal bytes."""
        with zipfile.ZipFile(stream, "w") as archive:
            header = {"format_version": FORMAT_VERSION, **self.header}
            archive.writestr(zipfile.ZipInfo(HEADER_FILE), json.dumps(header, indent=1))
            for name, array in self.arrays.items():
                with archive.open(f"{name}.npy", "w", force_zip64=True) as file:
                    npy.write_array_header_1_0(file, npy.header_data_from_array_1_0(array))
                    file.write(array.reshape(-1).view(np.uint8).data)

    def checksum(self) -> str:
        """Returns a hash of the header and the arrays, by which ranks check that they hold the same model."""
        digest = mmh3.mmh3_x64_128(json.dumps(self.header).encode())
        for array in self.arrays.values():
            digest.update(array.reshape(-1).view(np.uint8).data)
        return digest.digest().hex()


def read_arrays(archive: zipfile.ZipFile) -> dict[str, NDArray[Any]]:
    """Returns the arrays by name. Each file is read whole, so that its CRC is checked before it is parsed."""
    arrays = {}
    for name in archive.namelist():
        if name.endswith(".npy"):
            array = npy.read_array(io.BytesIO(archive.read(name)), allow_pickle=False)
            arrays[name.removesuffix(".npy")] = np.asarray(array, order="C")
    return arrays
