"""Pooled fits against published values, statsmodels, and brute force on a dense grid."""

import numpy as np
import pytest
from scipy import interpolate, special, stats

import posterity as po
from posterity.inference.latent import lattice_sampler

PROBABILITIES = np.array([0.5, 0.025, 0.975])
BATCH = np.repeat([*"ABCDEF"], 5)
# Davies and Goldsmith (1972), and Box and Tiao's (1973) constructed variant, as in lme4.
DYESTUFF = [1545, 1440, 1440, 1520, 1580, 1540, 1555, 1490, 1560, 1495, 1595, 1550, 1605, 1510, 1560]
DYESTUFF += [1445, 1440, 1595, 1465, 1545, 1595, 1630, 1515, 1635, 1625, 1520, 1455, 1450, 1480, 1445]
DYESTUFF2 = [7.298, 3.846, 2.434, 9.566, 7.990, 5.220, 6.556, 0.608, 11.788, -0.892, 0.110, 10.386, 13.434]
DYESTUFF2 += [5.510, 8.166, 2.212, 4.852, 7.092, 9.288, 4.980, 0.282, 9.014, 4.458, 9.446, 7.198, 1.722]
DYESTUFF2 += [4.782, 8.106, 0.758, 3.758]
EFFECTS, ERRORS = [28, 8, -3, 7, -1, 1, 18, 12], [15, 10, 16, 11, 9, 11, 10, 18]  # Rubin (1981)


def assert_close(belief, expected, tolerance=0.05):
    """Compare the median and the interval limits; `tolerance` is in standard deviations."""
    sd = (expected[2] - expected[1]) / 3.92
    assert np.abs(belief.ppf(PROBABILITIES) - expected).max() < tolerance * sd, (
        belief.ppf(PROBABILITIES),
        expected,
    )


def compute_quantiles(values, mass):
    """Integrate a spline of the density, since linear interpolation would widen a coarse grid's interval."""
    if len(values) == 1:
        return values
    half_step = (values[1] - values[0]) / 2
    fine = np.linspace(values[0] - half_step, values[-1] + half_step, 20 * len(values))
    cdf = interpolate.CubicSpline(values, mass).antiderivative()(fine)
    return np.interp(PROBABILITIES, (cdf - cdf[0]) / (cdf[-1] - cdf[0]), fine)


