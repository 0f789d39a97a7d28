"""Terms that are defined outside the package, as docs/architecture.md describes."""

import numpy as np
import pytest

import posterity as po
from posterity.distributions.links import REAL
from posterity.distributions.parameters import location, scale
from posterity.measurements.api.fitting import fit_specification
from posterity.measurements.data.dataset import collect_columns
from posterity.measurements.model.building import build_specification
from posterity.measurements.model.terms.base import Jacobian, Term

RNG = np.random.default_rng(0)
DAY, SITE = RNG.uniform(0, 365, 60), np.arange(60) % 6
WAVE = np.cos(2 * np.pi * DAY / 365)
VALUES = RNG.normal(1000 + 50 * WAVE + RNG.normal(0, 20, 6)[SITE], 10)


class SeasonalTerm(Term):
    coefficients = (location("summer"), location("winter"))
    is_linear = True

    def __init__(self, parameter):
        self.parameter, self.columns = parameter, {"day": REAL}

    def compute_predictor(self, coefficients, columns, units):
        summer, winter = self.compute_weights(columns)
        return summer * coefficients["summer"] + winter * coefficients["winter"]

    def compute_jacobian(self, columns, units, row_count):
        return Jacobian(0.0, np.array(self.compute_weights(columns)))

    def compute_weights(self, columns):
        wave = np.cos(2 * np.pi * columns["day"] / 365)
        return (1 - wave) / 2, (1 + wave) / 2


def fit_seasonal(**options):
    given = collect_columns(VALUES, **{"fixed": {"day": DAY}} | options)
    specification = build_specification("normal", None, given, terms={"mu": SeasonalTerm(location("mu"))})
    return fit_specification(specification, given)


@pytest.mark.parametrize("options", [{}, {"right_censored": VALUES > 1040}, {"pooled": SITE}])
def test_custom_term_equals_equivalent_formula(options):
    actual, expected = (
        fit_seasonal(**options),
        po.fit("y ~ wave", data={"y": VALUES, "wave": WAVE}, **options),
    )
    assert actual.log_likelihood == pytest.approx(expected.log_likelihood, abs=1e-5)
    assert actual["winter"].interval() == pytest.approx(
        expected.derive("Intercept + wave").interval(), abs=0.5
    )


def test_missing_column_is_refused():
    with pytest.raises(po.InputError, match="reads the column day"):
        fit_seasonal(fixed={})


def test_fixed_value_that_the_term_ignores_is_refused():
    with pytest.raises(po.InputError, match="winter cannot be fixed"):
        fit_seasonal(fixed={"day": DAY, "winter": 1050})


def test_term_for_unknown_parameter_is_refused():
    with pytest.raises(po.InputError, match="no normal parameter 'sd'"):
        build_specification("normal", terms={"sd": SeasonalTerm(scale("sd"))})


def test_terms_with_formulas_are_refused():
    with pytest.raises(po.InputError, match="cannot be combined"):
        build_specification("normal", terms={"mu": SeasonalTerm(location("mu"))}, formulas=pytest.fail)
