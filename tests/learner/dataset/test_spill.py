import shutil

import numpy as np
import pytest

from terafit.learner.dataset import shard
from terafit.learner.dataset.spill import SpillFile, pack
from terafit.learner.errors import ResourceError
from tests.running import train


def test_values_come_back_whole_from_narrow_types(tmp_path):
    spill = SpillFile(tmp_path)
    for values, width in [
        ([1, 1], 0),
        ([3, -900], 2),
        ([0.5, 70000], 4),
        ([20240131, 1], 8),
        ([-122.2301, 1], 8),
    ]:
        extent = spill.write(pack([np.array(values, float)], exact=False))
        assert (spill.read(extent)[0].tolist(), extent.size) == (values, 2 * width)
    labels = np.array([np.nan, 1, 0.1])
    np.testing.assert_allclose(spill.read(spill.write(pack([labels], exact=False)))[0], labels, atol=1e-7)
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    "options", [{}, {"loss": "hinge"}, {"quadratic": "::", "passes": 2, "solver": "online"}]
)
def test_rows_on_disk_give_the_model_of_rows_in_memory(clicks, tmp_path, monkeypatch, options):
    in_memory = train(clicks / "test.vw", tmp_path, l2=1, **options)
    monkeypatch.setattr(shard, "MAX_BYTES_IN_MEMORY", 0)
    assert np.array_equal(train(clicks / "test.vw", tmp_path, l2=1, **options).weights, in_memory.weights)


def test_a_disk_too_small_is_foreseen(tmp_path):
    with pytest.raises(ResourceError, match="set TMPDIR to a larger disk"):
        SpillFile(tmp_path).require_room(2 * shutil.disk_usage(tmp_path).total)
