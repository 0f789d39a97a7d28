"""The calls that the latency suite times, as source text, and the simulated variables that they read."""

from typing import Any

import numpy as np
from scipy import stats

import posterity as po


def simulate_variables(n: int, rng: np.random.Generator, level_count: int | None = None) -> dict[str, Any]:
    """Return columns of `n` rows by name, and together as `data`. `g` has `level_count` levels."""
    level_count = level_count or max(round(n / rng.uniform(10, 40)), 4)
    x, z = rng.normal(size=(2, n))
    g, kind = rng.permutation(n) % level_count, rng.permutation(n) % 3
    eta, years = rng.uniform(0.1, 0.6) * x + 0.2 * kind, rng.uniform(0.2, 5, n)
    rate, dose = 10 ** rng.uniform(0, 3), rng.uniform(0.1, 10, n)
    life = 100 * np.exp(eta) * rng.weibull(rng.uniform(0.8, 4), n)
    effects, limit = rng.normal(0, 0.5, level_count)[g], np.quantile(life, rng.uniform(0.3, 0.9))
    data = {
        "x": x,
        "z": z,
        "g": g,
        "h": rng.permutation(n) % 12,
        "kind": np.array(["a", "b", "c"])[kind],
        "time": np.arange(n),
        "years": years,
        "dose": dose,
        "y": eta + rng.normal(size=n),
        "grouped": eta + effects + rng.normal(size=n),
        "heavy": eta + rng.standard_t(4, n),
        "bimodal": rng.normal(5 * (rng.random(n) < 0.4)),
        "peak": 50 + 10 * eta + 10 * stats.genextreme.rvs(rng.uniform(-0.2, 0.2), size=n, random_state=rng),
        "excess": np.exp(eta) * stats.genpareto.rvs(rng.uniform(-0.2, 0.2), size=n, random_state=rng),
        "life": life,
        "hours": np.minimum(life, limit),
        "running": life > limit,
        "rain": life * (rng.random(n) < 0.6),
        "count": rng.poisson(rate * years),
        "visits": rng.poisson(rate * np.exp(eta) * rng.gamma(3, 1 / 3, n)),
        "claims": rng.poisson(rate * rng.gamma(3, 1 / 3, n)) * (rng.random(n) < 0.7),
        "won": 1 * (eta + effects + rng.logistic(size=n) > 0),
        "grade": np.digitize(eta + rng.logistic(size=n), [-1, 0, 1]),
        "response": 10 * dose / (2 + dose) + effects + rng.normal(0, 0.5, n),
        "repeats": rng.integers(1, 5, n),
    }
    words = rng.zipf(1.3, (n, 15)) % 20_000 + (rng.random((n, 15)) < 0.3) * 7 * g[:, None]
    texts = [" ".join(f"w{word}" for word in row) for row in words.tolist()]
    rows = {name: data[name] for name in ("x", "z", "kind")}
    named = {"n": n, "data": data, "texts": texts, "rows": rows, "row": {"x": 1, "z": 0, "kind": "a"}}
    return data | named | {"po": po, "np": np, "stats": stats}


def list_quantities(limit: float, at: str = "") -> list[str]:
    calls = ["mean(", "std(", "quantile(0.99, ", f"sf({limit}, ", "predict("]
    return [f"fit.{call}{at}".removesuffix(", ") + ")" for call in calls]


def list_plain_questions(limit: float) -> list[str]:
    return [*list_quantities(limit), "str(fit)", "fit.sensitivity()", *_WHOLE_FIT]


def list_regression_questions(limit: float) -> list[str]:
    quantities = [*list_quantities(limit, "at=row"), *list_quantities(limit, "at=rows")]
    return [*quantities, "str(fit)", *_AVERAGES, "fit.test_terms()", "fit.sensitivity()", *_WHOLE_FIT]


def list_group_questions(limit: float) -> list[str]:
    return [*list_quantities(limit), "str(fit)", "fit.table()", "fit.save('fit.model')"]


def format_regression(response: str, family: str, options: str = "", terms: str = "") -> str:
    return f"po.fit('{response} ~ x + z + kind{terms}', '{family}', data=data{options})"


_WHOLE_FIT = [
    "fit.cross_validate()",
    "fit.to_arviz(draws=100)",
    "fit.save('fit.model'), str(po.load('fit.model'))",
]
_AVERAGES = [
    f"fit.estimate_{call}.table()"
    for call in ("means('kind')", "contrasts('kind')", "slopes('x', by='kind')")
]
_LIFE = ["fit.forecast(hours[running], 50)", "fit.mean(given=50)", "fit.derive('1 / shape')"]
_CURVE = ["str(fit)", "fit.curve(dose)", "fit.inverse(5)", "fit.predict(at={'x': dose})", *_WHOLE_FIT]
_COMPARISON = ["str(fit)", "fit.quantile(0.99)", "fit.predict()", "fit.cross_validate()"]
_LEVELS = ["str(fit)", "fit.pmf(1, at=row)", "fit.pmf(1, at=rows)", "fit.test_terms()", *_WHOLE_FIT]
_POOLED = [
    "str(fit)",
    "fit.groups.table()",
    "fit.new_group",
    "fit.quantile(0.9)",
    "fit.sensitivity()",
    *_WHOLE_FIT,
]
_EXPERIMENT = ["str(fit)", "fit.decision()", "fit.table()"]
_TEXT = ["fit.predict(texts)", "fit.save('text.model'), po.load('text.model')"]

