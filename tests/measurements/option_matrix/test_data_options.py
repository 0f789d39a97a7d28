"""Every model structure against each data option and family."""

import dask.dataframe as dd
import pytest

import posterity as po
from tests.measurements.option_matrix.matrix_cases import (
    CASES,
    CELLS,
    FAST_CELLS,
    STRUCTURES,
    UPDATE_CELLS,
    assert_is_maximum,
    assert_same_fit,
    assert_same_posterior,
    each_structure,
    fit_cell,
    fit_table,
    get_pooling_option,
    get_response,
    get_true_values,
    simulate_sites,
    simulate_table,
    update_fit,
)

# Small samples raise warnings that other files test.
pytestmark = pytest.mark.filterwarnings("ignore::posterity.PosterityWarning")


@pytest.mark.parametrize(("structure", "case_name"), CELLS)
def test_mle_maximizes_reference_likelihood(structure, case_name):
    assert_is_maximum(fit_cell(structure, case_name), structure, case_name)


@pytest.mark.parametrize(("structure", "case_name"), FAST_CELLS)
def test_each_group_equals_a_separate_fit(structure, case_name):
    groups = fit_table(structure, simulate_sites(structure, case_name), case_name, by="site")
    assert list(groups) == ["A", "B"]
    assert_same_fit(groups["A"], fit_cell(structure, case_name))
    assert_same_fit(groups["B"], fit_cell(structure, case_name, seed=1))


@pytest.mark.parametrize(("structure", "case_name"), UPDATE_CELLS)
def test_update_equals_one_fit(structure, case_name):
    table = simulate_table(structure, case_name).sort_values("level")  # the last level is new in the update
    first = fit_table(structure, table[:45], case_name)
    assert_same_fit(update_fit(first, structure, table[45:], case_name), fit_cell(structure, case_name))


@pytest.mark.parametrize(("structure", "case_name"), FAST_CELLS)
def test_lazy_input_equals_in_memory(structure, case_name):
    lazy_table = dd.from_pandas(simulate_table(structure, case_name), npartitions=2)
    assert_same_fit(fit_table(structure, lazy_table, case_name), fit_cell(structure, case_name))


@pytest.mark.parametrize(("structure", "case_name"), [cell for cell in CELLS if cell[0] != "curve"])
def test_compare_of_lazy_groups_holds_the_same_fit(structure, case_name):
    case, table = CASES[case_name], dd.from_pandas(simulate_sites(structure, case_name), npartitions=3)
    options = case.options | {"by": "site"} | get_pooling_option(structure)
    comparison = po.compare(get_response(structure), [case.family], data=table, **options)["A"]
    assert_same_fit(comparison.fits[comparison.best], fit_cell(structure, case_name))


@each_structure
def test_weights_equal_repeated_rows(structure):
    table = simulate_table(structure, "weights")
    repeated = fit_table(structure, table.loc[table.index.repeat(table["count"])])
    assert_same_posterior(fit_cell(structure, "weights"), repeated)


@pytest.mark.parametrize(
    ("structure", "name"),
    [(structure, name) for structure in STRUCTURES for name in get_true_values(structure)],
)
def test_fixed_parameter_gives_the_constrained_maximum(structure, name):
    fixed = {name: 0.8}
    fit = fit_table(structure, simulate_table(structure), fixed=fixed)
    assert fit.fixed == fixed
    assert set(fit.parameters) == set(get_true_values(structure)) - {name}
    assert_is_maximum(fit, structure, fixed=fixed)


@each_structure
@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"exposure": 2.0}, "exposure"),
        ({"threshold": 0.0}, "threshold"),
        ({"fixed": {"unknown": 1}}, "unknown"),
        ({"priors": {"unknown": "normal(0, 1)"}}, "unknown"),
        ({"grid": {"sigma": [1, 2]}}, "each free parameter"),
    ],
    ids=lambda value: next(iter(value)) if isinstance(value, dict) else "",
)
def test_option_without_meaning_is_refused(structure, options, message):
    with pytest.raises(po.InputError, match=message):
        fit_table(structure, simulate_table(structure), **options)


def test_curve_refuses_pooled():
    with pytest.raises(po.InputError, match="pooled"):
        fit_table("curve", simulate_table("curve"), pooled="level")
