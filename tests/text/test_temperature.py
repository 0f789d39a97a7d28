import numpy as np
import pytest
from scipy.special import softmax

from posterity.text.inference.temperature import TemperatureScaling, compute_margins
from posterity.text.training.temperature import fit_temperature


@pytest.mark.parametrize(
    "truth", [TemperatureScaling(0, 0), TemperatureScaling(1.0, 0.6), TemperatureScaling(-0.3, 0.2)]
)
def test_the_true_temperature_is_recovered(truth):
    rng = np.random.default_rng(0)
    scores = rng.normal(size=(20_000, 6)) * rng.exponential(2, (20_000, 1))
    margins = compute_margins(scores)
    probabilities = 0.98 * softmax(scores * truth.compute_factors(margins)[:, None], axis=1) + 0.02 / 6
    labels = (np.log(probabilities) + rng.gumbel(size=scores.shape)).argmax(axis=1)
    true_first = np.take_along_axis(scores, (labels[:, None] + np.arange(6)) % 6, axis=1)
    assert fit_temperature(true_first, margins, np.zeros_like(scores), 0.02, 6) == pytest.approx(
        truth, abs=0.1
    )
