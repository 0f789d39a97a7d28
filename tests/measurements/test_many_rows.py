"""An estimand at a table of rows gives what each row gives by itself."""

from operator import methodcaller

import numpy as np
import pandas as pd
import pytest
from numpy.random import default_rng as rng
from pytest import approx
from scipy import special, stats

import posterity as po
from posterity.inference.interpolation_table import build_interpolation_table
from posterity.inference.low_rank import SCORES, tabulate_quantiles
from posterity.measurements.posterior.latent import intercept_effects

PROBABILITIES = np.array([0.025, 0.5, 0.975])
SIMULATORS = {
    "normal": lambda eta, generator: eta + generator.normal(size=len(eta)),
    "weibull": lambda eta, generator: np.exp(eta) * generator.weibull(2, len(eta)),
    "gamma": lambda eta, generator: np.exp(eta) * generator.gamma(3, size=len(eta)),
    "student_t": lambda eta, generator: eta + generator.standard_t(4, len(eta)),
    "negative_binomial": lambda eta, generator: generator.poisson(
        np.exp(eta) * generator.gamma(3, size=len(eta))
    ),
    "bernoulli": lambda eta, generator: 1.0 * (eta + generator.logistic(size=len(eta)) > 0),
    "poisson": lambda eta, generator: generator.poisson(np.exp(eta + 2)),
}


def simulate_rows(size, seed):
    generator = rng(seed)
    return {"x": generator.normal(size=size), "lot": generator.choice(["a", "b", "c"], size)}


def fit_family(family, size=60, **options):
    data = simulate_rows(size, 0)
    data["y"] = SIMULATORS[family](0.6 * data["x"] + 0.5 * (data["lot"] == "b"), rng(1))
    return po.fit("y ~ x + lot", family, data=data, **options)


def assert_rows_agree(beliefs, tolerance=0.04):
    """Compare the batch with single rows, at the extreme rows and two others, in normal scores."""
    quantiles = beliefs.ppf(PROBABILITIES[:, None])
    assert sum(len(indices) for indices, _ in beliefs.batches) == len(beliefs)
    assert not beliefs._members
    for index in (0, 1, int(quantiles[1].argmin()), int(quantiles[1].argmax())):
        belief, x = beliefs[index], quantiles[:, index]
        scores = special.ndtri(PROBABILITIES)
        assert (special.ndtri(belief.cdf(x)) > scores - tolerance).all()
        assert (special.ndtri(belief.cdf(x - 1e-9 * np.abs(x) - 1e-300)) < scores + tolerance).all()


@pytest.mark.parametrize("size", [9, 200])
def test_normal_rows_match_students_t(size):
    generator = rng(size)
    design, new = (np.c_[np.ones(n), generator.normal(size=(n, 2))] for n in (size, 3000))
    y = design @ [1, 2, 3] + generator.normal(size=size)
    fit = po.fit("y ~ a + b", data={"y": y, "a": design[:, 1], "b": design[:, 2]})
    coefficients, (squares,), *_ = np.linalg.lstsq(design, y)
    leverage = np.vecdot(new @ np.linalg.inv(design.T @ design), new)
    at = {"a": new[:, 1], "b": new[:, 2]}
    for beliefs, factor in ((fit.mean(at=at), leverage), (fit.predict(at=at), 1 + leverage)):
        exact = stats.t(size - 3, new @ coefficients, np.sqrt(factor * squares / (size - 3)))
        errors = beliefs.ppf(PROBABILITIES[:, None]) - exact.ppf(PROBABILITIES[:, None])
        assert np.abs(errors / exact.std()).max() < 0.05
        assert beliefs.sf(2.0) == approx(exact.sf(2.0), abs=0.01)
        if size > 9:
            assert np.abs((beliefs.mean() - exact.mean()) / exact.std()).max() < 0.02
            assert beliefs.std() == approx(exact.std(), rel=0.02)


