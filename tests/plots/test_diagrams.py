"""The state diagram and the trellis."""

import markovia as mk
from markovia import plots


def test_trellis_labels_viterbi_values(weather, ax):
    plots.trellis(weather, [3, 1, 3], ax=ax)
    labels = {text.get_position(): text.get_text() for text in ax.texts if text.get_text()}
    assert [labels[0, 0], labels[1, 1], labels[2, 0]] == ["0.32", "0.064", "0.0128"]


def test_state_diagram_labels_rare_transition(ax):
    plots.transitions(mk.MarkovChain([[0.9999, 0.0001], [0.5, 0.5]]), ax=ax)
    assert "1.0e-04" in {text.get_text() for text in ax.texts}
