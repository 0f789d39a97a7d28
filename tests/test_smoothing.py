import numpy as np
import pytest

from posterity import InputError
from posterity.smoothing import compute_log_gain, compute_log_smoothed, smooth_counts, validate_alpha


def test_one_red_ball_gives_two_thirds():
    assert smooth_counts(1, 1, 1, 2) == pytest.approx(2 / 3)


def test_probabilities_sum_to_one_and_the_sparse_form_agrees():
    counts = np.array([0, 3, 10, 0])
    assert smooth_counts(counts, 13, 0.3, 4).sum() == pytest.approx(1)
    assert compute_log_smoothed(counts, 13, 0.3, 4) == pytest.approx(
        compute_log_smoothed(0, 13, 0.3, 4) + compute_log_gain(counts, 0.3)
    )


@pytest.mark.parametrize("alpha", [0, -1, np.nan, np.inf, "1", None, True])
def test_bad_alpha_is_refused(alpha):
    with pytest.raises(InputError, match="alpha"):
        validate_alpha(alpha)
