"""`Classifier`, against Bayes' rule."""

import numpy as np
from numpy.testing import assert_allclose

import markovia as mk
from tests.units import X, sum_segmentations


def test_classifier_applies_bayes_rule(units, tmp_path):
    a, b, _ = units.values()
    joint = np.array([0.2 * sum_segmentations([a], X), 0.8 * sum_segmentations([b], X)])
    assert_allclose(mk.Classifier([a, b], priors=[0.2, 0.8]).probabilities(X), joint / joint.sum())
    data = mk.Sequences.of(["aabbaabb", "ababab", "bbbaaa", "babacb", "abababab"])
    labels = ["slow", "fast", "slow", "fast", "fast"]
    classifier = mk.Classifier.fit(data, labels, states=2, emission=mk.Categorical)
    classifier.save(tmp_path / "classifier.json")
    loaded = mk.load(tmp_path / "classifier.json")
    assert loaded.predict(mk.Sequences.of(["aaabbc", "baba"])).tolist() == ["slow", "fast"]
    assert (classifier.predict("bbbbaa"), classifier.priors.tolist()) == ("slow", [0.6, 0.4])


def test_classifier_weights_equal_repetition():
    sequences, labels = [[0, 1], [3], [9, 8], [20]], list("aabb")
    options = {"states": 1, "emission": mk.Poisson, "pseudocounts": 0}
    data = mk.Sequences.of(sequences)
    classifier = mk.Classifier.fit(data, labels, weights=[1, 2, 1, 4], **options)
    assert_allclose([model.emission.rates[0] for model in classifier.models], [7 / 4, 97 / 6])
    assert_allclose(classifier.priors, [3 / 8, 5 / 8])
