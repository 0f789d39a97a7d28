"""Every model structure against `by=`, thresholds and the command."""

import json
from dataclasses import replace
from functools import cache

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from scipy import stats

import posterity as po
from tests.measurements.option_matrix.matrix_cases import (
    LEVEL_COUNT,
    NORMAL,
    POOLED_STRUCTURES,
    assert_is_maximum,
    assert_same_belief,
    assert_same_fit,
    assert_same_posterior,
    build_priors,
    compute_log_likelihood,
    convert_to_reference,
    each_structure,
    fit_cell,
    fit_table,
    fit_with_priors,
    get_pooling_option,
    get_response,
    get_row,
    simulate_sites,
    simulate_table,
    update_fit,
)

# Small samples raise warnings that other files test.
pytestmark = pytest.mark.filterwarnings("ignore::posterity.PosterityWarning")


# Groups of fits


@cache
def fit_sites(structure):
    return fit_table(structure, simulate_sites(structure), by="site")


@each_structure
def test_group_posteriors_and_answers_equal_separate_fits(structure):
    groups, expected, row = fit_sites(structure), fit_cell(structure, seed=1), get_row(structure)
    assert_same_posterior(groups["B"], expected)
    assert_same_belief(groups.quantile(0.1, at=row)["B"], expected.quantile(0.1, at=row))
    assert groups.quantile(0.1, at=row).median()[1] == pytest.approx(
        expected.quantile(0.1, at=row).median(), abs=0.02
    )
    assert json.dumps(groups.to_dict(), allow_nan=False)
    assert "2 groups" in str(groups)


@each_structure
def test_update_of_groups_equals_one_fit(structure):
    table = simulate_sites(structure)
    first = fit_table(structure, table[:40], by="site")  # site B is new in the update
    updated = update_fit(first, structure, table[40:], by="site")
    for site in "AB":
        assert_same_fit(updated[site], fit_sites(structure)[site])


@each_structure
def test_update_of_one_group_equals_one_fit(structure):
    more = simulate_table(structure, seed=2)[:10]
    expected = fit_table(structure, pd.concat([simulate_table(structure, seed=1), more]))
    assert_same_fit(update_fit(fit_sites(structure)["B"], structure, more), expected)


@each_structure
def test_lazy_groups_equal_in_memory(structure):
    groups = fit_table(structure, dd.from_pandas(simulate_sites(structure), npartitions=3), by="site")
    assert_same_fit(groups["B"], fit_sites(structure)["B"])


@each_structure
def test_sensitivity_of_one_group_equals_a_separate_fit(structure):
    options = {"priors": [build_priors(structure)], "grid_sizes": []}
    actual = fit_sites(structure)["A"].sensitivity(**options).table().filter(kind="prior")["median"]
    expected = fit_with_priors(structure)
    assert actual.to_list() == pytest.approx([expected[name].median() for name in expected], abs=0.01)


@pytest.mark.parametrize("structure", POOLED_STRUCTURES)
def test_pooled_levels_within_groups_equal_separate_fits(structure):
    groups, expected = fit_sites(structure), fit_cell(structure, seed=1)
    row = get_row(structure) | {"group": 5}
    assert_same_belief(groups["B"].groups[5], expected.groups[5])
    assert_same_belief(groups.mean(at=row)["B"], expected.mean(at=row))
    assert groups.mean(at=row).median()[1] == pytest.approx(expected.mean(at=row).median(), abs=0.01)
    record = groups.to_dict()["groups"][1]
    assert record["new_group"]["interval"] == pytest.approx(list(expected.new_group.interval()), abs=0.02)
    assert [row["group"] for row in record["groups"]] == expected.groups.table()["group"].to_list()
    assert "between scaled to each group" in " ".join(str(groups).split())
    assert groups.plot() and groups["B"].plot("forest")


@pytest.mark.parametrize("structure", ["plain", "formula", *POOLED_STRUCTURES])
def test_compare_ranks_by_the_reference_likelihood(structure):
    table, options = simulate_table(structure), get_pooling_option(structure)
    comparison = po.compare(get_response(structure), ["normal", "gumbel"], data=table, **options)
    assert_is_maximum(comparison.fits["normal"], structure)
    gumbel = comparison.fits["gumbel"]
    case = replace(
        NORMAL, main_name="loc", logpdf=lambda rows, eta, scale: stats.gumbel_r.logpdf(rows["y"], eta, scale)
    )
    (expected,) = compute_log_likelihood(case, table, convert_to_reference(structure, case, gumbel.mle))
    assert gumbel.log_likelihood == pytest.approx(expected, abs=1e-3)
    assert comparison.best == ("gumbel" if expected > fit_cell(structure).log_likelihood else "normal")


# A threshold with predictors or levels


