"""Names for numpy array types, as annotations use them."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]
Floats = NDArray[np.float64]
Float32s = NDArray[np.float32]
Int32s = NDArray[np.int32]
Int64s = NDArray[np.int64]
UInt32s = NDArray[np.uint32]
UInt64s = NDArray[np.uint64]
Bytes = NDArray[np.uint8]
Mask = NDArray[np.bool_]
Indices = NDArray[np.int64]
"""Positions in another array."""
Slots = NDArray[np.uint32]
"""Hashed feature indices."""
Offsets = NDArray[np.uint32]
"""Byte offsets or lengths within one buffer of text."""
Groups = NDArray[np.uint16]
"""The ids by which options such as `-q` address namespaces: see `Features.group_of`."""
