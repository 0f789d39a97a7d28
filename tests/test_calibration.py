"""A quick, seeded slice of `python -m studies`."""

import pytest

from studies import calibration, oracle, stress


@pytest.mark.parametrize("family", oracle.TRUTHS)
def test_the_truths_rank_is_uniform(family):
    slow = family in ("student_t", "gev", "laplace", "gpd")
    assert (
        calibration.compute_rank_p_value(
            family, 30 if slow else 5, censored=not slow, count=40 if slow else 100
        )
        > 0.002
    )


def test_the_check_rejects_a_wrong_posterior():
    assert calibration.compute_rank_p_value("weibull", 30, censored=True, count=150, overconfidence=3) < 1e-5
    assert calibration.compute_pooled_rank_p_value(5, 200, overconfidence=4) < 1e-3


def test_default_intervals_cover():
    covered, answered = calibration.compute_coverage("weibull", 30, censored=True, count=1500)
    assert list(covered.values()) == pytest.approx([0.95, 0.95], abs=0.02) and answered == 1


@pytest.mark.parametrize("first", range(0, 200, 50))
def test_awkward_samples(first):
    assert not [
        (seed, name)
        for seed in range(first, first + 50)
        for name in stress.count_faults(seed)
        if "FAULT" in name
    ]


def test_study_fails_only_below_the_corrected_level():
    calibration.check_p_values([0.006, 0.5])
    with pytest.raises(SystemExit, match="failed"):
        calibration.check_p_values([0.004, 0.5])
