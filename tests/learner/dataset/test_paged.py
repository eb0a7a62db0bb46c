"""Arrays that are paged from disk."""

import numpy as np
import pytest

from terafit.learner.dataset.paged import PagedArrays
from terafit.learner.errors import ResourceError


def test_mapped_arrays_keep_their_content_when_released_and_leave_no_files(tmp_path):
    arrays = PagedArrays(tmp_path, resident=False)
    lasting, child = arrays.empty((3, 5000), np.int32), arrays.child()
    temporary, expected = child.empty(5000, np.float64), np.arange(5000)
    lasting[:], temporary[:] = expected, -expected
    child.release()
    assert (lasting == expected).all() and (temporary == -expected).all()
    assert not lasting.flags.owndata and not list(tmp_path.iterdir())


def test_a_folder_that_cannot_be_written_is_named(tmp_path):
    assert PagedArrays(tmp_path / "absent", resident=True).empty(4, np.uint8).shape == (4,)
    with pytest.raises(ResourceError, match=r"absent: No such file.*TMPDIR"):
        PagedArrays(tmp_path / "absent", resident=False).empty(4, np.uint8)
