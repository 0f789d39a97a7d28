"""Common first attempts: each gets a message whose remedy works."""

import numpy as np
import pytest
from scipy import stats

import posterity as po

HOURS = [120, 340, 500, 410, 500, 275]
FAILED = [True, True, False, True, False, True]


def format_life_data(name, failed, running):
    rows = (
        f"{hours},{failed if has_failed else running}\n"
        for hours, has_failed in zip(HOURS, FAILED, strict=True)
    )
    return f"hours,{name}\n" + "".join(rows)


@pytest.mark.parametrize(
    "column",
    [("state", "Failed", "Suspended"), ("code", "F", "S"), ("status", 1, 0), ("is_failed", "yes", "no")],
)
@pytest.mark.parametrize("response", [("--column", "hours"), ("--formula", "hours ~ 1")])
def test_an_unused_status_column_gets_a_warning(column, response, command):
    arguments, table = ("fit", "-", *response, "--family", "weibull"), format_life_data(*column)
    assert f"--event {column[0]}" in command(*arguments, stdin=table).stderr
    result = command(*arguments, "--event", column[0], stdin=table)
    assert not result.stderr and "2 right-censored" in result.stdout


@pytest.mark.parametrize(
    ("column", "options"),
    [
        (("treated", 1, 0), ["--column", "hours", "--family", "weibull"]),
        (("sex", "F", "M"), ["--family", "weibull"]),
        (("status", 1, 1), ["--column", "hours", "--family", "weibull"]),
        (("status", 1, 0), ["--column", "hours"]),
        (("status", 1, 0), ["--formula", "Surv(hours, status) ~ 1", "--family", "weibull"]),
    ],
)
def test_other_columns_get_no_status_warning(column, options, command):
    result = command("fit", "-", *options, stdin=format_life_data(*column))
    assert (result.status, result.stderr) == (0, "")


def test_a_comparison_of_all_families_warns_of_an_unused_status_column(command):
    assert "--event state" in command("compare", "-", stdin=format_life_data("state", "F", "S")).stderr


def test_a_plot_of_groups_names_the_column(command, tmp_path):
    path, table = tmp_path / "groups.svg", format_life_data("lot", "A", "B")
    command("fit", "-", "--by", "lot", "--plot", path, "--plot-kind", "survival", stdin=table)
    assert "hours" in path.read_text(encoding="utf-8")


def test_a_binary_response_of_labels_gets_a_formula_that_works(command):
    table, arguments = (
        format_life_data("sex", "male", "female"),
        ("fit", "-", "--family", "bernoulli", "--formula"),
    )
    assert "I(sex == 'male')" in command(*arguments, "sex ~ 1", stdin=table).stderr
    result = command(*arguments, "I(sex == 'male') ~ 1", "--json", stdin=table).json()
    assert result["parameters"]["Intercept"]["mle"] == pytest.approx(np.log(4 / 2))


def test_a_zero_outside_the_support_names_the_option_for_zeros(command):
    table, arguments = "rain\n0\n2.5\n0\n1.2\n7.1\n", ("fit", "-", "--family", "gamma")
    assert "--zeros" in command(*arguments, stdin=table).stderr
    result = command(*arguments, "--zeros", "--json", stdin=table).json()
    assert result["parameters"]["p_zero"]["mle"] == pytest.approx(0.4)


def test_a_curve_parameter_that_is_named_like_a_column_gets_a_warning(command):
    time, dose = np.tile(np.arange(6.0), 2), np.repeat([2.0, 5.0], 6)
    level = dose * np.exp(-0.3 * time) + np.random.default_rng(0).normal(0, 0.01, 12)
    table = "time,dose,level\n" + "".join(f"{t},{d},{y}\n" for t, d, y in zip(time, dose, level, strict=True))
    arguments = ("curve", "-", "--x", "time", "--y", "level", "--model", "dose * exp(-k * time)", "--json")
    assert "--fix dose=dose" in command(*arguments, stdin=table).stderr
    result = command(*arguments, "--fix", "dose=dose", stdin=table)
    assert not result.stderr and result.json()["parameters"]["k"]["mle"] == pytest.approx(0.3, abs=0.01)


@pytest.mark.parametrize(
    ("flag", "expected"), [("--return-period", "--return-level"), ("--censored", "--right-censored")]
)
def test_an_unknown_flag_gets_the_similar_ones(flag, expected, command):
    assert expected in command("fit", "-", flag, "100", stdin="1\n2\n").stderr


@pytest.mark.parametrize(
    ("family", "distribution", "expected"),
    [
        ("logistic", stats.bernoulli(0.3), "use bernoulli"),
        ("normal", stats.bernoulli(0.9), "use bernoulli"),
        ("normal", stats.poisson(0.7), "try poisson"),
    ],
)
def test_discrete_data_under_a_continuous_family_get_a_discrete_one(family, distribution, expected):
    data = {"y": distribution.rvs(200, random_state=0), "x": np.random.default_rng(1).normal(size=200)}
    with pytest.warns(po.ModelWarning):
        assert expected in " ".join(po.fit("y ~ x", family, data=data).warnings)


@pytest.mark.parametrize(
    ("call", "expected"),
    [
        (lambda: po.fit([0, 1, 1], "logit"), "use bernoulli"),
        (lambda: po.fit(HOURS, "scipy.stats.skewnorm"), "without quotes"),
        (lambda: po.fit([0.25, 0.5], "binomial", fixed={"trials": 4}), "counts behind a proportion"),
        (lambda: po.fit(HOURS).quantile([0.1, 0.5]), "one value at a time"),
        (lambda: po.compare(po.fit(HOURS), po.fit(HOURS, "gamma")), "as one list"),
        (lambda: po.fit_curve("4PL", HOURS, HOURS), "use hill"),
    ],
)
def test_a_call_in_the_style_of_another_library_names_ours(call, expected):
    with pytest.raises(po.InputError, match=expected):
        call()


@pytest.mark.parametrize(
    ("arms", "expected"),
    [
        (["CBT", "Cont"], "Cont"),
        (["A", "ctl_2"], "ctl_2"),
        (["cases", "Controls"], "Controls"),
        (["ctl", "control"], "control"),
        (["bolus", "cont infusion"], "bolus"),
        (["banner", "contest"], "banner"),
    ],
)
def test_an_abbreviation_of_control_is_the_baseline(arms, expected):
    assert po.ab([5, 5], [50, 50], by=arms).baseline == expected


def test_the_first_arm_of_a_mapping_precedes_an_abbreviation_of_control():
    assert po.ab({"CBT": (5, 50), "Cont": (5, 50)}).baseline == "CBT"
