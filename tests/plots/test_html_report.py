"""The HTML report, in a browser."""

import re
import shutil

import numpy as np
import pandas as pd
import pytest

import markovia as mk
from markovia import plots


def test_report_escapes_names_and_is_self_contained(build_model, tmp_path):
    playwright = pytest.importorskip("playwright.sync_api")
    if not (chromium := shutil.which("chromium")):
        pytest.skip("requires Chromium on the PATH")
    x = build_model(mk.Poisson([2, 9])).sample(200, seed=0).observations
    names = ["<b>", "$\\frac$ <script>document.title = 'run'</script>"]
    fit, path = mk.fit(x, states=names, emission=mk.Poisson), tmp_path / "report.html"
    path.write_text(plots.report(fit, x, title="<i>counts"), encoding="utf-8")
    with playwright.sync_playwright() as driver:
        page, urls = driver.chromium.launch(executable_path=chromium).new_page(), []
        page.on("request", lambda request: urls.append(request.url))
        page.goto(path.as_uri())
        assert page.title() == "<i>counts"
        assert page.locator("tbody th").first.inner_text() == "<b>"
        assert page.locator("b, i, script").count() == 0
        is_loaded = page.evaluate("[...document.images].map(image => image.naturalWidth > 0)")
        assert is_loaded == [True] * 6
        assert [url for url in urls if not url.startswith("data:")] == [page.url]


def list_captions(page):
    return re.findall(r"<(?:fig)?caption>(.*?)</", page)


def test_report_of_many_sequences_has_dated_regimes_and_intervals(build_model, skip_drawing):
    model = build_model(mk.Poisson([2, 9]), columns="visits", sequence="person", order="day")
    days = np.tile(pd.date_range("2024-01-01", periods=20), 30)
    visits = model.sample([20] * 30, seed=0).observations.values
    frame = pd.DataFrame({"person": np.arange(30).repeat(20), "day": days, "visits": visits})
    page = plots.report(model, frame)
    captions = list_captions(page)
    assert {"Sequences", "Share of each state", "Residual autocorrelation of visits"} <= set(
        captions
    )
    assert "States of visits" not in captions
    assert "95% intervals, at the nearest maximum on this data" in captions
    assert "<td>2024-01-01</td>" in page
    assert "far from a maximum" in plots.report(model, frame.assign(visits=visits + 5))


@pytest.mark.parametrize("order", [1, 2])
def test_report_of_chain(order):
    data = mk.Sequences.of([["a", "b", "buy"], ["a", "a"], ["b", "a", "b"]] * 5)
    options = {"absorbing": "buy", "end": "exit"} if order == 1 else {}
    captions = list_captions(plots.report(mk.fit_chain(data, order=order, **options), data))
    assert {"Sequences", "Share of each state", "95% intervals"} <= set(captions)
    assert ("Outcomes" in captions) == (order == 1)


def test_report_of_continuous_chain_needs_no_data():
    captions = list_captions(plots.report(mk.ContinuousChain([[-1, 1], [2, -2]]), horizon=0.5))
    assert {"Transitions", "Probabilities at time 0.5, from row to column"} <= set(captions)


@pytest.fixture
def skip_drawing(monkeypatch):
    monkeypatch.setattr("markovia.plots.html_report.render_figure", lambda *_: b"")
