"""The printed text of measurement results."""

import numpy as np
import pytest
from scipy import stats

import posterity as po

X = np.random.default_rng(0).gamma(4, 2.5, 60)


def render_text(result):
    text = repr(result)
    assert max(map(len, text.splitlines())) <= 80
    return " ".join(text.split())


def test_summary_comes_first_with_significant_digits():
    text = render_text(po.fit([68.62, 70.62], fixed={"sigma": 2**0.5}))
    assert text.startswith("Normal fit to 2 values mu is about 69.6 (95% interval 67.7 to 71.6).")


@pytest.mark.parametrize(
    ("family", "options", "phrases"),
    [
        ("normal", {}, ["Default priors: mu ~ flat; sigma ~ 1/sigma."]),
        (
            "normal",
            {"priors": {"mu": "normal(9, 4)", "sigma": "halfnormal(9)"}},
            ["Priors: mu ~", "log evidence"],
        ),
        (stats.gamma, {}, ["scipy.stats.gamma fit", "loc stays at 0", "Wide default priors"]),
        ("weibull", {"right_censored": np.arange(60) < 7}, ["53 exact, 7 right-censored"]),
        (
            "weibull",
            {"left_censored": np.arange(60) < 9, "weights": [2] * 60},
            ["102 exact, 18 left-censored"],
        ),
        ("normal", {"truncated": (0, None)}, ["60 values could be recorded only from 0."]),
        ("gpd", {"threshold": 10}, [f"{(X > 10).sum()} values above 10", f"{(X <= 10).sum()} do not"]),
        ("normal", {"fixed": {"sigma": X}}, ["Known: sigma, row by row."]),
        ("weibull", {"priors": "flat"}, ["There are no intervals", "Warning: the posterior is improper"]),
        ("exponential", {"grid": {"rate": np.linspace(0.01, 1, 30)}}, ["grid's 30 cells"]),
    ],
)
@pytest.mark.filterwarnings("ignore:.*(contradict|improper|too coarse)")
def test_assumptions_are_printed(family, options, phrases):
    text = render_text(po.fit(X, family, **options))
    assert [phrase for phrase in phrases if phrase not in text] == []


def test_row_counts_of_large_data_are_integers():
    x = np.random.default_rng(1).weibull(2, 50_000)
    assert "37,500 exact, 12,500 right-censored" in render_text(
        po.fit(x, "weibull", right_censored=np.arange(50_000) % 4 == 0)
    )


@pytest.mark.filterwarnings("ignore:.*no finite MLE")
def test_an_infinite_mle_prints():
    assert " inf n/a " in render_text(po.fit(np.random.default_rng(2).uniform(-1, 1, 80), "student_t"))


def test_five_parameter_fit_reports_its_quantile_error():
    x = np.linspace(-1, 1, 60)
    text = render_text(po.fit_curve(lambda x, a, b, c, d: a + b * x + c * x**2 + d * x**3, x, X))
    assert "Curve fit to 60 points" in text and "posterior sd" in text and "row by row" not in text


def test_the_call_in_a_report_gives_the_same_fit():
    fit = po.fit(X, "student_t", priors={"scale": "normal(3, 5)"}, fixed={"df": 5}, truncated=(0, None))
    assert eval(fit.build_page().reproduce, {"po": po, "x": X}).map == fit.map


def test_long_group_table_is_truncated():
    x = np.random.default_rng(3).exponential(1, 6000)
    x[:3] *= 1e-6
    text = render_text(po.fit(x, "exponential", by=np.arange(6000) // 3))
    assert "2,000 groups" in text and "(0)." in text and "1,980 more rows" in text


@pytest.mark.filterwarnings("ignore:.*could not be fitted")
def test_labels_are_escaped():
    groups = po.fit([1, 2, 4, -1], "exponential", by=["<b>\x1b[2J", "<b>\x1b[2J", "ok", "bad"])
    assert "\x1b" not in repr(groups) and "<b>" not in groups._repr_html_()
    assert "1 of 3 groups could not be fitted" in render_text(groups)


def test_comparison_reports_best_family_and_aicc_difference():
    comparison = po.compare(X, ["gamma", "exponential"])
    difference = comparison.aicc["exponential"] - comparison.aicc["gamma"]
    assert f"The best family is gamma, ahead of exponential by {difference:.1f} in AICc." in render_text(
        comparison
    )


def test_sensitivity_reports_conclusion_and_improper_posteriors():
    text = render_text(
        po.fit(X[:6], "weibull").sensitivity(priors=[{"shape": "lognormal(3, 0.1)"}, {"scale": "flat"}])
    )
    assert "The prior matters:" in text and "no answer" in text and "improper" in text


def test_pooled_groups_are_listed_within_each_group_of_by():
    batches = np.repeat(list("ABCDEF"), 10)
    groups = po.fit(X, "gamma", pooled=batches, by=np.where(batches < "D", "north", "south"))
    page = groups.build_page(top=4)
    assert page.title.endswith("pooled within each")
    assert [(table.title[:5], len(table.rows)) for table in page.tables[1:]] == [("north", 3), ("south", 1)]
    assert {row[0] for row in page.tables[1].rows} == set("ABC")


def test_the_headline_of_grouped_regressions_is_a_slope():
    data = {"y": np.log(X), "x": np.arange(60.0)}
    assert po.fit("y ~ x", data=data, by=np.arange(60) % 2).build_page().answer.startswith("x runs from")


def test_the_headline_of_a_mixture_names_every_component():
    y = np.random.default_rng(0).normal(np.arange(80) % 2 * 10)
    answer = po.fit(y, po.mixture("normal")).build_page().answer
    assert "mu_1" in answer and "mu_2" in answer
    text = render_text(po.fit("y ~ 1", po.mixture("normal"), data={"y": y}))
    assert "sigma_2 implied by the plain fit's defaults" in text and "mu_1 is constant" in text


def test_partial_residuals_are_not_labelled_as_data():
    data = {"y": np.log(X), "a": np.arange(60.0), "b": np.arange(60.0) % 7}
    for formula, expected in (("y ~ a", "data"), ("y ~ a + b", "partial residuals")):
        panel = po.fit(formula, data=data).build_gallery().build_figure("effects").panels[0]
        assert panel.marks[0].label == expected
