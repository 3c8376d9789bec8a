"""`Sequences`."""

import tracemalloc

import numpy as np

import markovia as mk


def test_indexing_sequences_allocates_nothing_per_sequence():
    data = mk.Sequences(np.arange(200_000), np.full(100_000, 2))
    assert data[-1].tolist() == [199_998, 199_999]
    tracemalloc.start()
    sequence = data[500]
    peak_bytes = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert sequence.tolist() == [1000, 1001]
    assert peak_bytes < len(data)
