"""Progress reports and interrupts."""

import pytest

import markovia as mk
from markovia.examples import nile
from tests.training.models import GAUSSIAN_MODEL, POISSON_DATA, POISSON_MODEL


def test_interrupted_search_returns_best_model():
    x, reports = nile()[1], []
    options = {"states": 3, "emission": mk.Gaussian, "seed": 5}
    assert mk.fit(x, **options, progress=reports.append).model == mk.fit(x, **options).model
    assert [reports[0].stage, reports[-1].stage] == ["searching", "refining"]

    def create_callback(exception):
        def raise_exception(progress):
            if progress.done >= reports[3].done:
                raise exception

        return raise_exception

    stopped = mk.fit(x, **options, progress=create_callback(StopIteration))
    assert (stopped.converged, stopped.history[-1]) == (False, reports[3].objective)
    assert stopped.log_likelihood == pytest.approx(reports[3].model.log_likelihood(x))
    with pytest.raises(mk.FitInterrupted) as caught:
        mk.fit(x, **options, progress=create_callback(KeyboardInterrupt))
    assert caught.value.model == reports[3].model


@pytest.mark.parametrize("train", [mk.baum_welch, mk.viterbi_training])
def test_stop_iteration_returns_current_iterate(train):
    def stop_after_one_iteration(progress):
        if progress.done == 1:
            raise StopIteration

    result = train(POISSON_MODEL, POISSON_DATA, progress=stop_after_one_iteration)
    assert result.model == train(POISSON_MODEL, POISSON_DATA, iterations=1).model
    assert not result.converged
    assert result.log_likelihood == pytest.approx(result.model.log_likelihood(POISSON_DATA).sum())


def test_stop_iteration_on_subsample_scores_all_data():
    def raise_stop_iteration(progress):
        raise StopIteration

    values = GAUSSIAN_MODEL.sample(400_000, seed=0).observations
    result = mk.fit(values, states=2, emission=mk.Gaussian, progress=raise_stop_iteration)
    assert result.n_observations == len(values)
    assert result.log_likelihood == pytest.approx(result.model.log_likelihood(values))
