"""Random effects that the data cannot tell apart."""

import numpy as np
import pytest

import posterity as po

pytestmark = pytest.mark.filterwarnings("ignore::posterity.errors.PosterityWarning")


@pytest.mark.parametrize(
    ("terms", "expected"),
    [
        ("(1 | subject/site)", "subject and subject:site group the rows alike"),
        ("(1 | subject) + (1 | alias)", "subject and alias group the rows alike"),
        ("(arm | subject)", "no level of subject has two values of arm"),
        ("(1 | site/subject)", None),
        ("(1 | subject) + (0 + x | alias)", None),
        ("(x | subject)", None),
    ],
)
def test_confounded_effects_get_a_warning(terms, expected):
    rng, subject = np.random.default_rng(0), np.arange(60) % 12
    data = {"subject": subject, "alias": 7 * subject % 12, "site": subject // 3, "arm": subject % 2}
    data |= {"x": rng.normal(size=60), "y": rng.normal(size=12)[subject] + rng.normal(size=60)}
    fit = po.fit(f"y ~ arm + {terms}", data=data, fixed={"sigma": 1})
    warnings = [warning for warning in fit.warnings if warning.code == "confounded"]
    assert [expected in warning for warning in warnings] == [True] * bool(expected)
