"""k-means against NumPy."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from markovia.backends.routines.clustering import assign_clusters, run_k_means


@pytest.mark.parametrize(("point_count", "width"), [(5, 1), (203, 1), (1001, 3)])
def test_k_means_finds_separated_clusters(point_count, width):
    rng = np.random.default_rng(0)
    labels = np.arange(point_count) % 5
    points = 100.0 * labels[:, None] + rng.normal(size=(point_count, width))
    centers = points[[0] * 5]
    run_k_means(points, rng.random((5, 4)), centers)
    expected = [points[labels == label].mean(axis=0) for label in range(5)]
    assert_allclose(centers[np.argsort(centers[:, 0])], expected)
    distances = np.square(points[:, None] - centers).sum(axis=2)
    assert_array_equal(assign_clusters(points, centers), distances.argmin(axis=1))
