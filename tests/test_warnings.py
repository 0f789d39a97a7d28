"""Each warning has a class that users can filter."""

import ast
import warnings
from pathlib import Path

import numpy as np
import pytest

import posterity as po
from posterity.errors import WARNING_CATEGORIES, Message, warn

RNG = np.random.default_rng(0)
NORMAL_VALUES = RNG.normal(10, 1, 300)
SKEWED_VALUES = RNG.lognormal(0, 1.5, 300)
LINE = {"x": np.arange(30.0), "y": np.arange(30.0) + NORMAL_VALUES[:30]}


def record_categories(call):
    with warnings.catch_warnings(record=True, action="always") as caught:
        call()
    return {warning.category for warning in caught}


@pytest.mark.parametrize(
    ("expected", "call"),
    [
        (po.MissingValueWarning, lambda: po.fit([*NORMAL_VALUES, None])),
        (po.MissingValueWarning, lambda: po.rate([True, False, None])),
        (po.DataWarning, lambda: po.categories(["red", "Red", "blue"])),
        (po.ModelWarning, lambda: po.fit(SKEWED_VALUES)),
        (po.ModelWarning, lambda: po.fit([*SKEWED_VALUES, *NORMAL_VALUES], by=[0] * 300 + [1] * 300)),
        (po.PriorWarning, lambda: po.fit(NORMAL_VALUES, priors={"mu": "normal(12, 0.3)"})),
        (po.PriorWarning, lambda: po.bayes({"a": 1, "b": 0}, {"a": 0.5, "b": 0.5})),
        (
            po.ConvergenceWarning,
            lambda: po.fit(NORMAL_VALUES, grid={"mu": [9, 10, 11], "sigma": [0.5, 1, 2]}),
        ),
        (po.ExtrapolationWarning, lambda: po.fit("y ~ x", data=LINE).mean(at={"x": 1000})),
        (po.ExperimentWarning, lambda: po.ab({"A": (100, 1000), "B": (200, 2000)})),
    ],
)
def test_warning_has_expected_class(expected, call):
    assert record_categories(call) == {expected}


def test_filter_hides_only_its_class_and_result_keeps_every_warning():
    with warnings.catch_warnings(record=True, action="always") as caught:
        warnings.simplefilter("ignore", po.DataWarning)
        fit = po.fit([*SKEWED_VALUES, None])
    assert [(warning.category, warning.filename) for warning in caught] == [(po.ModelWarning, __file__)]
    assert len(fit.warnings) == 2


def test_message_that_joins_several_classes_has_base_class():
    misfit, conflict = Message("a", code="misfit"), Message("b", code="conflict")
    assert record_categories(lambda: warn([Message("'A': ", misfit)])) == {po.ModelWarning}
    assert record_categories(lambda: warn([Message(misfit, "; ", conflict)])) == {po.PosterityWarning}


def test_summary_of_groups_with_different_warnings_has_base_class():
    values, labels = [*SKEWED_VALUES, *NORMAL_VALUES], [0] * 300 + [1] * 300
    categories = record_categories(lambda: po.fit(values, by=labels, priors={"mu": "normal(3, 0.5)"}))
    assert categories == {po.PosterityWarning}


def test_every_code_in_source_has_class():
    trees = (ast.parse(path.read_text(encoding="utf-8")) for path in Path(po.__file__).parent.rglob("*.py"))
    keywords = (node for tree in trees for node in ast.walk(tree) if isinstance(node, ast.keyword))
    codes = {node.value.value for node in keywords if node.arg == "code" and type(node.value) is ast.Constant}
    assert len(codes) > 40
    assert codes - WARNING_CATEGORIES.keys() == set()
