"""Data and helpers that the tests of experiments share."""

import numpy as np
import pandas as pd

# Student (1908), from Cushny and Peebles: extra hours of sleep of ten patients under two drugs.
FIRST_DRUG = [0.7, -1.6, -0.2, -1.2, -0.1, 3.4, 3.7, 0.8, 0.0, 2.0]
SECOND_DRUG = [1.9, 0.8, 1.1, 0.1, -0.1, 4.4, 5.5, 1.6, 4.6, 3.4]
SLEEP, DRUG, PATIENT = FIRST_DRUG + SECOND_DRUG, np.repeat([1, 2], 10), np.tile(np.arange(10), 2)
HEART_ATTACKS = {"aspirin": (104, 11037), "placebo": (189, 11034)}


def render_text(result):
    """Return the printed result on one line."""
    return " ".join(repr(result).split())


def simulate_visits(user_count=3000, seed=0):
    """Return a log in which users return, and differ in their conversion rate and their spending."""
    rng = np.random.default_rng(seed)
    user = rng.permutation(np.repeat(np.arange(user_count), rng.geometric(0.3, user_count)))
    propensity = rng.beta(1, 4, user_count)
    bought = rng.random(len(user)) < propensity[user]
    return pd.DataFrame(
        {
            "user": user,
            "arm": np.where(user % 2, "blue", "control"),
            "device": rng.choice(["phone", "desk"], len(user)),
            "bought": bought,
            "revenue": bought * rng.gamma(4, 5, len(user)),
            "week": rng.integers(0, 3, len(user)),
            "before": rng.gamma(20, propensity)[user],
            "orders": bought * (1 + rng.poisson(0.5, len(user))),
            "seconds": rng.lognormal(propensity[user] * 3, 0.5),
        }
    )