@pytest.mark.parametrize(
    ("family", "call"),
    [
        *(
            (family, (name,))
            for family in SIMULATORS
            if family != "student_t"
            for name in ("predict", "mean")
        ),
        *((family, ("sf", 2)) for family in ("normal", "weibull", "gamma", "poisson")),
        ("normal", ("cdf", -3)),
        ("poisson", ("quantile", 0.9)),
        ("weibull", ("derive", "exp(Intercept + 2 * x) * shape")),
        ("weibull", ("forecast", [0.2, 0.5, 0.5, 1], 0.5)),
        ("weibull", ("forecast", np.linspace(0, 1, 80), 0.5)),
        ("weibull", ("quantile", 0.1)),
        ("weibull", ("std",)),
    ],
)
def test_rows_match_single_estimands(family, call):
    assert_rows_agree(methodcaller(*call, at=simulate_rows(300, 2))(fit_family(family)))


@pytest.mark.parametrize(
    ("family", "call"),
    [("student_t", ("sf", 2)), ("gamma", ("quantile", 0.01))],
)
def test_rows_of_a_large_fit(family, call):
    assert_rows_agree(methodcaller(*call, at=simulate_rows(300, 2))(fit_family(family, 500)))


@pytest.mark.parametrize("exposure", [1, 500])
def test_quantiles_of_counts_match_the_gamma_posterior(exposure):
    exposures = exposure * np.linspace(0.5, 4, 40)
    fit = po.fit([30, 41], "poisson", exposure=[10, 10])
    beliefs = fit.quantile(0.9, at={"exposure": exposures})
    rates = stats.gamma(71.5, scale=1 / 20).ppf((np.arange(4000) + 0.5) / 4000)
    exact = stats.poisson(rates[:, None] * exposures).ppf(0.9)
    medians = np.median(exact, axis=0)
    assert beliefs.cdf(medians) == approx((exact <= medians).mean(axis=0), abs=0.01)
    assert beliefs.sf(medians) == approx((exact > medians).mean(axis=0), abs=0.01)
    assert (np.abs(beliefs.mean() - exact.mean(axis=0)) < 0.03 * exact.std(axis=0)).all()
    assert beliefs.std() == approx(exact.std(axis=0), rel=0.03)
    assert not beliefs._members


