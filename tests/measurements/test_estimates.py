"""Point estimates, against SciPy's densities and against values worked out in high precision."""

import numpy as np
import pytest
from numpy.random import default_rng as rng
from pytest import approx
from scipy import optimize, stats

import posterity as po
from studies import oracle

SMOOTH = [family for family in oracle.TRUTHS if family not in ("uniform", "laplace")]


@pytest.mark.parametrize("family", SMOOTH)
def test_mle_is_the_maximum_of_scipys_likelihood_and_se_its_curvature(family):
    x = oracle.simulate(family, 80, rng(1))
    fit = po.fit(x, family, **oracle.get_fit_options(family))
    optimum, se = np.array(list(fit.mle.values())), np.array(list(fit.se.values()))

    def compute_log_likelihood(step):
        values = dict(zip(fit.parameters, optimum + se * step, strict=True))
        return oracle.compute_log_density(oracle.SCIPY[family](**values), x).sum()

    steps = 2e-3 * np.eye(len(optimum))
    gradient = [(compute_log_likelihood(step) - compute_log_likelihood(-step)) / 4e-3 for step in steps]
    hessian = [
        [
            (
                compute_log_likelihood(a + b)
                - compute_log_likelihood(a - b)
                - compute_log_likelihood(b - a)
                + compute_log_likelihood(-a - b)
            )
            / 16e-6
            for a in steps
        ]
        for b in steps
    ]
    assert fit.log_likelihood == approx(compute_log_likelihood(0), abs=1e-8)
    assert gradient == approx([0] * len(optimum), abs=2e-5)
    assert np.diag(np.linalg.inv(-np.array(hessian))) == approx(1, abs=1e-3)
    assert fit.aic == approx(2 * len(optimum) - 2 * compute_log_likelihood(0))
    assert fit.bic == approx(np.log(80) * len(optimum) - 2 * compute_log_likelihood(0))


@pytest.mark.parametrize("family", [f for f in oracle.TRUTHS if f not in (*oracle.COUNTS, "beta")])
@pytest.mark.parametrize("unit", [1e-9, 1e9])
def test_estimates_are_scale_equivariant(family, unit):
    from studies.stress import convert_units

    x = oracle.simulate(family, 40, rng(2))
    plain, scaled = po.fit(x, family), po.fit(x * unit, family)
    assert scaled.mle == approx(convert_units(plain.mle, family, unit), rel=1e-7, abs=0)
    assert scaled.map == approx(convert_units(plain.map, family, unit), rel=1e-6, abs=0)
    medians = convert_units({name: plain[name].median() for name in plain}, family, unit)
    assert {name: scaled[name].median() for name in scaled} == approx(medians, rel=1e-5, abs=0)


def test_gev_in_large_units():
    fit = po.fit(rng(0).gumbel(3000, 800, 50), "gev")
    assert fit.mle == approx({"loc": 2906.414, "scale": 805.403, "xi": 0.082129}, rel=5e-6)
    assert fit.log_likelihood == approx(-415.824314, abs=1e-6)


def test_a_positive_xi_is_a_heavy_tail():
    x = ((-np.log(rng(0).random(2000))) ** -0.2 - 1) / 0.2
    assert po.fit(x, "gev").mle["xi"] == approx(0.18704, abs=1e-5)


@pytest.mark.filterwarnings("ignore:.*contradict")
def test_a_large_offset_keeps_the_spread():
    x = 1e7 + np.array([0.2, *[0.1, 0.3] * 500])
    assert po.fit(x).mle["sigma"] == approx(np.sqrt(10 / 1001), rel=2e-8)
    assert po.fit(x, "weibull").mle["shape"] > 1e7


def test_dispersion_is_real_valued():
    fit = po.fit(rng(0).negative_binomial(0.35, 0.05, 200), "negative_binomial")
    assert (fit.mle["size"], fit.log_likelihood) == approx((0.391616, -573.282515), abs=1e-6)


def test_map_has_no_jacobian():
    x = rng(3).normal(5, 2, 12)
    squares = ((x - x.mean()) ** 2).sum()
    assert po.fit(x).map == approx({"mu": x.mean(), "sigma": np.sqrt(squares / 13)}, rel=1e-7)
    flat = po.fit(x, priors="flat")
    assert flat.map == approx(flat.mle, rel=1e-7)


def test_map_with_priors_matches_an_optimiser():
    x, priors = rng(4).normal(70, 10, 5), (stats.norm(85, 40), stats.invgamma(0.05))
    fit = po.fit(x, priors={"mu": "normal(85, 40)", "sigma": "invgamma(0.05)"})

    def compute_loss(v):
        return -stats.norm(*v).logpdf(x).sum() - priors[0].logpdf(v[0]) - priors[1].logpdf(v[1])

    optimum = optimize.minimize(
        compute_loss, [70, 10], method="Nelder-Mead", options={"xatol": 1e-9, "fatol": 1e-14}
    ).x
    assert list(fit.map.values()) == approx(optimum, rel=1e-6)


