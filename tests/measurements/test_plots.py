"""Plots show the correct values, and edge-case fits can be plotted."""

import matplotlib.figure
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pytest import approx
from scipy import optimize, stats

import posterity as po
from posterity.display import Band, Bars, Figure, HeatMap, Intervals, Line, Marker, Points, save_plot
from posterity.measurements.plots.context import PlotContext

rng = np.random.default_rng
X = rng(0).gamma(4, 2.5, 40)
T = np.linspace(0, 10, 40)


def build_figure(fit, kind=None):
    return fit.build_gallery().build_figure(kind)


def find_marks(figure, kind, panel=0):
    return [mark for mark in figure.panels[panel].marks if isinstance(mark, kind)]


def compute_empirical_cdf(fit):
    empirical = PlotContext(fit).empirical
    return empirical.end, np.cumsum(empirical.mass)


@settings(max_examples=15)
@given(st.lists(st.tuples(st.integers(1, 12), st.booleans()), min_size=1, max_size=25))
def test_right_censoring_gives_kaplan_meier(rows):
    x, right_censored = np.array([*rows, (5, False)]).T
    ends, cdf = compute_empirical_cdf(po.fit(x, "exponential", right_censored=right_censored))
    assert cdf == approx(
        stats.ecdf(stats.CensoredData.right_censored(x, right_censored == 1)).cdf.evaluate(ends)
    )


def test_left_censoring_gives_the_reversed_kaplan_meier():
    limits = rng(1).choice([4.0, 7.0], 40)
    x, left_censored = np.maximum(X, limits), limits > X
    ends, cdf = compute_empirical_cdf(po.fit(x, "lognormal", left_censored=left_censored))
    mirrored = stats.ecdf(stats.CensoredData.right_censored(-x, left_censored))
    assert cdf == approx(mirrored.sf.evaluate(-ends - 1e-9), abs=1e-4)


@pytest.mark.parametrize("sign", [1, -1])
def test_per_row_truncation_gives_the_product_limit_estimate(sign):
    life, entry = rng(2).normal(10, 2, 150), rng(3).uniform(0, 10, 150)
    life, entry = np.sort(life[life > entry]), entry[life > entry][np.argsort(life[life > entry])]
    survival = np.cumprod([1 - 1 / ((entry < t) & (life >= t)).sum() for t in life])
    fit = po.fit(sign * life, truncated=(entry, None) if sign > 0 else (None, -entry))
    assert PlotContext(fit).empirical.mass[::sign] == approx(-np.diff(survival, prepend=1), abs=1e-5)


def test_overlapping_intervals_maximise_the_likelihood():
    # Of the cells (1, 2] and (3, 4], three rows hold only the first, one the second, and two both.
    ends, cdf = compute_empirical_cdf(po.fit(po.Between([0, 1, 1, 3, 1, 0], [2, 2, 2, 4, 4, 5])))
    assert (ends.tolist(), cdf) == ([2, 4], approx([0.75, 1], abs=1e-4))


@pytest.mark.parametrize(("size", "tolerance"), [(200, 1e-9), (200_000, 0.02)])
def test_histogram_matches_numpy(size, tolerance):
    x = rng(4).weibull(1.7, size)
    (bars,) = find_marks(build_figure(po.fit(x, "weibull")), Bars)
    expected = np.histogram(x, bars.x)[0] / size / np.diff(bars.x)
    assert bars.heights == approx(expected, abs=tolerance * expected.max())


def test_exceedance_density_is_in_data_units():
    x = rng(5).exponential(3, 3000)
    fit = po.fit(x, "gpd", threshold=4)
    figure = build_figure(fit)
    (line,), (bars,) = find_marks(figure, Line), find_marks(figure, Bars)
    assert line.y == approx(stats.genpareto.pdf(line.x, fit.mle["xi"], 4, fit.mle["scale"]), abs=3e-3)
    assert bars.x[0] >= 4 and bars.heights @ np.diff(bars.x) == approx(1, abs=0.01)


def test_a_truncated_density_is_renormalised():
    x = rng(6).normal(50, 5, 3000)
    (line,) = find_marks(build_figure(po.fit(x[x > 48], truncated=(48, None))), Line)
    assert line.x[0] >= 48 and np.trapezoid(line.y, line.x) == approx(1, abs=0.01)


