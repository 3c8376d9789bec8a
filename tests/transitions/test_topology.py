"""The masks of each topology."""

import pytest
from scipy import sparse

from markovia import Topology
from markovia.transitions.topology import as_masks

CYCLE = [[0, 1, 0, 0], [0, 0, 1, 0], [0, 0, 0, 1], [1, 0, 0, 0]]


def format_mask(mask):
    return "".join(str(int(entry)) for entry in mask)


@pytest.mark.parametrize(
    ("topology", "start", "transitions"),
    [
        ("full", "1111", "1111 1111 1111 1111"),
        ("left-to-right", "1000", "1100 0110 0011 0001"),
        ("banded", "1111", "1100 1110 0111 0011"),
        ("cyclic", "1111", "1100 0110 0011 1001"),
        (Topology.left_to_right(2), "1000", "1110 0111 0011 0001"),
        (Topology.banded(2), "1111", "1110 1111 1111 0111"),
        (Topology.cyclic(2, stay=False), "1111", "0110 0011 1001 1100"),
        (Topology.of(CYCLE, [0, 1, 0, 0]), "0100", "0100 0010 0001 1000"),
        (sparse.csr_array(CYCLE), "1111", "0100 0010 0001 1000"),
    ],
)
def test_masks(topology, start, transitions):
    masks = as_masks(topology, 4)
    assert format_mask(masks.start) == start
    assert " ".join(map(format_mask, masks.transitions)) == transitions


@pytest.mark.parametrize(
    ("message", "call"),
    [
        ("reach must be", lambda: Topology.banded(0)),
        ("row 1 of the topology", lambda: Topology.of([[1, 1], [0, 0]])),
        ("start is all zeros", lambda: Topology.of(CYCLE, [0, 0, 0, 0])),
        (r"topology has shape \(4, 4\)", lambda: as_masks(CYCLE, 3)),
        ("not 'ring'", lambda: as_masks("ring", 3)),
    ],
)
def test_invalid_topology(message, call):
    with pytest.raises(ValueError, match=message):
        call()
