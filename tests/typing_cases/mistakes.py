"""Mistakes that a type checker must report, each on its marked line and on no other. This is never run."""

# ruff: noqa: B018

import polars as pl

import posterity as po

values, labels = [4.1, 5.2, 6.3, 5.5], ["A", "B", "A", "B"]
table = pl.DataFrame({"x": values, "y": values})
fit, groups = po.fit(values), po.fit(values, by=labels)
test, model = po.ab({"A": (120, 1000), "B": (150, 1000)}), po.TextClassifier()

# Misspelt names
po.fitt(values)  # error
po.fit(values, censored=[True] * 4)  # error
po.compare(values, wieghts=values)  # error
po.fit_curve("hill", values, values, sigmas=1)  # error
po.ab(values, by=labels, covariates=values)  # error
fit.quantil(0.1)  # error
fit.update(values, wieghts=values)  # error
fit.plot(quantiles=0.1)  # error
groups.estimate_means("x", weight="equal")  # error
po.rate(3, 10).medain()  # error
po.compare(values).winner  # error
test.decision().stopped  # error
model.predict(labels, threshold=0.5)  # error
po.load("life.model", po.Fit).predict_proba(labels)  # error

# Strings outside a closed set
fit["mu"].interval(kind="hpd")  # error
fit.mean(random_effects="none")  # error
fit.estimate_contrasts("x", kind="diff")  # error
po.fit(values, weights=values, weight_type="survey")  # error
po.fit("y ~ x", data=table, link="logistic")  # error
po.fit_curve("hill", values, values, dose_scale="log")  # error
po.rate(values, values, better="high")  # error
po.ab(values, by=labels, better="more")  # error
po.categories(labels, unseen="goodturing")  # error
test.plot("difference")  # error
model.evaluate(labels, labels).table("confusion")  # error

# Arguments of the wrong type
po.fit(4.1)  # error
po.fit("y ~ x", data="table.csv")  # error
po.fit(values, truncated=0)  # error
fit.quantile("0.1")  # error
fit.mean(at=3)  # error
po.plan(rate="4%")  # error
po.difference(fit["mu"], 3)  # error
po.difference(groups.mean(), fit["mu"])  # error
po.derive(abs, fit)  # error
po.bayes({"a": "half"})  # error
model.fit(labels)  # error

# One result taken for another
groups.mle  # error
fit.failed  # error
fit.mean() + 1  # error
fit["mu"].median()[0]  # error
fit["mu"].cdf(5).shape  # error
fit.mean(at={"x": 1}).table()  # error
po.rate(3, 10).table()  # error
po.compare(values, by=labels).best  # error
po.compare([fit, fit]).best.upper()  # error
po.ab(table, by=labels).prob_best  # error
median: float = groups.mean().median()  # error
probability: float = model.predict_proba(labels)  # error