def test_the_band_is_the_posterior_interval():
    fit = po.fit(X, "weibull")
    (band,) = find_marks(build_figure(fit, "survival"), Band)
    assert (band.low[70], band.high[70]) == approx(fit.sf(band.x[70]).interval(), abs=0.015)


def test_the_likelihood_is_profiled():
    (line,) = find_marks(build_figure(po.fit(X, "gamma"), "likelihood"), Line, 1)
    for shape, log_likelihood in zip(line.x[::12], line.y[::12], strict=True):
        best = optimize.minimize_scalar(
            lambda s, a=shape: -stats.gamma.logpdf(X, a, scale=s).sum(), bounds=(0.1, 50)
        )
        assert log_likelihood == approx(-best.fun, abs=2e-3)


@pytest.mark.filterwarnings("ignore:.*decides the answer")
def test_the_mle_and_the_map_mark_their_peaks():
    figure = build_figure(po.fit(X[:6], priors={"mu": "normal(15, 1.5)"}), "posterior")
    for panel, label in ((1, "MLE"), (2, "MAP")):
        (heat_map,) = find_marks(figure, HeatMap, panel)
        marker = next(mark for mark in find_marks(figure, Marker, panel) if mark.label == label)
        i, j = np.unravel_index(heat_map.z.argmax(), heat_map.z.shape)
        assert (
            heat_map.x[i - 1] < marker.x < heat_map.x[i + 1]
            and heat_map.y[j - 1] < marker.y < heat_map.y[j + 1]
        )


def test_curve_plot_shows_the_fitted_curve_and_the_data():
    y = 5 * (1 - np.exp(-0.4 * T)) + rng(7).normal(0, 0.1, 40)
    fit = po.fit_curve(lambda x, a, b: a * (1 - np.exp(-b * x)), T, y)
    figure = build_figure(fit)
    (line,), (points,) = find_marks(figure, Line), find_marks(figure, Points)
    assert line.y == approx(fit.mle["a"] * (1 - np.exp(-fit.mle["b"] * line.x)), abs=0.01)
    assert sorted(zip(points.x, points.y, strict=True)) == list(zip(T, y, strict=True))


