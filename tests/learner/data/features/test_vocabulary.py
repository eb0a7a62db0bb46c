import numpy as np
import pytest

from terafit.learner.data.features.vocabulary import Vocabulary


@pytest.mark.parametrize("bits", [4, 13, 17, 32])
def test_ids_are_assigned_in_order_of_first_occurrence(bits):
    """Between them, these sizes use each kind of table, and change from one to the other."""
    random, vocabulary, expected = np.random.default_rng(bits), Vocabulary(hash_bits=bits), {}
    for _ in range(20):
        slots = random.integers(0, 1 << bits, 3000, np.uint32)
        ids, unknown = vocabulary.look_up(slots)
        vocabulary.add(slots, ids, unknown)
        assert ids.tolist() == [expected.setdefault(slot, len(expected) + 1) for slot in slots.tolist()]
    assert vocabulary.slots.tolist() == list(expected)


def test_a_slot_past_all_that_are_known_is_unknown():
    ids, unknown = Vocabulary.closed(np.array([3, 1], np.uint32)).look_up(np.array([1, 5, 3, 7], np.uint32))
    assert (ids.tolist(), unknown.tolist()) == ([2, 0, 1, 0], [1, 3])
