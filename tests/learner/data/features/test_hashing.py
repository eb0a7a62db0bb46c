import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

from terafit.learner.data.features.hashing import PADDING, hash_name, hash_spans

NAMES = st.one_of(
    st.binary(min_size=1, max_size=40),
    st.text("0123456789", min_size=1, max_size=40).map(str.encode),
    st.text("09:/ \x01a", min_size=1, max_size=18).map(str.encode),
)


@settings(max_examples=300, derandomize=True, deadline=None)
@given(st.lists(st.tuples(NAMES, st.integers(0, 2**32 - 1)), min_size=1, max_size=40), st.booleans())
def test_the_kernel_agrees_with_mmh3(names, hash_all):
    text = np.frombuffer(bytearray(b"".join(name for name, _ in names) + b"1" * PADDING), np.uint8)
    lengths = np.array([len(name) for name, _ in names], np.uint32)
    hashes = np.array([seed for _, seed in names], np.uint32)
    hash_spans(text, np.cumsum(lengths, dtype=np.uint32) - lengths, lengths, hashes, hash_all, 2**32 - 1)
    assert hashes.tolist() == [hash_name(name, seed, hash_all) for name, seed in names]


def test_known_values():
    assert hash_name(b"a", 0) % 2**18 == 92594
    assert hash_name(b" 007\t", 5) == 12
