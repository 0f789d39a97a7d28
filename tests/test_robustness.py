"""Fits and rates from several threads, after a fork, and past the stated limits."""

import multiprocessing
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import polars as pl
import pytest

import posterity as po

pytestmark = pytest.mark.filterwarnings("ignore:.*(too close to call|contradict the normal|nonlinear mean)")

X = 100 * np.random.default_rng(0).weibull(1.5, 40)
LARGE_SAMPLE = 100 * np.random.default_rng(1).weibull(1.5, 300_000)
LABELS = pl.Series(["a", "b"] * 20)
CALLS = [
    lambda: po.fit(X, "weibull", right_censored=X > 150).quantile(0.1).interval(),
    lambda: po.fit(X, "gev").return_level(100).interval(),
    lambda: po.fit(LARGE_SAMPLE, "weibull")["shape"].interval(),
    lambda: po.fit(LARGE_SAMPLE**1.5, "gamma", by=np.arange(len(LARGE_SAMPLE)) % 50)[7]["rate"].interval(),
    lambda: po.fit_curve(lambda x, a: a * x, np.arange(40), np.sort(X))["a"].interval(),
    lambda: po.compare(X).fits["gamma"]["shape"].interval(),
    lambda: po.rate([1, 5, 9], [10, 10, 10], prior="pooled")[0].interval(),
    lambda: po.ab({"A": (120, 1000), "B": (150, 1000)}).lift("B", "A").interval(),
    lambda: po.fit(X, "gamma", by=LABELS)["b"]["rate"].interval(),
    lambda: po.categories(LABELS)["a"].interval(),
    lambda: tuple(po.TextClassifier().fit(LABELS, LABELS).predict_proba(LABELS)[0]),
]


@pytest.fixture(scope="module")
def expected():
    return [compute_answer() for compute_answer in CALLS]


def test_threaded_results_equal_serial_results(expected):
    with ThreadPoolExecutor(4) as pool:
        answers = list(pool.map(lambda compute_answer: compute_answer(), CALLS * 2))
    np.testing.assert_allclose(answers, expected * 2, rtol=1e-9)


def test_lazy_posterior_is_thread_safe():
    def compute_answer(fit):
        draw = fit.sample(1, rng=0)["shape"][0]
        return fit["scale"].mean(), fit.predictive.median(), fit.sf(200).median(), fit.se["shape"], draw

    with ThreadPoolExecutor(4) as pool:
        answers = list(pool.map(compute_answer, [po.fit(X, "weibull")] * 8))
    assert answers == [compute_answer(po.fit(X, "weibull"))] * 8


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
@pytest.mark.filterwarnings("ignore:.*fork.*")
def test_forked_child_reproduces_the_parent_results(expected):
    with multiprocessing.get_context("fork").Pool(1) as pool:
        answers = pool.map_async(_answer, range(len(CALLS))).get(60)
    np.testing.assert_allclose(answers, expected, rtol=1e-9)


def _answer(number):
    return CALLS[number]()


PAST_THE_LIMITS = """
import resource
resource.setrlimit(resource.RLIMIT_DATA, (2**30, 2**30))
resource.setrlimit(resource.RLIMIT_CPU, (30, 30))
import numpy as np
import posterity as po

x, axis = np.arange(1.0, 41), np.linspace(1, 100, 100_000)

def model(x, a, b, c, d, e, f, g, h, i, j, k, l, m):
    return a * x

for ask in (
    lambda: po.fit(x, grid={"mu": axis, "sigma": axis}),
    lambda: po.fit(x, model, priors=dict.fromkeys("abcdefghijklm", "normal(0, 1)")),
    lambda: po.fit_curve(model, x, x),
    lambda: po.fit(x).sensitivity(grid_sizes=[100_000]),
    lambda: po.fit(x).sample(10**10),
    lambda: po.ab(dict.fromkeys(range(10_001), (1, 2))),
):
    try:
        ask()
    except po.InputError as error:
        print(error)
"""


@pytest.mark.skipif(sys.platform != "linux", reason="needs a memory cap that is enforced")
def test_work_past_a_limit_is_refused_within_a_memory_cap():
    environment = os.environ | {"OPENBLAS_NUM_THREADS": "1"}  # each of its threads reserves memory
    process = subprocess.run(
        [sys.executable, "-c", PAST_THE_LIMITS], capture_output=True, text=True, env=environment, check=False
    )
    assert process.returncode == 0, process.stderr
    limits = ["limit is 20,000,000", "limit is 12", "limit is 12", "to 1,500", "to 10,000,000", "10,000 arms"]
    for limit, message in zip(limits, process.stdout.splitlines(), strict=True):
        assert limit in message
