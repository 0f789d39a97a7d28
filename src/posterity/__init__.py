"""Bayesian estimates from everyday data: measurements, counts and text."""

from importlib import import_module
from typing import TYPE_CHECKING

from posterity.errors import (
    ConvergenceWarning,
    DataWarning,
    ExperimentWarning,
    ExtrapolationWarning,
    InputError,
    MissingValueWarning,
    ModelWarning,
    NoAnswerError,
    PosterityWarning,
    PriorWarning,
)

if TYPE_CHECKING:
    from posterity.belief import Belief, derive, difference, ratio
    from posterity.belief.arrays import BeliefArray
    from posterity.belief.labelled import LabelledBeliefs
    from posterity.columns import Between, merge_labels
    from posterity.counts.categories import Categories, categories
    from posterity.counts.causes import Causes, bayes
    from posterity.counts.experiments import ABTest, ABTests, Plan, SummaryStatistics, ab, plan
    from posterity.counts.experiments.decision import Decision
    from posterity.counts.rates import Rate, Rates, rate
    from posterity.loading import load
    from posterity.measurements.api.comparing import compare
    from posterity.measurements.api.curve_fitting import fit_curve
    from posterity.measurements.api.fitting import fit, mixture
    from posterity.measurements.estimands.latent.pooled_groups import PooledGroups
    from posterity.measurements.estimands.means.marginal_beliefs import MarginalBeliefs
    from posterity.measurements.estimands.rows.beliefs import RowBeliefs
    from posterity.measurements.posterior.surface import Surface
    from posterity.measurements.results.baseline import BaselineContrast
    from posterity.measurements.results.comparison import Comparison
    from posterity.measurements.results.cross_validation import CrossValidation
    from posterity.measurements.results.elpd_comparison import ElpdComparison
    from posterity.measurements.results.fit import Fit
    from posterity.measurements.results.groups import Groups
    from posterity.measurements.results.sensitivity import Sensitivity
    from posterity.text import NaiveBayes, TextClassifier
    from posterity.text.inference.explanation import Explanation
    from posterity.text.inference.metrics import Evaluation
    from posterity.text.inference.multilabel_metrics import MultiLabelEvaluation
    from posterity.text.inference.shares import ClassShares
    from posterity.text.inference.training_report import TrainingReport

__version__ = "0.3.0"

__all__ = [
    "ABTest",
    "ABTests",
    "BaselineContrast",
    "Belief",
    "BeliefArray",
    "Between",
    "Categories",
    "Causes",
    "ClassShares",
    "Comparison",
    "ConvergenceWarning",
    "CrossValidation",
    "DataWarning",
    "Decision",
    "ElpdComparison",
    "Evaluation",
    "ExperimentWarning",
    "Explanation",
    "ExtrapolationWarning",
    "Fit",
    "Groups",
    "InputError",
    "LabelledBeliefs",
    "MarginalBeliefs",
    "MissingValueWarning",
    "ModelWarning",
    "MultiLabelEvaluation",
    "NaiveBayes",
    "NoAnswerError",
    "Plan",
    "PooledGroups",
    "PosterityWarning",
    "PriorWarning",
    "Rate",
    "Rates",
    "RowBeliefs",
    "Sensitivity",
    "SummaryStatistics",
    "Surface",
    "TextClassifier",
    "TrainingReport",
    "ab",
    "bayes",
    "categories",
    "compare",
    "derive",
    "difference",
    "fit",
    "fit_curve",
    "load",
    "merge_labels",
    "mixture",
    "plan",
    "rate",
    "ratio",
]

# Each part loads on first use, so that a fit never pays for numba, nor a classifier for SciPy.
_PARTS = {
    "belief": ("Belief", "derive", "difference", "ratio"),
    "belief.arrays": ("BeliefArray",),
    "belief.labelled": ("LabelledBeliefs",),
    "columns": ("Between", "merge_labels"),
    "counts.categories": ("Categories", "categories"),
    "counts.causes": ("Causes", "bayes"),
    "counts.experiments": ("ABTest", "ABTests", "Plan", "SummaryStatistics", "ab", "plan"),
    "counts.experiments.decision": ("Decision",),
    "counts.rates": ("Rate", "Rates", "rate"),
    "loading": ("load",),
    "measurements.api.comparing": ("compare",),
    "measurements.api.curve_fitting": ("fit_curve",),
    "measurements.api.fitting": ("fit", "mixture"),
    "measurements.estimands.means.marginal_beliefs": ("MarginalBeliefs",),
    "measurements.estimands.latent.pooled_groups": ("PooledGroups",),
    "measurements.estimands.rows.beliefs": ("RowBeliefs",),
    "measurements.posterior.surface": ("Surface",),
    "measurements.results.baseline": ("BaselineContrast",),
    "measurements.results.comparison": ("Comparison",),
    "measurements.results.cross_validation": ("CrossValidation",),
    "measurements.results.elpd_comparison": ("ElpdComparison",),
    "measurements.results.fit": ("Fit",),
    "measurements.results.groups": ("Groups",),
    "measurements.results.sensitivity": ("Sensitivity",),
    "text": ("NaiveBayes", "TextClassifier"),
    "text.inference.explanation": ("Explanation",),
    "text.inference.metrics": ("Evaluation",),
    "text.inference.multilabel_metrics": ("MultiLabelEvaluation",),
    "text.inference.shares": ("ClassShares",),
    "text.inference.training_report": ("TrainingReport",),
}

if not TYPE_CHECKING:  # a type checker would accept any misspelt name in a module that has __getattr__

    def __getattr__(name: str) -> object:
        for part, names in _PARTS.items():
            if name in names:
                globals()[name] = getattr(import_module(f"posterity.{part}"), name)
                return globals()[name]
        raise AttributeError(f"module 'posterity' has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__