@pytest.mark.parametrize(("fitted_count", "row_count"), [(30, 12), (60, 220), (500, 300)])
def test_quantiles_of_overdispersed_counts_match_scipy(fitted_count, row_count):
    data = simulate_rows(fitted_count, 0)
    data["y"] = SIMULATORS["negative_binomial"](0.6 * data["x"], rng(1))
    fit, x = po.fit("y ~ x", "negative_binomial", data=data), np.linspace(-2, 2, row_count)
    beliefs, draws = fit.quantile(0.9, at={"x": x}), fit.sample(20_000, rng=0)
    quantiles = beliefs.ppf(PROBABILITIES[:, None])
    assert not beliefs._members
    for index in (0, row_count // 2, row_count - 1):
        mean, size = np.exp(draws["Intercept"] + draws["x"] * x[index]), draws["size"]
        for offset, sign in ((0, 1), (1, -1)):
            cdf = stats.nbinom.cdf(quantiles[:, index, None] - offset, size, size / (size + mean))
            scores = special.ndtri((cdf >= 0.9).mean(axis=1))
            assert (sign * (scores - special.ndtri(PROBABILITIES)) > -0.07).all()


def test_single_quantile_of_overdispersed_counts_matches_scipy():
    fit = fit_family("negative_binomial")
    belief, draws = fit.quantile(0.9, at={"x": 1, "lot": "a"}), fit.sample(20_000, rng=0)
    mean, size = np.exp(draws["Intercept"] + draws["x"]), draws["size"]
    counts = belief.ppf(PROBABILITIES)
    expected = (stats.nbinom.cdf(counts[:, None], size, size / (size + mean)) >= 0.9).mean(axis=1)
    assert (counts % 1 == 0).all()
    assert belief.cdf(counts) == approx(expected, abs=0.012)


def test_derived_comparison_matches_the_gamma_posterior():
    exposures = np.linspace(1, 3, 50)
    beliefs = po.fit([30, 41], "poisson", exposure=[10, 10]).derive(
        "rate * exposure > 6", at={"exposure": exposures}
    )
    assert beliefs.mean() == approx(stats.gamma(71.5, scale=1 / 20).sf(6 / exposures), abs=0.005)
    assert not beliefs._members


def test_probability_with_a_maximum_among_the_rows():
    beliefs = fit_family("poisson").pmf(7, at=simulate_rows(300, 2))
    quantiles = beliefs.ppf(PROBABILITIES[:, None])
    assert not beliefs._members
    for index in quantiles[1].argsort()[[-1, -20, -60, -200]].tolist():
        belief = beliefs[index]
        assert quantiles[:, index] == approx(belief.ppf(PROBABILITIES), abs=0.05 * belief.std())


def test_threshold_with_predictors():
    data = simulate_rows(400, 0)
    data["y"] = np.exp(0.6 * data["x"]) * rng(1).exponential(size=400)
    fit, at = po.fit("y ~ x", "gpd", data=data, threshold=0.7), {"x": np.linspace(-2, 2, 200)}
    for beliefs in (fit.sf(2, at=at), fit.quantile(0.995, at=at), fit.predict(at=at)):
        assert_rows_agree(beliefs, 0.05)
    quartiles = fit.quantile(0.75, at=at)
    refused = np.flatnonzero(np.isnan(quartiles.median())).tolist()
    assert list(quartiles.unanswered) == refused == list(range(len(refused)))
    assert len(quartiles._members) == 1
    assert "under the threshold" in quartiles.unanswered[0]
    assert quartiles[len(refused) + 2].median() > 0.7
    with pytest.raises(po.NoAnswerError, match="under the threshold"):
        quartiles[len(refused) - 2]


def test_rows_with_a_condition():
    assert_rows_agree(fit_family("weibull", 300).mean(given=0.5, at=simulate_rows(100, 2)))
    assert_rows_agree(fit_family("weibull").predict(given=0.5, at=simulate_rows(100, 2)))


@pytest.mark.parametrize("option", ["zeros", "cured"])
def test_point_masses(option):
    data = simulate_rows(150, 0)
    y, is_special = SIMULATORS["weibull"](0.3 * data["x"], rng(1)), rng(2).random(150) < 0.3
    options = {"right_censored": is_special} if option == "cured" else {}
    data["y"] = np.where(is_special, 9.0 * (option == "cured"), y)
    beliefs = po.fit("y ~ x", "weibull", data=data, **{option: True}, **options).predict(at={"x": data["x"]})
    low, median, high = beliefs.ppf(PROBABILITIES[:, None])
    assert (low == 0).all() if option == "zeros" else (high == np.inf).all()
    assert beliefs[3].cdf(median[3]) == approx(0.5, abs=0.005)


def test_curve_and_exposure():
    x = np.linspace(0.5, 10, 12)
    curve = po.fit_curve("michaelis_menten", x, 10 * x / (3 + x) + rng(0).normal(0, 0.4, 12))
    assert_rows_agree(curve.curve(np.linspace(0.1, 12, 500)))
    assert_rows_agree(curve.predict(np.linspace(0.1, 12, 500)))
    faults = po.fit([3, 0, 7, 2], "poisson", exposure=[2, 1, 4, 2])
    assert_rows_agree(faults.mean(at={"exposure": np.arange(1, 200)}))
    assert_rows_agree(faults.predict(at={"exposure": np.arange(1, 200)}))


@pytest.mark.filterwarnings("ignore:.*too close:posterity.PosterityWarning")
def test_comparison_averages_its_models():
    data = simulate_rows(40, 0)
    data["y"] = SIMULATORS["gamma"](data["x"], rng(1))
    comparison = po.compare("y ~ x", ["gamma", "weibull", "lognormal"], data=data)
    assert_rows_agree(comparison.predict(at={"x": np.linspace(-2, 2, 100)}))


def simulate_sites(family):
    data = simulate_rows(120, 0) | {"site": np.arange(120) % 10}
    effects = rng(1).normal(0, 0.6, (2, 10))[:, data["site"]]
    return data | {"y": SIMULATORS[family](effects[0] + (0.5 + effects[1] / 2) * data["x"], rng(2))}


@pytest.mark.parametrize("random_effects", ["marginal", "new", "zero"])
def test_random_effects_reach_every_row(random_effects):
    data = simulate_sites("normal")
    fit = po.fit("y ~ x", data=data, pooled="site")
    assert_rows_agree(fit.predict(at={"x": data["x"]}, random_effects=random_effects))
    assert_rows_agree(fit.sf(1, at={"x": data["x"]}, random_effects=random_effects))
    with pytest.raises(po.InputError, match="no random effects"):
        fit_family("normal").mean(at=simulate_rows(50, 2), random_effects=random_effects)


@pytest.mark.parametrize(
    ("formula", "family"), [("y ~ x + (x | site)", "normal"), ("y ~ s(x) + (1 | site)", "poisson")]
)
def test_each_row_has_its_own_level(formula, family):
    fit = po.fit(formula, family, data=simulate_sites(family))
    rows = pd.DataFrame({"x": np.linspace(-2, 2, 200), "site": [99, *np.arange(199) % 10]})  # one is new
    for beliefs in (fit.mean(at=rows), fit.predict(at=rows)):
        assert_rows_agree(beliefs, 0.05)
    with pytest.raises(po.InputError, match="99"):
        fit.mean(at=rows.to_dict("list"))


@pytest.mark.parametrize(
    ("family", "call", "names_levels"),
    [
        ("poisson", ("quantile", 0.9), False),
        ("poisson", ("predict",), False),
        ("poisson", ("predict",), True),
        ("bernoulli", ("mean",), True),
    ],
)
def test_rows_of_a_random_intercept(family, call, names_levels):
    fit = po.fit("y ~ x + (1 | site)", family, data=simulate_sites(family))
    at = {"x": np.linspace(-2, 2, 200)} | ({"site": np.arange(200) % 10} if names_levels else {})
    assert_rows_agree(methodcaller(*call, at=at)(fit), 0.06)  # single rows have fewer posterior points


def test_regressed_effects_match_the_exact_draws(monkeypatch):
    fit = po.fit("y ~ x + (1 | site)", "bernoulli", data=simulate_sites("bernoulli"))
    posterior, levels, indices = fit.joint_distribution.effects, np.array([7, 2]), np.arange(0, 30_000, 40)
    indices = indices[indices < len(posterior.points.weights)]
    expected = posterior.draw_effects(posterior.blocks[0], levels, indices)
    monkeypatch.setattr(intercept_effects, "_MAX_EXACT_NANOSECONDS", 0)
    errors = posterior.draw_effects(posterior.blocks[0], levels, indices) - expected
    weights = posterior.points.weights[indices]
    assert 0 < np.sqrt(np.average(errors**2, axis=-1, weights=weights)).max() < 0.05 * expected.std()


def test_sd_of_a_binary_response_near_its_maximum():
    fit = po.fit("y ~ x + (1 | site)", "bernoulli", data=simulate_sites("bernoulli"))
    beliefs = fit.std(at={"x": np.linspace(-2, 2, 200)})
    quantiles = beliefs.ppf(PROBABILITIES[:, None])
    for index in (0, 60, 100, 199):
        single = beliefs[index]
        assert quantiles[:, index] == approx(single.ppf(PROBABILITIES), abs=0.1 * single.std())


def test_rows_of_a_high_rank():
    generator = rng(0)
    sds = generator.uniform(0.05, 0.3, (300, 1))
    scores = generator.permuted(np.tile(special.ndtri((np.arange(8000) + 0.5) / 8000), (300, 1)), axis=1)
    values = np.exp(sds * scores)
    with np.errstate(all="ignore"):
        table = tabulate_quantiles(lambda rows, k: values[rows][:, k], 300, np.full(8000, 1 / 8000), 1)
    errors = (table - np.exp(sds * SCORES)) / sds
    assert np.abs(errors[:, np.abs(SCORES) < 2.1]).max() < 0.02


def test_interpolation_table_matches_a_smooth_function_and_refuses_a_step():
    def compute_smooth(arguments):
        return np.logaddexp(arguments[0], 2 * arguments[1])

    bounds, generator = np.array([[-5.0, 5], [0, 1]]), rng(0)
    tested = [generator.normal(np.linspace(-4, 4, 9)[:, None], 0.2, (9, 16)), generator.random(16)]
    fresh = [generator.uniform(-5, 5, 1000), generator.random(1000)]
    table = build_interpolation_table(compute_smooth, bounds, tested)
    assert table.interpolate(fresh) == approx(compute_smooth(fresh), abs=0.005)
    assert build_interpolation_table(lambda x: np.floor(8 * compute_smooth(x)), bounds, tested) is None


def test_levels_of_the_response():
    data = simulate_rows(200, 0)
    data["y"] = np.digitize(data["x"] + rng(1).logistic(size=200), [-1, 1])
    ordinal, categorical = (po.fit("y ~ x", family, data=data) for family in ("ordinal", "categorical"))
    at = {"x": np.linspace(-2, 2, 150)}
    for beliefs in (ordinal.sf(1, at=at), ordinal.predict(at=at), categorical.pmf(2, at=at)):
        assert_rows_agree(beliefs)


@pytest.mark.parametrize("size", [3, 100])
def test_table_lists_the_variables_and_leaves_missing_rows_blank(size):
    rows = pd.DataFrame(simulate_rows(size, 2) | {"note": "unused"})
    rows.loc[1, "x"] = np.nan
    with pytest.warns(po.PosterityWarning, match=f"1 of the {size} rows"):
        beliefs = fit_family("normal").mean(at=rows)
    table = beliefs.table()
    assert table.columns == ["row", "x", "lot", "median", "low", "high"]
    assert table["lot"].to_list() == rows["lot"].tolist()
    assert np.flatnonzero(np.isnan(table["median"].to_numpy())).tolist() == [1]
    assert f"{rows['x'][2]:.6g}" in str(beliefs)
    with pytest.raises(po.NoAnswerError, match="row 1"):
        beliefs[1]


def test_invalid_rows_are_refused():
    rows = simulate_rows(100, 2)
    rows["lot"][70] = "z"
    with pytest.raises(po.InputError, match="no level 'z'"):
        fit_family("normal").mean(at=rows)
    faults = po.fit([3, 0, 7, 2], "poisson", exposure=[2, 1, 4, 2])
    with pytest.raises(po.InputError, match=r"index 50.*exposure must be above 0"):
        faults.mean(at={"exposure": [np.nan, *np.arange(49, -9, -1)]})
    with pytest.raises(po.NoAnswerError, match="heavy a tail"):
        po.fit("y ~ x", "cauchy", data=rows | {"y": rng(0).standard_cauchy(100)}).mean(at={"x": rows["x"]})


@np.errstate(all="ignore")
def test_bimodal_rows_are_not_smoothed():
    points = rng(0).normal(size=(2, 20_000))
    points[0] = points[0] / 4 + np.sign(points[0] + 0.5)
    angles = np.linspace(0, np.pi, 400)
    directions, weights = np.c_[np.cos(angles), np.sin(angles)], np.full(20_000, 1 / 20_000)
    table = tabulate_quantiles(lambda rows, indices: directions[rows] @ points[:, indices], 400, weights, 2)
    values = directions @ points
    central = np.abs(SCORES) < 2.01
    scores = special.ndtri(np.mean(values[:, None] < table[:, central, None], axis=2))
    assert np.abs(scores - SCORES[central]).max() < 0.06