def integrate_on_grid(log_density, group, locations, other_values, log_prior, max_between):
    """Return quantiles of the location, `between`, the other parameter, the first group and a new one.

    `log_density(location, other)` has the rows on its first axis. "offset" is the first group's effect.
    """
    table = log_density(locations[:, None], other_values)
    table = np.array([table[group == g].sum(axis=0) for g in np.unique(group)])
    row_max = table.max(axis=1)
    table, betweens = np.exp(table - row_max[:, None]), (np.arange(80) + 0.5) * max_between / 80
    differences = np.subtract.outer(locations, locations)
    mass, first, new, offset = [], 0, 0, 0
    for between in betweens:
        kernel = np.exp(-0.5 * (differences / between) ** 2)
        kernel /= np.exp(-0.5 * ((locations - locations[len(locations) // 2]) / between) ** 2).sum()
        likelihoods = kernel @ table + 1e-300
        log_likelihood = np.log(likelihoods).sum(axis=0) + row_max.sum(axis=0) - row_max.sum(axis=0).max()
        mass.append(np.exp(log_likelihood + log_prior(locations[:, None], between, other_values)))
        joint = kernel * ((mass[-1] / likelihoods[0]) @ table[0].T)  # the location by the first group's
        first, new = first + joint.sum(axis=0), new + mass[-1].sum(axis=1) @ kernel
        offset = offset + np.bincount(
            (len(locations) - 1 - np.rint(differences / differences[1, 0]).astype(int)).ravel(), joint.ravel()
        )
    mass, effects = np.array(mass), differences[1, 0] * np.arange(1 - len(locations), len(locations))
    marginals = {"level": (locations, mass.sum(axis=(0, 2))), "between": (betweens, mass.sum(axis=(1, 2)))}
    marginals |= {
        "other": (other_values, mass.sum(axis=(0, 1))),
        "first": (locations, first),
        "new": (locations, new),
    }
    return {
        name: compute_quantiles(*pair) for name, pair in (marginals | {"offset": (effects, offset)}).items()
    }


def test_dyestuff_has_the_mle_of_lme4():
    fit = po.fit(DYESTUFF, pooled=BATCH)
    assert fit.mle == pytest.approx({"mu": 1527.5, "between": 37.2603, "sigma": 49.5101}, rel=2e-6)
    assert fit.log_likelihood == pytest.approx(-163.663530, abs=1e-6)
    assert fit.se["mu"] == pytest.approx(17.6946, rel=1e-4)


def test_between_has_a_wide_interval_when_its_mle_is_zero():
    fit = po.fit(DYESTUFF2, pooled=BATCH)
    assert fit.mle["between"] == 0 and np.isnan(fit.se["between"]) and not fit.warnings
    assert fit.log_likelihood == pytest.approx(-81.436518, abs=1e-6)
    assert fit["between"].interval()[1] > 3


def test_the_eight_schools():
    priors = {"between": "halfnormal(10)"}
    fit = po.fit(EFFECTS, fixed={"sigma": ERRORS}, pooled=[*"ABCDEFGH"], priors=priors)
    assert_close(fit["mu"], [7.84, -1.27, 17.12], 0.02)
    assert_close(fit["between"], [4.05, 0.19, 13.99], 0.02)
    assert_close(fit.groups["A"], [9.47, -1.84, 26.67], 0.02)


def simulate_and_fit(family, seed, group_count, rows_per_group):
    """Return a fit, and pairs of a belief and its brute-force quantiles."""
    rng = np.random.default_rng(seed)
    group = np.repeat(np.arange(group_count), rng.integers(1, 2 * rows_per_group, group_count))
    effects, covariate = (
        rng.normal(0, rng.uniform(0.1, 1), group_count)[group],
        rng.uniform(0.5, 2, len(group)),
    )
    prior, other_prior = stats.norm(0, 1), stats.norm(0.3, 0.4)
    lognormal, other, main, to_value = stats.lognorm(0.4, scale=np.exp(0.3)), None, "mu", np.exp
    column = covariate[:, None, None]

    def expand_rows(y):
        return y[:, None, None]

    if family in ("normal", "laplace", "cauchy", "gumbel"):
        reference = getattr(stats, {"normal": "norm", "gumbel": "gumbel_r"}.get(family, family))
        y, weights = reference.rvs(effects, random_state=rng), rng.integers(1, 3, len(group))
        main, other, to_value = *(("mu", "sigma") if family == "normal" else ("loc", "scale")), np.asarray
        options = {"x": y, "weights": weights, "priors": {main: prior, other: lognormal}}

        def compute_log_density(m, s):
            return expand_rows(weights) * reference.logpdf(expand_rows(y), m, np.exp(s))

    elif family == "weibull":
        lifetimes, main, other = np.exp(effects) * rng.weibull(1.5, len(group)), "scale", "shape"
        y, is_censored = np.minimum(lifetimes, covariate), lifetimes > covariate
        options = {
            "x": y,
            "right_censored": is_censored,
            "priors": {main: stats.lognorm(1), other: lognormal},
        }

        def compute_log_density(m, s):
            reference = stats.weibull_min(np.exp(s), scale=np.exp(m))
            return np.where(
                expand_rows(is_censored), reference.logsf(expand_rows(y)), reference.logpdf(expand_rows(y))
            )

    elif family == "poisson":
        y, main = rng.poisson(np.exp(effects - 1) * covariate), "rate"
        options = {"x": y, "exposure": covariate, "priors": {main: stats.lognorm(1)}}

        def compute_log_density(m, s):
            return stats.poisson.logpmf(expand_rows(y), np.exp(m) * column) + 0 * s

    else:
        covariate -= 1.25
        y, main, other, to_value = (
            rng.random(len(group)) < special.expit(effects + covariate),
            "Intercept",
            "x",
            np.asarray,
        )
        options = {
            "x": "y ~ x",
            "data": {"y": y, "x": covariate},
            "priors": {main: prior, other: other_prior},
        }

        def compute_log_density(m, s):
            return stats.bernoulli.logpmf(expand_rows(y), special.expit(m + s * column))

    def compute_log_prior(m, between, s):
        return prior.logpdf(m) + other_prior.logpdf(s) - between**2 / 2

    options["priors"]["between"] = "halfnormal(1)"
    fit = po.fit(family=family, pooled=group, **options)
    limits = np.array([-1.7, 2.3]) if other is None else fit[other].ppf([1e-4, 1 - 1e-4])
    other_values = np.linspace(*(np.log(limits) if other not in (None, "x") else limits), 50)
    exact = integrate_on_grid(
        compute_log_density,
        group,
        np.linspace(-7, 7, 401),
        other_values,
        compute_log_prior,
        1.4 * fit["between"].ppf(0.999),
    )
    pairs = [(fit[main], to_value(exact["level"])), (fit["between"], exact["between"])]
    if other == "x":
        return fit, [*pairs, (fit[other], exact["other"]), (fit.groups[0], exact["offset"])]
    pairs += [(fit.groups[0], to_value(exact["first"])), (fit.new_group, to_value(exact["new"]))]
    return fit, pairs + ([(fit[other], np.exp(exact["other"]))] if other else [])


@pytest.mark.filterwarnings("ignore:the prior on x.* decides")
@pytest.mark.parametrize(
    ("family", "group_count", "rows_per_group"),
    [("normal", 3, 3), ("weibull", 6, 4), ("poisson", 12, 2), ("bernoulli", 10, 5), ("laplace", 4, 3)],
)
def test_posteriors_agree_with_brute_force(family, group_count, rows_per_group):
    for belief, exact in simulate_and_fit(family, 1, group_count, rows_per_group)[1]:
        assert_close(belief, exact)


def test_predicted_importance_weights_agree_with_brute_force(monkeypatch):
    monkeypatch.setattr(lattice_sampler, "_PILOT_BUDGET", 0)
    for belief, exact in simulate_and_fit("weibull", 2, 15, 5)[1]:
        assert_close(belief, exact)


def test_a_formula_has_the_mle_of_statsmodels_even_on_timestamps():
    import pandas as pd
    import statsmodels.formula.api as smf

    rng = np.random.default_rng(0)
    table = pd.DataFrame(
        {"g": rng.integers(12, size=90), "t": rng.normal(size=90), "lot": np.resize([*"AB"], 90)}
    )
    table["y"] = rng.normal(rng.normal(size=12)[table.g] + table.t + (table.lot == "B"))
    expected = smf.mixedlm("y ~ t + lot", table, groups="g").fit(reml=False, method="bfgs", gtol=1e-10)
    actual = po.fit("y ~ t + lot", data=table.assign(t=1.7e9 + 1e4 * table.t), pooled="g")
    assert actual.log_likelihood == pytest.approx(expected.llf, abs=1e-6)
    assert [1e4 * actual.mle["t"], actual.mle["lot[T.B]"], actual.mle["between"] ** 2] == pytest.approx(
        [*expected.params[["t", "lot[T.B]"]], expected.cov_re.iloc[0, 0]], rel=1e-5
    )


def test_mle_of_many_coefficients_maximizes_the_brute_force_marginal_likelihood():
    rng = np.random.default_rng(0)
    group, x = np.repeat(np.arange(15), 6), rng.normal(size=(3, 90))
    y = rng.negative_binomial(2, 2 / (2 + np.exp(2 + [0.3, -0.2, 0.1] @ x + rng.normal(0, 0.8, 15)[group])))
    fit = po.fit(
        "y ~ a + b + c", "negative_binomial", data={"y": y, **dict(zip("abc", x, strict=True))}, pooled=group
    )
    z = np.linspace(-8, 8, 321)[:, None]

    def compute_log_likelihood(Intercept, a, b, c, between, size):
        mean = np.exp(Intercept + [a, b, c] @ x + between * z)
        by_level = stats.nbinom.logpmf(y, size, size / (size + mean)).reshape(len(z), 15, 6).sum(axis=2)
        return special.logsumexp(by_level + stats.norm.logpdf(z), b=0.05, axis=0).sum()

    assert fit.log_likelihood == pytest.approx(compute_log_likelihood(**fit.mle), abs=1e-5)
    for name, value in fit.mle.items():
        left, right = (
            compute_log_likelihood(**fit.mle | {name: value + s * fit.se[name]}) for s in (-0.01, 0.01)
        )
        assert abs(right - left) / 0.02 < 1e-3


@pytest.mark.parametrize("unit", [1e-4, 1e4])
def test_the_unit_of_exposure_only_scales_the_rate(unit):
    rng = np.random.default_rng(0)
    hours = rng.uniform(0.5, 9, 40)
    counts = rng.poisson(hours * rng.lognormal(0, 0.5, 40))
    original, rescaled = (po.fit(counts, "poisson", exposure=hours * k, pooled=range(40)) for k in (1, unit))
    assert rescaled["between"].interval() == pytest.approx(original["between"].interval(), rel=0.01)
    assert unit * np.array(rescaled["rate"].interval()) == pytest.approx(
        original["rate"].interval(), rel=0.01
    )


def test_censored_pairs_that_differ_by_orders_of_magnitude():
    rng, pair = np.random.default_rng(3), np.repeat(np.arange(100), 2)
    lifetimes = rng.lognormal(0, 2.5, 100)[pair] * rng.weibull(2, 200)
    fit = po.fit(np.minimum(lifetimes, 4), "weibull", right_censored=lifetimes > 4, pooled=pair)
    for name, truth in {"scale": 1, "between": 2.5, "shape": 2}.items():
        assert 0.005 < fit[name].cdf(truth) < 0.995 and 0.2 < fit[name].cdf(fit.mle[name]) < 0.8


def test_groups_with_equal_rows_or_precisions_count_as_often_as_they_occur():
    rng = np.random.default_rng(0)
    counts, group = rng.poisson(rng.lognormal(0.5, 0.6, 400)), np.arange(400)
    perturbation = 1 + 1e-12 * group  # after which no two groups are equal
    equal, distinct = (po.fit(counts, "poisson", pooled=group, exposure=hours) for hours in (1, perturbation))
    assert equal.mle == pytest.approx(distinct.mle, rel=1e-5)
    assert equal.groups[399].interval() == pytest.approx(distinct.groups[399].interval(), rel=0.01)
    y = rng.normal(0, 2, 400)
    equal, distinct = (po.fit(y, pooled=group, fixed={"sigma": errors}) for errors in (1.0, perturbation))
    assert equal.log_likelihood == pytest.approx(distinct.log_likelihood)
    assert equal.mle["between"] == pytest.approx(np.sqrt(y.var() - 1))


def test_the_evidence_is_that_of_the_multivariate_normal():
    priors = {"mu": "normal(5, 20)"}
    fit = po.fit(EFFECTS, fixed={"sigma": ERRORS, "between": 6}, pooled=range(8), priors=priors)
    reference = stats.multivariate_normal(np.full(8, 5), np.diag(np.square(ERRORS) + 36) + 400)
    assert fit.log_evidence == pytest.approx(reference.logpdf(EFFECTS), abs=2e-3)
    assert po.fit(EFFECTS, fixed={"sigma": ERRORS}, pooled=range(8), priors=priors).log_evidence is None
