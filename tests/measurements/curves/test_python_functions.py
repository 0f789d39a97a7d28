"""A Python function gives the fit of the same expression, however far it broadcasts."""

import math

import numpy as np
import pytest

import posterity as po

X = np.linspace(0, 5, 30)
Y = 1 + 3 * np.exp(-X) + np.random.default_rng(0).normal(0, 0.1, len(X))


def evaluate_elementwise(x, c, a, k):
    return c + a * np.exp(-k * x)


def evaluate_in_place(x, c, a, k):
    y = np.exp(-k * x)
    y *= a
    y += c
    return y


def evaluate_in_place_across_equal_axes(x, c, a, k):
    """`c` and `k` have one shape in the validation, and different ones in the search."""
    decay = np.exp(-k * x)
    decay += 0 * c
    return c + a * decay


def evaluate_with_branch(x, c, a, k):
    return c + a * np.exp(-k * x) if k > 0 else c + a + 0 * x


def evaluate_with_math(x, c, a, k):
    return np.array([c + a * math.exp(-k * value) for value in x])


def evaluate_with_reduction(x, c, a, k):
    return c + np.max(a) * np.exp(-k * x)


@pytest.mark.parametrize(
    "function",
    [
        evaluate_elementwise,
        evaluate_in_place,
        evaluate_in_place_across_equal_axes,
        evaluate_with_branch,
        evaluate_with_math,
        evaluate_with_reduction,
    ],
)
def test_a_function_gives_the_fit_of_its_expression(function):
    expected, fit = po.fit_curve("c + a*exp(-k*x)", X, Y), po.fit_curve(function, X, Y)
    for name in "cak":
        assert fit.mle[name] == pytest.approx(expected.mle[name], rel=1e-5)
        assert fit[name].interval() == pytest.approx(expected[name].interval(), abs=0.05 * fit[name].std())


def test_the_search_does_not_repeat_nonlinear_parameters_for_each_linear_one():
    size_ratios = []

    def evaluate_and_record(x, c, a, k):
        size_ratios.append(np.broadcast(c, a, k).size / np.size(k))
        return evaluate_elementwise(x, c, a, k)

    po.fit_curve(evaluate_and_record, X, Y)
    assert 3 in size_ratios  # the offset and two design columns share one evaluation of the exponential
