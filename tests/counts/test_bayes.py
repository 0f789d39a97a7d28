import math
import pickle

import pytest

import posterity as po

EVEN = {"a": 0.5, "b": 0.5}


def test_screening_test():
    step = po.bayes({"ill": 1, "well": 99}, {"well": 0.05, "ill": 0.9})
    assert step.evidence == pytest.approx(0.009 + 0.0495)
    assert step.posterior == pytest.approx({"ill": 2 / 13, "well": 11 / 13})
    assert pickle.loads(pickle.dumps(step)).table()["prior"].to_list() == pytest.approx([0.01, 0.99])


def test_many_observations_do_not_underflow():
    step = po.bayes(EVEN, *[{"a": 0.5, "b": 0.51}] * 1200)
    assert step.posterior["a"] == pytest.approx(1 / (1 + 1.02**1200), rel=1e-10, abs=0)
    assert step.log_evidence == pytest.approx(math.log(0.5) + 1200 * math.log(0.51))
    assert "100%" not in repr(step)


def test_posterior_recovers_from_underflow():
    step = po.bayes(EVEN, {"a": -5000, "b": 0}, log=True)
    assert " 0%" not in repr(step)
    assert step.update({"a": 0, "b": -5000}, log=True).posterior == pytest.approx(EVEN)


def test_prior_of_zero_stays_zero_with_a_warning():
    with pytest.warns(po.PosterityWarning, match="Cromwell"):
        step = po.bayes({"a": 0, "b": 1}, {"a": 1, "b": 1e-9})
    assert step.posterior == {"a": 0, "b": 1}


def test_impossible_observations_have_no_answer():
    with pytest.raises(po.NoAnswerError):
        po.bayes(EVEN, {"a": 0, "b": 1}, {"a": 1, "b": 0})


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (({},), "must map"),
        (([0.5, 0.5],), "must map"),
        (({"a": 0},), "above zero"),
        (({"a": -1, "b": 2},), "cause 'a'"),
        ((EVEN, {"a": 1}), "no value for the cause 'b'"),
        ((EVEN, EVEN | {"c": 1}), "'c'"),
        ((EVEN, EVEN, {"a": 1, "b": math.nan}), "likelihood 2"),
        ((EVEN, {"a": "x", "b": 1}), "cause 'a'"),
    ],
)
def test_invalid_input_raises(arguments, message):
    with pytest.raises(po.InputError, match=message):
        po.bayes(*arguments)


def test_plot_puts_the_likeliest_cause_first():
    ax = po.bayes(EVEN, {"a": 0.1, "b": 0.9}).plot()
    assert [label.get_text() for label in ax.get_yticklabels()] == ["b", "a"]
