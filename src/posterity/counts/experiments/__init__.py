"""A/B tests: from the rows of a log to a decision, and the sample size of a test in advance.

    rows -> moments -> estimates -> posteriors -> contrasts -> decision -> result

| step | modules |
|---|---|
| parse the arguments, validate the rows | `api`, `inputs`, `rows` |
| reduce the rows to a mergeable summary | `moments`; `units` with `unit=`; `histograms` with `quantile=` |
| stratify and adjust for covariates | `estimates`, `statistics`, `quantiles`; `analysis` drives them |
| derive the posterior of each arm | `posteriors`, `shared_prior`, `joint`, `best` |
| compare and decide | `contrasts`, `sequential`, `scorecard`, `decision`, `checks` |
| display | `result`, `pages`, `plots`, `records`, `formatting` |
"""

from posterity.counts.experiments.api import ab
from posterity.counts.experiments.inputs import SummaryStatistics
from posterity.counts.experiments.plans import Plan, plan
from posterity.counts.experiments.result import ABTest, ABTests

__all__ = ["ABTest", "ABTests", "Plan", "SummaryStatistics", "ab", "plan"]