def test_map_may_lie_on_a_bound_while_the_mle_ignores_it():
    x = rng(5).normal(10, 1, 20)
    fit = po.fit(x, priors={"mu": "uniform(0, 9.5)"})
    assert fit.map["mu"] == 9.5
    assert fit.mle == approx({"mu": x.mean(), "sigma": x.std()})


def test_laplace_mle_is_midpoint_of_maximizing_interval():
    fit = po.fit([1, 2, 4, 10], "laplace")
    assert fit.mle == approx({"loc": 3, "scale": 11 / 4})
    assert fit.map == approx({"loc": 3, "scale": 11 / 5})
    assert po.fit([1, 2, 4, 10], "laplace", priors={"loc": "normal(20, 10)"}).map["loc"] == approx(
        4, abs=1e-6
    )


def test_uniform_ends_are_the_extremes():
    fit = po.fit([3, 1, 7, 4], "uniform")
    assert fit.mle == fit.map == {"low": 1, "high": 7}
    assert fit.log_likelihood == approx(-4 * np.log(6))


def test_light_tails_give_an_infinite_df_and_still_a_posterior():
    x = rng(2).uniform(-1, 1, 80)
    with pytest.warns(po.PosterityWarning, match="df goes to infinity"):
        fit = po.fit(x, "student_t")
    assert fit.mle == approx({"df": np.inf, "loc": x.mean(), "scale": x.std()})
    assert 5 < fit["df"].median() < 100


@pytest.mark.filterwarnings("ignore:.*in conflict")
def test_mle_is_not_constrained_by_default_prior():
    x = stats.t(0.3).rvs(400, random_state=6)
    fit = po.fit(x, "student_t")
    assert fit.mle["df"] == approx(0.3, abs=0.06)
    assert fit.map["df"] == 0.5
    assert any("conflict" in warning for warning in fit.warnings)


@pytest.mark.filterwarnings("ignore:.*(no interior maximum|no single MAP|in conflict|contradict)")
def test_gev_without_interior_maximum_warns():
    fit = po.fit(stats.genextreme(1.6).rvs(40, random_state=0), "gev")
    assert np.isnan(list(fit.mle.values())).all()
    assert "no interior maximum" in fit.warnings[0]
    assert fit["xi"].median() < -0.8


@pytest.mark.filterwarnings("ignore:.*(lies on a bound|no single MAP)")
def test_all_zero_counts():
    fit = po.fit([0] * 20, "poisson")
    assert fit.mle == {"rate": 0}
    assert fit["rate"].interval() == approx((2.455e-5, 0.12560), rel=1e-4)


def test_weights_equal_repeated_rows():
    x, weights = np.array([1.0, 2.5, 3.0, 7.0, 9.0]), np.array([3, 1, 0, 4, 2])
    weighted, repeated = po.fit(x, "gamma", weights=weights), po.fit(np.repeat(x, weights), "gamma")
    assert weighted.n == repeated.n == 10
    assert weighted.mle == approx(repeated.mle)
    assert weighted["shape"].interval() == approx(repeated["shape"].interval())


def test_mle_below_boundary_likelihood_warns_of_local_maximum():
    x = np.repeat([1.0, 2, 3], [1, 19, 10])
    with pytest.warns(po.PosterityWarning, match="only a local maximum"):
        fit = po.fit(x, "gev")
    assert stats.genextreme(1, x.mean(), 3 - x.mean()).logpdf(x - 1e-9).sum() > fit.log_likelihood


@pytest.mark.filterwarnings("ignore::posterity.PosterityWarning")
@pytest.mark.parametrize("family", ["gev", "gpd"])
def test_global_maximum_is_found_for_clustered_values(family):
    generator = np.random.default_rng(0)
    x = np.append(
        generator.lognormal(0, 0.3, 60), generator.normal(40, 4, 50)
    )  # the likelihood has another mode at a negative xi
    if family == "gev":
        optimum = -stats.genextreme.nnlf(stats.genextreme.fit(x, -1.5, loc=1.2, scale=1.5), x)
    else:
        optimum = -stats.genpareto.nnlf(stats.genpareto.fit(x, 1.5, floc=0, scale=2), x)
    groups = po.fit(np.append(x, generator.exponential(size=110)), family, by=np.repeat([0, 1], 110))
    assert [po.fit(x, family).log_likelihood, groups[0].log_likelihood] == pytest.approx(
        [optimum] * 2, abs=1e-3
    )
