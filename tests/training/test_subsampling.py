"""The subsample on which the search runs."""

import numpy as np
import pytest

import markovia as mk
from markovia.training.dataset import InMemoryDataset
from markovia.training.subsampling import Subsampler
from tests.training.models import build_model


def test_subsample_concentrates_on_observed_steps():
    values = np.full(2_000_000, np.nan)
    values[700_000:702_000] = 1.0
    subsampler = Subsampler(build_model(mk.Poisson([1])), 10_000)
    subsample = subsampler.draw_subsample(InMemoryDataset(mk.Sequences.of([values]))).sequences
    assert np.nansum(subsample.values) == 2000
    assert len(subsample.values) < 3000


def test_subsample_respects_sequence_weights():
    data = mk.Sequences(np.repeat([0, 1], [199_900, 100]), [100] * 2000)
    weighted = InMemoryDataset(data, np.append(np.ones(1999), 1999))
    subsample = Subsampler(build_model(mk.Poisson([1])), 10_000).draw_subsample(weighted)
    step_weights = subsample.weights.repeat(subsample.sequences.lengths)
    assert np.average(subsample.sequences.values, weights=step_weights) == pytest.approx(
        0.5, abs=0.02
    )