def test_ranking_plot_samples_groups_from_first_to_last_rank():
    groups = po.fit(rng(8).exponential(1, 3000), "exponential", by=np.arange(3000) // 5)
    (intervals,) = find_marks(groups.build_figure(), Intervals)
    medians = groups.compute_estimates()["rate"]["median"]
    assert (len(intervals.labels), intervals.centres[0], intervals.centres[-1]) == (
        40,
        medians.max(),
        medians.min(),
    )
    assert groups[int(intervals.labels[9])]["rate"].median() == approx(intervals.centres[9])


EDGE_CASES = {
    "improper": lambda: po.fit(X, "weibull", priors="flat"),
    "no spread": lambda: po.fit([5, 5, 5]),
    "infinite MLE": lambda: po.fit([4, 6, 9], "weibull", right_censored=[1, 1, 0]),
    "all censored": lambda: po.fit(
        [4, 6], "exponential", right_censored=[1, 1], priors={"rate": "gamma(2, 9)"}
    ),
    "zeros": lambda: po.fit([0] * 20, "poisson"),
    "trials by row": lambda: po.fit([3, 5, 9], "binomial", fixed={"trials": [4, 12, 20]}),
    "huge range": lambda: po.fit(rng(9).lognormal(0, 30, 50), "lognormal"),
    "textbook grid": lambda: po.fit(X, grid={"mu": np.linspace(0, 20), "sigma": np.linspace(0, 10)}),
    "own density": lambda: po.fit(X, lambda x, a: np.log(a) - a * x, priors={"a": "uniform(0, 1)"}),
    "two predictors": lambda: po.fit_curve(lambda x, a, b: a * x[0] + b * x[1], [T, np.cos(T)], X),
    "one of many": lambda: po.fit(X, "gamma", by=np.arange(40) % 3)[1],
}


@pytest.mark.parametrize("case", EDGE_CASES)
@pytest.mark.filterwarnings("ignore:.*(improper|MLE|decides the answer|no single MAP)")
def test_edge_case_fits_are_plotted_or_raise_with_a_reason(case, tmp_path):
    fit, panels = EDGE_CASES[case](), []
    for kind in ("fit", "probability", "survival", "return", "likelihood", "posterior", "corner"):
        try:
            panels += build_figure(fit, kind).panels[-1:]
        except po.NoAnswerError as error:
            assert kind not in ("fit", "likelihood", "posterior")
            assert any(
                reason in str(error) for reason in ("improper", "distribution function", "differ with")
            )
    save_plot(tmp_path / "all.png", Figure(panels, columns=4))
    assert (tmp_path / "all.png").stat().st_size > 10_000


@pytest.mark.filterwarnings("ignore:.*too close to call")
def test_plot_accepts_axes_and_kind_aliases():
    fit, ax = po.fit(X, "gamma"), matplotlib.figure.Figure().add_subplot()
    assert fit.plot("Q-Q plot", ax=ax) is ax and ax.get_ylabel() == "share below"
    assert len(fit.plot(kind="log_likelihood").axes) == len(fit.plot("overview").axes) + 1 == 4
    assert len(fit.sensitivity().plot().axes) == 2
    legend = po.compare(X, ["gamma", "normal"]).plot().get_legend()
    assert [text.get_text() for text in legend.get_texts()] == ["data", "gamma", "normal"]
    with pytest.raises(po.InputError, match="choose from fit, probability"):
        fit.plot("pie")


def test_report_omits_unavailable_plots(tmp_path):
    EDGE_CASES["own density"]().report(tmp_path / "fit.html")
    report = (tmp_path / "fit.html").read_text()
    assert "prior times the likelihood" in report and "probability plot" not in report


def test_the_return_level_band_is_the_printed_interval_in_years():
    fit = po.fit(X, "gev")
    figure = fit.build_gallery(return_level=100).build_figure("return")
    (band,), requested = find_marks(figure, Band), find_marks(figure, Points)[-1]
    for years in (37, 100):
        drawn = [np.interp(np.log(years), np.log(band.x), end) for end in (band.low, band.high)]
        assert drawn == approx(fit.return_level(years).interval(), rel=3e-3)
    assert (*requested.x, *requested.low, *requested.high) == approx((100, *fit.return_level(100).interval()))
    assert figure.panels[0].xlabel == "return period in years"


@pytest.mark.parametrize("kind", ["probability", "survival"])
def test_requested_quantile_is_marked(kind):
    fit = po.fit(X, "weibull")
    figure, belief = fit.build_gallery(quantile=0.01).build_figure(kind), fit.quantile(0.01)
    assert find_marks(figure, Line)[-1].x == approx(belief.interval())
    assert find_marks(figure, Points)[-1].x == approx([belief.median()])


def test_counts_are_plotted_as_steps_and_separate_bars():
    fit = po.fit(rng(9).poisson(2, 100), "poisson")
    (band,), (bars,) = find_marks(build_figure(fit, "survival"), Band), find_marks(build_figure(fit), Bars)
    assert list(band.x[2:4]) == [1, 2] and band.low[2:4] == approx(fit.sf(1).interval()[0])
    assert list(bars.x) == list(range(len(bars.heights)))


def test_groups_share_one_probability_plot():
    figure = po.fit([*X, *3 * X], "weibull", by=np.repeat(["a", "b"], 40)).build_figure("probability")
    first, second = find_marks(figure, Points)
    assert [line.label for line in find_marks(figure, Line)] == ["a", "b"] and second.x == approx(3 * first.x)


def test_overlay_shows_prior_likelihood_and_posterior():
    fit = po.fit(X[:4], fixed={"sigma": 6}, priors={"mu": "normal(12, 3)"})
    prior, likelihood, posterior = find_marks(build_figure(fit, "mu"), Line)
    for line, centre in ((prior, 12), (likelihood, X[:4].mean()), (posterior, (12 + X[:4].mean()) / 2)):
        assert line.x[line.y.argmax()] == approx(centre, abs=0.1)


def test_a_narrow_posterior_is_enlarged():
    with pytest.warns(po.PosterityWarning, match="conflict"):
        fit = po.fit(X, priors={"mu": "normal(20, 0.01)"})
    (heat_map,) = find_marks(build_figure(fit, "posterior"), HeatMap, 2)
    assert np.ptp(heat_map.x) < 10 * fit["mu"].std()