WARM_UP = [
    "po.fit('y ~ x', data=data).to_arviz()",
    "str(po.fit(y, by=kind).table())",
    "po.TextClassifier().fit(texts, kind).evaluate(texts, kind)",
]
# The source of a result, and of the questions about it.
CALLS: list[tuple[str, list[str]]] = [
    ("po.fit(y)", [*list_plain_questions(2), "fit.update(y)"]),
    ("po.fit(heavy, 'student_t')", list_plain_questions(2)),
    ("po.fit(heavy, 'laplace')", list_plain_questions(2)),
    ("po.fit(y, stats.skewnorm)", list_quantities(2)),
    ("po.fit(hours, 'weibull', right_censored=running)", [*list_plain_questions(200), *_LIFE]),
    ("po.fit(hours, 'gamma', right_censored=running)", [*list_plain_questions(200), *_LIFE]),
    ("po.fit(hours, 'weibull', right_censored=running, cured=True)", [*list_plain_questions(200), *_LIFE]),
    ("po.fit(np.maximum(life, 30), 'lognormal', left_censored=life < 30)", list_plain_questions(200)),
    ("po.fit(life[life > 20], 'gamma', truncated=(20, None))", list_plain_questions(200)),
    ("po.fit(life, 'gamma', weights=repeats)", list_plain_questions(200)),
    ("po.fit(life + 200, 'weibull3')", list_plain_questions(400)),
    ("po.fit(rain, 'gamma', zeros=True)", list_plain_questions(200)),
    ("po.fit(bimodal, po.mixture('normal', 2))", list_plain_questions(6)),
    ("po.fit(peak, 'gev')", [*list_plain_questions(90), "fit.return_level(100)"]),
    (
        "po.fit(excess, 'gpd', threshold=0.5)",
        ["fit.sf(3)", "fit.return_level(100, per_year=365)", *_WHOLE_FIT],
    ),
    (
        "po.fit(count, 'poisson', exposure=years)",
        [*list_quantities(9), "fit.predict(at={'exposure': years})"],
    ),
    ("po.fit(visits, 'negative_binomial')", [*list_plain_questions(9), "fit.pmf(3)"]),
    ("po.fit(claims, 'negative_binomial', zeros=True)", list_plain_questions(9)),
    ("po.fit(life, 'weibull', by=g)", list_group_questions(200)),
    ("po.fit(hours, 'gamma', right_censored=running, by=g)", list_group_questions(200)),
    ("po.fit(peak, 'gev', by=g)", list_group_questions(90)),
    ("po.fit(count, 'poisson', exposure=years, by=g)", list_group_questions(9)),
    ("po.fit(visits, 'negative_binomial', by=g)", list_group_questions(9)),
    ("po.fit('y ~ x', data=data, by='g')", ["fit.table()", "fit.mean(at={'x': 1})"]),
    ("po.fit(grouped, pooled=g)", _POOLED),
    ("po.fit(y, fixed={'sigma': years}, pooled=time)", _POOLED),
    ("po.fit(visits, 'poisson', pooled=g)", _POOLED),
    (format_regression("y", "normal"), list_regression_questions(2)),
    (format_regression("y", "normal", ", weights='years', weight_type='sampling'"), ["str(fit)", *_AVERAGES]),
    (format_regression("heavy", "student_t"), list_regression_questions(2)),
    (format_regression("heavy", "laplace"), ["str(fit)", "fit.mean(at=rows)"]),
    (format_regression("hours", "weibull", ", right_censored='running'"), list_regression_questions(200)),
    (format_regression("life", "gamma"), list_regression_questions(200)),
    (format_regression("peak", "gev"), list_regression_questions(90)),
    (format_regression("excess", "gpd", ", threshold=0.2"), list_regression_questions(3)),
    (format_regression("won", "bernoulli"), list_regression_questions(0)),
    (format_regression("visits", "negative_binomial"), list_regression_questions(9)),
    (format_regression("grade", "ordinal"), _LEVELS),
    (format_regression("grade", "categorical"), _LEVELS),
    (
        format_regression("grouped", "normal", terms=" + (x | g)"),
        [*list_regression_questions(2), "fit.mean(at=data)"],
    ),
    (
        format_regression("won", "bernoulli", terms=" + (1 | g)"),
        ["fit.mean(at=data)", *_AVERAGES, *_WHOLE_FIT],
    ),
    (
        format_regression("response", "normal", terms=" + s(dose)"),
        ["fit.mean(at=data)", *_AVERAGES, *_WHOLE_FIT],
    ),
    (format_regression("y", "normal", terms=" + ar(time)"), ["str(fit)", "fit.mean(at=rows)"]),
    ("po.fit_curve('hill', dose, response)", _CURVE),
    ("po.fit_curve('a * x / (b + x)', dose, response)", _CURVE),
    ("po.fit_curve('michaelis_menten', dose, response, by=g)", ["fit.table()", "fit.inverse(5)"]),
    ("po.compare(life)", _COMPARISON),
    ("po.compare(visits)", _COMPARISON),
    ("po.compare(hours, right_censored=running)", _COMPARISON),
    ("po.compare(['won ~ x', 'won ~ x * kind'], 'bernoulli', data=data)", ["str(fit)", "fit.mean(at=data)"]),
    ("po.rate(won.sum(), n)", ["fit.next(n)", "fit.interval(kind='hdi')", "po.ratio(fit, po.rate(3, 10))"]),
    ("po.rate(won, by=g, prior='pooled')", ["str(fit)", "fit.table()"]),
    ("po.categories(visits, given=g)", ["str(fit)", "fit.matrix()"]),
    ("po.ab(won, by=kind, segment=h, better='higher')", _EXPERIMENT),
    ("po.ab(won, by=h, better='higher')", _EXPERIMENT),
    ("po.ab(rain, by=kind, covariate=x, strata=g % 2, better='higher')", _EXPERIMENT),
    ("po.ab(life, per=repeats, by=g % 2, unit=g, better='higher')", _EXPERIMENT),
    ("po.ab(life, by=kind, quantile=0.75, better='lower')", _EXPERIMENT),
    ("po.plan(rate=1 / n, lift=0.1, arms=3)", ["str(fit)"]),
    (
        "po.TextClassifier().fit(texts, g % 20)",
        [*_TEXT, "fit.evaluate(texts, g % 20)", "fit.suspects(texts, g % 20)", "str(fit.shares(texts))"],
    ),
    ("po.TextClassifier().fit(texts, [[f'a{a % 5}', b] for a, b in zip(g, kind.tolist())])", _TEXT),
    ("po.TextClassifier().fit({'text': texts, 'x': x, 'kind': kind}, g % 5)", []),
]
COMMANDS = [
    "fit data.csv --column life --family weibull --by g --quantile 0.1",
    "fit data.csv --formula 'hours ~ x + kind' --family weibull --save fit.model --contrasts kind",
    "predict fit.model data.csv --quantile 0.1 -o out.csv",
    "compare data.csv --column life --quantile 0.99",
    "curve data.csv --x dose --y response --model hill",
    "rate data.csv --successes won --by g --prior pooled",
    "ab data.csv --by kind --metric won --metric life --higher-is-better",
    "train data.csv --text text --label kind -o text.model",
    "predict text.model data.csv -o out.csv",
]
# The source, what grows, and its usual size.
GROWTH = [
    ("str(po.fit(hours, 'gamma', right_censored=running))", "rows", 10_000),
    (format_regression("won", "bernoulli") + ".estimate_means('kind').table()", "rows", 10_000),
    (format_regression("life", "weibull") + ".predict(at=rows)", "rows", 10_000),
    (format_regression("y", "normal") + ".cross_validate()", "rows", 1000),
    ("po.fit('y ~ x + ar(time)', data=data).table()", "rows", 10_000),
    ("po.fit('response ~ s(dose)', data=data).table()", "rows", 10_000),
    ("po.fit_curve('hill', dose, response).table()", "rows", 5000),
    ("po.fit(life, 'weibull', by=g).quantile(0.1)", "groups", 300),
    ("po.fit(grouped, pooled=g).groups.table()", "groups", 100),
    ("po.fit('grouped ~ x + (1 | g)', data=data).get_random_effects('g')", "groups", 100),
    ("po.rate(won, by=g, prior='pooled').table()", "groups", 1000),
    ("po.fit('grouped ~ x + C(g)', data=data).table()", "levels", 20),
    ("po.fit('grouped ~ x + C(g)', data=data).estimate_means('g').table()", "levels", 5),
    ("str(po.ab(won, by=g, better='higher'))", "arms", 10),
    ("str(po.ab(life, by=g, better='higher'))", "arms", 10),
    ("str(po.ab(won, by=kind, segment=g, better='higher'))", "segments", 10),
    ("po.TextClassifier().fit(texts, kind).predict(texts)", "rows", 3000),
    ("po.TextClassifier().fit(texts, g).predict(texts)", "classes", 30),
]