@cache
def fit_logistic_model(structure):
    table = simulate_table(structure, "threshold")
    options = {"data": table.assign(y=table.y > 10)} | get_pooling_option(structure)
    return po.fit(get_response(structure), "bernoulli", **options)


def get_two_rows(structure):
    if structure == "pooled":
        return [{"group": 0}, {"group": 1}]
    return [{"x": x} | ({"group": 0} if "pooled" in structure else {}) for x in (0.5, 0.6)]


@pytest.mark.parametrize("structure", ["formula", *POOLED_STRUCTURES])
def test_fractions_above_threshold_equal_a_logistic_model(structure):
    actual = [fit_cell(structure, "threshold").sf(10, at=row) for row in get_two_rows(structure)]
    expected = [fit_logistic_model(structure).mean(at=row) for row in get_two_rows(structure)]
    assert_same_belief(actual[0], expected[0])
    assert_same_belief(po.difference(*actual), po.difference(*expected), tolerance=0.05)


@pytest.mark.parametrize("structure", ["formula", "pooled"])
def test_fraction_above_threshold_after_an_update_of_groups(structure):
    table, row = simulate_sites(structure, "threshold")[::-1], get_two_rows(structure)[0]
    first = fit_table(structure, table[:60], "threshold", by="site")  # site A is new in the update
    updated = update_fit(first, structure, table[60:], "threshold", by="site")
    assert_same_fit(updated["A"], fit_cell(structure, "threshold"))
    assert_same_belief(updated.sf(10, at=row)["A"], fit_logistic_model(structure).mean(at=row))


def test_fraction_above_threshold_after_an_update_of_one_group():
    table, row = simulate_sites("formula", "threshold")[::-1], {"x": 0.5}
    first = fit_table("formula", table[:100], "threshold", by="site")["A"]
    assert_same_belief(first.update(table[100:]).sf(10, at=row), fit_logistic_model("formula").mean(at=row))


def test_fraction_above_threshold_is_independent_of_the_grid():
    table = simulate_table("plain", "threshold")
    fit = fit_table("plain", table, "threshold", grid={"rate": np.linspace(0.1, 1, 30)})
    assert_same_belief(fit.sf(10), fit_cell("plain", "threshold").sf(10))


# The command


@pytest.fixture
def sites_path(tmp_path):
    path = tmp_path / "sites.csv"
    simulate_sites("pooled").to_csv(path, index=False)
    return path


def get_mle(record):
    return {name: estimates["mle"] for name, estimates in record["parameters"].items()}


def test_command_combines_pooled_and_by(command, sites_path):
    arguments = ["fit", sites_path, "--column", "y", "--pooled", "level", "--by", "site"]
    record = command(*arguments, "--json").json()["groups"][0]
    assert get_mle(record) == pytest.approx(fit_cell("pooled").mle, abs=1e-3)
    assert len(record["groups"]) == LEVEL_COUNT
    assert "leave out --by" in command(*arguments, "--lower-is-better").stderr


def test_command_combines_pooled_with_grid_and_priors(command, sites_path):
    options = "--column y --pooled level --fix between=0.5 --grid mu=0:2:9 --grid sigma=0.5:1:6"
    record = command(
        "fit", sites_path, *options.split(), "--prior", "flat", "--prior", "mu=normal(1,1)", "--json"
    ).json()
    grid = {"mu": np.linspace(0, 2, 9), "sigma": np.linspace(0.5, 1, 6)}
    expected = fit_table("pooled", simulate_sites("pooled"), fixed={"between": 0.5}, grid=grid)
    assert get_mle(record) == pytest.approx(expected.mle)
    assert [estimates["prior"] for estimates in record["parameters"].values()] == ["normal(1, 1)", "flat"]


def test_command_compares_pooled_families(command, sites_path):
    record = command(
        "compare", sites_path, "--column", "y", "--pooled", "level", "--family", "normal", "--json"
    ).json()
    expected = fit_table("pooled", simulate_sites("pooled"))
    assert record["families"][0]["mle"] == pytest.approx(expected.mle, abs=1e-3)


def test_command_fits_a_formula_without_predictors(command, sites_path):
    y = simulate_sites("pooled").y
    record = command("fit", sites_path, "--formula", "y ~ 1", "--json").json()
    assert get_mle(record) == pytest.approx({"Intercept": y.mean(), "sigma": y.std(ddof=0)}, abs=1e-5)


def test_command_gives_the_sensitivity_of_each_group(command, sites_path):
    arguments = ["fit", sites_path, "--column", "y", "--by", "site", "--sensitivity"]
    expected = po.fit(simulate_table("pooled", seed=1).y).sensitivity()
    changes = command(*arguments, "--json").json()["groups"][1]["sensitivity"]["changes"]
    assert [row["shift"] for row in changes] == pytest.approx(expected.table()["shift"].to_list(), abs=0.01)
    assert "the largest shift in each group" in command(*arguments).stdout
