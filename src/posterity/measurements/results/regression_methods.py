"""The methods that report a fit with predictors: marginal means, contrasts, slopes and tests."""

from __future__ import annotations

from collections.abc import Hashable, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any, Unpack, overload

from posterity.belief import Belief, check_level
from posterity.columns import CellValue
from posterity.display import build_data_frame
from posterity.display.progress import with_progress
from posterity.errors import NoAnswerError
from posterity.measurements.estimands.derived_statistics import compute_r_squared, estimate_hazard_ratios
from posterity.measurements.estimands.fitted import Fitted
from posterity.measurements.estimands.latent import heterogeneity
from posterity.measurements.estimands.means.marginal_beliefs import MarginalBeliefs
from posterity.measurements.estimands.quantities import RandomEffects
from posterity.measurements.estimands.term_tests import TermTest, compute_term_tests
from posterity.measurements.results.options import AveragingOptions, ContrastKind, RowWeighting
from posterity.numerics import FloatOrArray

if TYPE_CHECKING:
    import polars as pl


@dataclass(frozen=True, eq=False, repr=False)
class RegressionMethods(Fitted):
    def estimate_means(
        self,
        column: str,
        *,
        by: str | None = None,
        at: Mapping[str, object] | None = None,
        weights: RowWeighting = "observed",
        outcome: Hashable = None,
        random_effects: RandomEffects | None = None,
    ) -> MarginalBeliefs:
        """Return the estimated marginal means: by level, the mean response with `column` set to that level.

        Args:
            column: the predictor.
            by: another predictor, whose levels split the rows. A label is then `(level, level of by)`.
            at: values at which other columns are held; for `column` or `by`, a list of the values to report.
            weights: "observed" averages over the rows of the data. "equal" averages over all combinations
                of the factors' levels, with numeric predictors at their means.
            outcome: a level of an ordinal or categorical response, whose probability replaces the mean.
            random_effects: as for `mean`.
        """
        from posterity.measurements.estimands.means.marginal import MarginalRequest

        return MarginalRequest(self, column, by, at, weights, outcome, random_effects).estimate_means()

    def estimate_contrasts(
        self,
        column: str,
        *,
        kind: ContrastKind = "difference",
        baseline: Hashable = None,
        by: str | None = None,
        at: Mapping[str, object] | None = None,
        weights: RowWeighting = "observed",
        outcome: Hashable = None,
        random_effects: RandomEffects | None = None,
    ) -> MarginalBeliefs:
        """Return the pairwise contrasts of `estimate_means`, whose other options it takes.

        Args:
            column: the predictor.
            kind: "difference" makes `[b, a]` b minus a, and "ratio" b over a.
            baseline: list only the contrasts against this level. Any ordered pair can be indexed.
        """
        from posterity.measurements.estimands.means.marginal import MarginalRequest

        return MarginalRequest(self, column, by, at, weights, outcome, random_effects).estimate_contrasts(
            kind, baseline
        )

    @overload
    def estimate_slopes(
        self,
        column: str,
        *,
        by: None = None,
        at: Mapping[str, CellValue] | None = None,
        **options: Unpack[AveragingOptions],
    ) -> Belief: ...
    @overload
    def estimate_slopes(
        self,
        column: str,
        *,
        by: str,
        at: Mapping[str, object] | None = None,
        **options: Unpack[AveragingOptions],
    ) -> MarginalBeliefs: ...
    @overload
    def estimate_slopes(
        self, column: str, *, by: None = None, at: Mapping[str, object], **options: Unpack[AveragingOptions]
    ) -> Any: ...
    def estimate_slopes(
        self,
        column: str,
        *,
        by: str | None = None,
        at: Mapping[str, object] | None = None,
        weights: RowWeighting = "observed",
        outcome: Hashable = None,
        random_effects: RandomEffects | None = None,
    ) -> Belief[FloatOrArray]:
        """Return the average marginal effect: the mean derivative of the mean response by `column`.

        The options are those of `estimate_means`.

        Returns:
            A `Belief`; with `by`, or a list for `column` in `at`, `MarginalBeliefs` with one for each value.
        """
        from posterity.measurements.estimands.means.marginal import MarginalRequest

        return MarginalRequest(self, column, by, at, weights, outcome, random_effects).estimate_slopes()

    def estimate_hazard_ratios(self) -> MarginalBeliefs:
        """Return by coefficient the hazard ratio per unit of its column (Weibull or exponential)."""
        return estimate_hazard_ratios(self)

    @with_progress("Integrating the random effects")
    def get_random_effects(self, factor: str | None = None, level: float = 0.95) -> pl.DataFrame:
        """Return a row for each level of a grouping factor and each of its effects, with a credible interval.

        Args:
            factor: the grouping factor. Without it the table lists every one, named in its first column.
            level: the probability of the credible intervals.

        Raises:
            NoAnswerError: if the model has no random effects.
        """
        return build_data_frame(self.level_beliefs.build_columns(factor, level))

    def estimate_icc(self, factor: str | None = None, *, at: Mapping[str, object] | None = None) -> Belief:
        """Return the intraclass correlation: that of two rows in one level of `factor`, or of every factor.

        Args:
            at: the row, where the variances depend on it. Those of random slopes are otherwise averaged
                over the observed rows.
        """
        return heterogeneity.estimate_icc(self, factor, at)

    def estimate_i_squared(self) -> Belief:
        """Return I squared of a meta-analysis: the fraction of a typical variance due to heterogeneity."""
        return heterogeneity.estimate_i_squared(self)

    def predict_coefficient(self, name: str) -> Belief:
        """Return a coefficient plus its random effect in a new group, which gives its prediction interval."""
        return heterogeneity.predict_coefficient(self, name)

    def test_terms(self) -> pl.DataFrame:
        """Return a type II test per term: F for a normal linear model, and otherwise the likelihood ratio."""
        columns = zip(*compute_term_tests(self).tests, strict=True)
        return build_data_frame(dict(zip(TermTest._fields, columns, strict=True)))

    @cached_property
    def r_squared(self) -> float | None:
        """The fraction of the responses' variance that the fitted means explain, at the MLE.

        None without predictors, without a finite mean, or with censoring, truncation or a threshold.
        """
        return compute_r_squared(self)

    @with_progress("Averaging over the rows")
    def effects(self, level: float = 0.95) -> pl.DataFrame:
        """Return a row per change in a formula's predictor, with its difference or ratio."""
        from posterity.measurements.estimands.means.effects import compute_effects

        check_level(level)
        if not (formulas := self.specification.formulas):
            raise NoAnswerError('effects are those of predictors; fit a formula such as "y ~ x"')
        effects = compute_effects(self, formulas, level)
        table = {name: [getattr(effect, name) for effect in effects] for name in ("change", "target")}
        table["kind"] = ["ratio" if effect.is_ratio else "difference" for effect in effects]
        table |= {name: [getattr(effect, name) for effect in effects] for name in ("median", "low", "high")}
        return build_data_frame(table)
