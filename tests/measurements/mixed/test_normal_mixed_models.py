"""Normal mixed models against dense multivariate normal algebra."""

import numpy as np
import pandas as pd
import pytest
from scipy import optimize, special, stats

import posterity as po

pytestmark = pytest.mark.filterwarnings("ignore:the data contradict")
PROBABILITIES = np.array([0.025, 0.5, 0.975])


def simulate_table(seed=0, row_count=90):
    rng = np.random.default_rng(seed)
    table = pd.DataFrame({"a": rng.integers(9, size=row_count), "b": rng.integers(6, size=row_count)})
    table["x"], table["error"] = rng.normal(3, 1, row_count), rng.uniform(0.5, 1.5, row_count)
    table["step"] = 2.0 * table.groupby("a").cumcount() + 2 * (table.groupby("a").cumcount() > 4)
    table["time"] = table.step + rng.uniform(0, 1.5, row_count)
    effects = rng.normal(size=9)[table.a] + rng.normal(size=9)[table.a] * (table.x - 3)
    effects += rng.normal(size=6)[table.b] + 0.7 * rng.normal(size=(9, 6))[table.a, table.b]
    return table.assign(y=10 + 2 * table.x + effects + rng.normal(0, table.error))


def build_covariance(table, values, formula):
    """Return the covariance of the rows, given the hyperparameters by name."""
    same = {name: np.equal.outer(*[table[name].to_numpy()] * 2) for name in "ab"}
    same["a:b"], x = same["a"] & same["b"], table.x.to_numpy()
    errors = np.full(len(x), values["sigma"]) if "sigma" in values else table.error.to_numpy()
    correlation = np.eye(len(x))
    if "ar1" in values:
        times = table["step" if "step" in formula else "time"]
        intervals = np.sort(times.groupby(table.a).diff().dropna())
        base = 2 if "step" in formula else intervals[(len(intervals) - 1) // 2]
        correlation = values["ar1"] ** np.abs(np.subtract.outer(*[times.to_numpy() / base] * 2)) * same["a"]
    covariance = np.outer(errors, errors) * correlation
    for name, is_same in same.items():
        intercept, slope = (values.get(f"sd_{name}__{effect}", 0) for effect in ("Intercept", "x"))
        mixed = values.get(f"cor_{name}__Intercept__x", 0) * intercept * slope * np.add.outer(x, x)
        covariance = covariance + is_same * (intercept**2 + mixed + slope**2 * np.outer(x, x))
    return covariance


def compute_log_likelihood(table, values, formula):
    mean = values["Intercept"] + values["x"] * table.x
    return stats.multivariate_normal(mean, build_covariance(table, values, formula)).logpdf(table.y)


@pytest.mark.parametrize(
    "terms",
    [
        "(x | a)",
        "(x || a)",
        "(1 | a) + (0 + x | a)",
        "(0 + x | a)",
        "(1 | a) + (1 | b)",
        "(1 | a/b)",
        "(x | a) + (x || b)",
        "ar(step, by=a)",
        "ar(time, by=a) + (x || a)",
        "ar(step, by=a) + (1 | b)",
    ],
)
@pytest.mark.parametrize("fixed", [{}, {"sigma": "error"}])
@pytest.mark.filterwarnings("ignore:the slopes of x differ")  # the simulated table has random slopes
def test_the_mle_maximizes_the_multivariate_normal_likelihood(terms, fixed):
    table, formula = simulate_table(), f"y ~ x + {terms}"
    fit = po.fit(formula, data=table, fixed=fixed)
    assert fit.log_likelihood == pytest.approx(compute_log_likelihood(table, fit.mle, formula), abs=1e-5)
    for name, se in fit.se.items():
        for step in (-0.02, 0.02) if np.isfinite(se) else ():
            moved = fit.mle | {name: fit.mle[name] + step * se}
            assert compute_log_likelihood(table, moved, formula) < fit.log_likelihood + 1e-6


def test_standard_errors_come_from_the_hessian_in_the_reported_parameters():
    table, formula = simulate_table(), "y ~ x + (x | a)"
    fit = po.fit(formula, data=table)
    center, steps = np.array(list(fit.mle.values())), np.diag(list(fit.se.values())) / 1000

    def evaluate(offset):
        return compute_log_likelihood(table, dict(zip(fit, center + offset, strict=True)), formula)

    hessian = [
        [evaluate(s + t) - evaluate(s - t) - evaluate(t - s) + evaluate(-s - t) for s in steps] for t in steps
    ]
    assert np.sqrt(np.linalg.inv(-np.array(hessian) / 4).diagonal()) == pytest.approx(1000, rel=0.01)


def test_lognormal_values_are_normal_logarithms():
    table = simulate_table()
    expected = po.fit("y ~ x + (x | a)", data=table)
    fit = po.fit("exp_y ~ x + (x | a)", "lognormal", data=table.assign(exp_y=np.exp(table.y)))
    assert fit.mle == pytest.approx(expected.mle, rel=1e-3)
    assert fit.log_likelihood == pytest.approx(expected.log_likelihood - table.y.sum())


def sample_reference_posterior(table, formula, names, compute_log_prior):
    """Importance-sample the hyperparameters; the flat coefficients are integrated out exactly."""
    design = np.column_stack([np.ones(len(table)), table.x])

    def convert(point):
        pairs = zip(names, point, strict=True)
        return {name: np.tanh(u) if name.startswith("cor") else np.exp(u) for name, u in pairs}

    def evaluate(point):
        values = convert(np.maximum(point, -15))
        root = np.linalg.cholesky(build_covariance(table, values, formula))
        whitened = np.linalg.solve(root, np.column_stack([design, table.y]))
        triangle = np.linalg.qr(whitened, mode="r")
        jacobian = sum(
            np.log(1 - v**2) if name.startswith("cor") else np.log(v) for name, v in values.items()
        )
        density = -np.log(root.diagonal()).sum() - np.log(np.abs(triangle.diagonal()[:2])).sum()
        slope = triangle[1, 2] / triangle[1, 1], 1 / abs(triangle[1, 1])
        return density - triangle[2, 2] ** 2 / 2 + compute_log_prior(values) + jacobian, *slope

    mode = optimize.minimize(lambda point: -evaluate(point)[0], np.zeros(len(names)), method="BFGS")
    uniform = stats.qmc.Sobol(len(names), rng=0).random_base2(12)
    scores = stats.t.ppf(uniform, 2)
    points = np.clip(mode.x + scores @ np.linalg.cholesky(mode.hess_inv).T, -30, 5)
    density, means, sds = np.transpose(list(map(evaluate, points)))
    return (
        convert(points.T),
        means,
        sds,
        special.softmax(density - stats.t.logpdf(scores, 2).sum(axis=1) - 50 * (points.min(axis=1) < -15)),
    )


@pytest.mark.parametrize("terms", ["(1 | a) + (1 | b)", "(x | a)"])
def test_the_posterior_matches_dense_algebra_under_explicit_priors(terms):
    table, formula = simulate_table(row_count=50), f"y ~ x + {terms}"
    names = po.fit(formula, data=table).parameters[2:]
    fit = po.fit(formula, data=table, priors={name: "halfnormal(3)" for name in names if name[0] == "s"})

    def compute_log_prior(values):
        return -sum((value / 3) ** 2 / 2 for name, value in values.items() if name[0] == "s")

    draws, means, sds, weights = sample_reference_posterior(table, formula, names, compute_log_prior)
    for name in names:
        expected = np.quantile(draws[name], PROBABILITIES, weights=weights, method="inverted_cdf")
        assert fit[name].ppf(PROBABILITIES) == pytest.approx(expected, abs=0.1 * fit[name].std()), name
    probabilities = [weights @ stats.norm.cdf(value, means, sds) for value in fit["x"].ppf(PROBABILITIES)]
    assert special.ndtri(probabilities) == pytest.approx(special.ndtri(PROBABILITIES), abs=0.06)


def test_effects_and_their_combinations_match_the_joint_normal():
    table = simulate_table()
    known = {
        "sd_a__Intercept": 2,
        "sd_a__x": 0.8,
        "cor_a__Intercept__x": -0.6,
        "sd_b__Intercept": 1,
        "sigma": 1.2,
    }
    fit = po.fit("y ~ x + (x | a) + (1 | b)", data=table, fixed=known)
    a, b, x = np.eye(9)[table.a], np.eye(6)[table.b], table[["x"]].to_numpy()
    design, prior = np.hstack([x**0, x, a, a * x, b]), np.zeros((26, 26))
    prior[2:20, 2:20], prior[20:, 20:] = (
        np.kron(np.linalg.inv([[4, -0.96], [-0.96, 0.64]]), np.eye(9)),
        np.eye(6),
    )
    covariance = np.linalg.inv(design.T @ design / 1.2**2 + prior)
    mean, unit = covariance @ design.T @ table.y / 1.2**2, np.eye(26)
    in_group = unit[0] + 4 * unit[1] + unit[2 + 3] + 4 * unit[11 + 3]
    cases = [
        (fit["r_a[3,x]"], unit[11 + 3], 0),
        (fit["r_b[5,Intercept]"], unit[25], 0),
        (po.difference(fit["r_a[3,x]"], fit["r_a[4,x]"]), unit[14] - unit[15], 0),
        (po.derive(np.add, fit["x"], fit["r_a[3,x]"]), unit[1] + unit[14], 0),
        (fit.mean(at={"x": 4, "a": 3, "b": 5}), in_group + unit[25], 0),
        (fit.mean(at={"x": 4, "a": 3}), in_group, 0),
        (fit.mean(at={"x": 4, "a": 3}, random_effects="new"), in_group, 1),
        (fit.predict(at={"x": 4}), unit[0] + 4 * unit[1], 4 - 8 * 0.96 + 16 * 0.64 + 1 + 1.2**2),
    ]
    for index, (belief, weights, extra_variance) in enumerate(cases):
        exact = stats.norm(weights @ mean, np.sqrt(weights @ covariance @ weights + extra_variance))
        assert belief.ppf(PROBABILITIES) == pytest.approx(exact.ppf(PROBABILITIES), abs=0.07 * exact.std()), (
            index
        )
    row = fit.get_random_effects("a").filter(level=3, term="x").row(0, named=True)
    assert [row["low"], row["median"], row["high"]] == pytest.approx(
        fit["r_a[3,x]"].ppf(PROBABILITIES), abs=1e-3
    )


@pytest.mark.parametrize("family", ["normal", "gamma"])
@pytest.mark.filterwarnings("ignore:the slopes of x differ")  # the simulated table has random slopes
def test_pooled_is_a_random_intercept_under_other_names(family):
    table = simulate_table()
    pooled, mixed = (
        po.fit("y ~ x", family, data=table, pooled="a"),
        po.fit("y ~ x + (1 | a)", family, data=table),
    )
    assert list(mixed.mle.values()) == pytest.approx(list(pooled.mle.values()), rel=1e-9)
    assert mixed["sd_a__Intercept"].interval() == pytest.approx(pooled["between"].interval(), rel=1e-9)
    assert mixed["r_a[2,Intercept]"].interval() == pytest.approx(pooled.groups[2].interval(), rel=1e-9)


def test_default_priors_do_not_depend_on_the_origin_or_unit_of_a_slope():
    table = simulate_table()
    fit, shifted = (po.fit("y ~ x + (x | a)", data=t) for t in (table, table.assign(x=2000 + 10 * table.x)))
    assert shifted.log_likelihood == pytest.approx(fit.log_likelihood, abs=1e-6)
    assert 10 * shifted["sd_a__x"].ppf(PROBABILITIES) == pytest.approx(
        fit["sd_a__x"].ppf(PROBABILITIES), rel=0.02
    )
    assert shifted.std(at={"x": 2040}).median() == pytest.approx(fit.std(at={"x": 4}).median(), rel=0.01)


@pytest.mark.filterwarnings("ignore:the model misses a nonlinear mean")  # every group has the same noise
def test_a_singular_mle_has_a_regular_posterior():
    rng, group = np.random.default_rng(1), np.repeat(np.arange(8), 6)
    x, noise = np.tile(np.arange(6.0), 8), np.tile(rng.normal(size=6), 8)
    alike = po.fit("y ~ x + (x || g)", data={"g": group, "x": x, "y": x + noise})
    assert alike.mle["sd_g__Intercept"] == alike.mle["sd_g__x"] == 0
    assert alike.log_likelihood == pytest.approx(
        po.fit("y ~ x", data={"x": x, "y": x + noise}).log_likelihood
    )
    assert 0 < alike["sd_g__x"].interval()[0] < 0.02 < alike["sd_g__x"].interval()[1]
    fan = po.fit(
        "y ~ x + (x | g)", data={"g": group, "x": x, "y": rng.normal(size=8)[group] * (1 + x) + noise}
    )
    assert fan.mle["cor_g__Intercept__x"] == 1
    assert -1 < fan["cor_g__Intercept__x"].interval()[0] < fan["cor_g__Intercept__x"].interval()[1] < 1


def test_effects_that_reproduce_the_rows_leave_no_posterior():
    table = simulate_table()
    with pytest.warns(po.PosterityWarning):
        fit = po.fit("y ~ x + (1 | a) + (1 | b)", data=table.assign(y=table.x + np.sin(table.a) + table.b))
    with pytest.raises(po.NoAnswerError, match="no spread"):
        fit["x"]


def test_many_levels_take_the_sparse_route_to_the_same_likelihood():
    rng = np.random.default_rng(0)
    table = pd.DataFrame(
        {"a": np.arange(1000) % 400, "b": rng.integers(250, size=1000), "x": rng.normal(size=1000)}
    )
    table["y"] = (
        table.x + rng.normal(size=400)[table.a] + rng.normal(size=250)[table.b] + rng.normal(size=1000)
    )
    fit = po.fit("y ~ x + (1 | a) + (1 | b)", data=table.assign(error=1.0))
    assert fit.model.likelihood.design.structure.pattern is not None
    assert fit.log_likelihood == pytest.approx(compute_log_likelihood(table, fit.mle, ""), abs=1e-4)


def test_a_smooth_is_a_natural_smoothing_spline():
    from scipy.interpolate import make_smoothing_spline

    x = np.linspace(0, 1, 15) ** 1.5
    y = np.sin(6 * x) + np.random.default_rng(0).normal(0, 0.2, 15)
    fit = po.fit("y ~ s(x)", data={"x": x, "y": y}, fixed={"sigma": 0.2, "sd_s(x)": 1.0})
    means = np.array([fit.mean(at={"x": value}).mean() for value in x])
    errors = [
        np.abs(make_smoothing_spline(x, y, lam=penalty)(x) - means).max()
        for penalty in np.logspace(-6, -2, 200)
    ]
    assert min(errors) < 0.004


@pytest.mark.parametrize("frequency", ["MS", "ME", "YS", "7D"])
def test_lags_count_calendar_steps_in_any_row_order(frequency):
    rng = np.random.default_rng(0)
    table = pd.DataFrame(
        {"date": pd.date_range("1990-01-01", periods=40, freq=frequency), "index": range(40)}
    )
    table = table.assign(y=np.convolve(rng.normal(size=41), [1, -0.7], "valid")).drop([5, 6, 20])
    expected, fit = (
        po.fit("y ~ ar(index)", data=table),
        po.fit("y ~ ar(date)", data=table.sample(frac=1, random_state=0)),
    )
    assert fit.mle["ar1"] < 0
    assert fit.mle == pytest.approx(expected.mle, abs=1e-5)


@pytest.mark.parametrize(
    ("formula", "options", "message"),
    [
        ("y ~ ar(step)", {}, "one row for each time"),
        ("y ~ ar(time, by=a)", {"family": "gamma"}, "normal or lognormal"),
        ("y ~ ar(time, by=a)", {"right_censored": [True] + [False] * 89}, "exact values"),
        ("y ~ (x | a)", {"family": "uniform"}, "one random intercept"),
        ("y ~ (poly(x, 7) | a)", {}, "limit is 30"),
    ],
)
def test_unsupported_models_are_refused(formula, options, message):
    with pytest.raises(po.InputError, match=message):
        po.fit(formula, data=simulate_table(), **options)
