"""The driver does each piece of work once."""

import numpy as np
from numpy.random import default_rng as rng
from pytest import approx

import posterity as po
from posterity.inference.density import Derivatives
from posterity.measurements.model.terms import curve_initialization
from posterity.measurements.posterior import analysis
from posterity.measurements.posterior.families.regular_maxima import find_regular_maxima
from posterity.measurements.results import candidates


def record_calls(monkeypatch, module, name):
    calls, function = [], getattr(module, name)
    monkeypatch.setattr(module, name, lambda *args, **kwargs: calls.append(args) or function(*args, **kwargs))
    return calls


def test_curve_is_searched_once_when_the_summary_is_refined(monkeypatch):
    x = rng(0).uniform(0, 10, 30_000)
    y = 5 * np.exp(-0.4 * x) + rng(1).normal(0, 0.1, len(x))
    expected = po.fit_curve("a * exp(-k * x)", x, y)
    searches = record_calls(monkeypatch, curve_initialization, "search_rows")
    solves = record_calls(monkeypatch, analysis, "_solve_on_summary")
    monkeypatch.setattr(analysis, "check_summary", lambda solutions, data: {})
    actual = po.fit_curve("a * exp(-k * x)", x, y)
    assert (len(solves), len(searches)) == (2, 1)
    assert actual.mle == approx(expected.mle, rel=1e-6)


def test_each_candidate_is_built_once(monkeypatch):
    builds = record_calls(monkeypatch, candidates, "build_specification")
    data = {"x": np.arange(30.0), "y": np.arange(30) + rng(0).normal(size=30)}
    comparison = po.compare(["y ~ 1", "y ~ x"], "normal", data=data, priors={"x": "normal(1, 0.01)"})
    assert "The best model is y ~" in str(comparison)
    assert len(builds) == 2
    assert comparison.fits["y ~ x"]["x"].std() < 0.01


@np.errstate(all="ignore")
def test_optimiser_recovers_from_an_indefinite_analytic_hessian():
    def differentiate(group_indices, points):  # a Cauchy density in each coordinate, with its mode at 1
        z = points - 1
        curvatures = 2 * (z * z - 1) / (1 + z * z) ** 2
        return Derivatives(-np.log1p(z * z).sum(1), -2 * z / (1 + z * z), curvatures[..., None] * np.eye(2))

    for starts in ([[1.2, 0.9]], [[4.0, -3.0]], [[1.2, 0.9], [4.0, -3.0]]):
        result = find_regular_maxima(differentiate, np.array(starts), 1e-6)
        assert result.point == approx(1, abs=1e-8)
        assert result.sd == approx(0.5**0.5, rel=1e-4)
