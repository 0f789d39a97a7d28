"""The posterior of one rate."""

import os
from collections.abc import Iterator
from dataclasses import KW_ONLY, dataclass, replace
from fractions import Fraction

import numpy as np

from posterity.belief import Belief, Beta, presentation
from posterity.belief.arrays import DelegatingBelief
from posterity.belief.base import IntervalKind, Size
from posterity.belief.successes import predict_successes
from posterity.counts.records import summarize_belief
from posterity.display import (
    Number,
    Page,
    Panel,
    Record,
    Table,
    format_estimate,
    format_number,
    format_probability,
    write_report,
)
from posterity.numerics import FloatOrArray


def format_open_probability(p: float, complement: float) -> Number:
    """Format a probability that is known to be neither 0 nor 1, even if it has underflowed."""
    return format_probability(max(p, 1e-300), max(complement, 1e-300)) if p > 1e-300 else Number("< 1e-298%")


@dataclass(frozen=True, eq=False, repr=False)
class Rate(DelegatingBelief[float]):
    """The belief about the probability that a trial succeeds.

    Attributes:
        posterior: the distribution itself; a `Beta` with `a` and `b`, if the prior was one.
        prior: the prior, in words.
    """

    posterior: Belief
    successes: int
    trials: int
    prior: str
    _: KW_ONLY
    name: str = "rate"
    percent: bool = True

    @property
    def is_discrete(self) -> bool:  # type: ignore[override]
        """Whether the posterior is discrete, as it is under a discrete prior."""
        return self.posterior.is_discrete

    @property
    def nodes(self) -> tuple[np.ndarray, np.ndarray]:
        return self.posterior.nodes

    def support(self) -> tuple[float, float]:
        """Return the lower and upper bound of the support."""
        return self.posterior.support()

    def cdf_and_sf(self, x: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        return self.posterior.cdf_and_sf(x)

    def approximate_quantiles(self, scores: np.ndarray) -> np.ndarray:
        return self.posterior.approximate_quantiles(scores)

    def call_method(self, method: str, **options: object) -> FloatOrArray:
        return getattr(self.posterior, method)(**options)

    def call_method_at(self, method: str, x: np.ndarray) -> FloatOrArray:
        return getattr(self.posterior, method)(x)

    def get_trapezoid_rule(self) -> tuple[np.ndarray, np.ndarray] | None:
        return self.posterior.get_trapezoid_rule() if isinstance(self.posterior, Beta) else None

    def _draw_samples(self, size: Size, generator: np.random.Generator) -> FloatOrArray:
        return self.posterior.rvs(size, rng=generator)

    def next(self, trials: int = 1) -> Belief:
        """Return the posterior predictive distribution of the number of successes.

        Args:
            trials: the number of further trials.
        """
        return predict_successes(trials, replace(self.posterior, origin=self.origin, warnings=self.warnings))

    def to_dict(
        self,
        level: float = 0.95,
        kind: IntervalKind = "central",
        above: float | None = None,
        next_trials: int | None = None,
    ) -> Record:
        """Return the result as plain data, as in the command's JSON.

        `above` adds the probability of a higher rate, and `next_trials` a posterior predictive count.
        """
        record: Record = {
            "successes": self.successes,
            "trials": self.trials,
            "prior": self.prior,
            "level": level,
        }
        record |= summarize_belief(self, level, kind)
        if next_trials is not None:
            record["next"] = {"trials": next_trials, **summarize_belief(self.next(next_trials), level, kind)}
        if above is not None:
            record["above"] = {"rate": above, "probability": self.sf(above)}
        return record | {"warnings": list(self.warnings)}

    def build_page(
        self,
        level: float = 0.95,
        kind: IntervalKind = "central",
        above: float | None = None,
        next_trials: int | None = None,
    ) -> Page:
        median, limits = format_estimate(self.median(), *self.interval(level, kind=kind), percent=True)
        heading = ("" if kind == "central" else "shortest ") + presentation.format_headings(level)[1]
        table = Table(
            ["", "median", heading, ""], [[self.name, median, limits, presentation.build_sketch(self)]]
        )
        mean, posterior = self.mean(), self.posterior
        # Near 1, the mean has too few digits to give its complement.
        failure_probability = (
            posterior.b / (posterior.a + posterior.b) if isinstance(posterior, Beta) else 1 - mean
        )
        next_success = format_open_probability(mean, failure_probability)
        if fraction := self._format_mean_fraction():
            next_success = Number(f"{fraction} ({next_success})")
        tables = [table]
        notes = [
            f"Probability that the next trial fails: {format_open_probability(failure_probability, mean)}.",
            f"Prior: {self.prior}.",
        ]
        if next_trials is not None:
            prediction = self.next(next_trials)
            quantiles = prediction.median(), *prediction.interval(level, kind=kind)
            cells = presentation.format_quantiles(quantiles, level, discrete=True)
            row = [prediction.name, *cells, presentation.build_sketch(prediction)]
            tables.append(Table(["", "median", heading, ""], [row]))
        if above is not None:
            exceedance = format_open_probability(self.sf(above), self.cdf(above))
            notes.insert(
                0,
                f"Probability that the rate is above {format_number(100 * above, digits=12)}%: {exceedance}.",
            )
        return Page(
            f"Rate from {self.successes:,} of {self.trials:,}: "
            f"the next trial succeeds with probability {next_success}",
            f"The rate is about {median} ({heading}: {limits}).",
            tables,
            notes,
            self.warnings,
            f"posterity.rate({self.successes}, {self.trials}), with the prior given above",
        )

    def build_figures(self, level: float = 0.95) -> Iterator[Panel]:
        """Yield the figures of a report."""
        yield presentation.build_panel(self, level, title=f"Rate from {self.successes:,} of {self.trials:,}")

    def report(self, path: str | os.PathLike[str]) -> None:
        """Write the answer and its plot as one self-contained HTML page."""
        write_report(path, self.build_page(), self.build_figures())

    def _format_mean_fraction(self) -> str:
        """Return the rule of succession as a fraction, if the prior's shapes are whole numbers or halves."""
        if not isinstance(self.posterior, Beta):
            return ""
        a, b = Fraction(self.posterior.a), Fraction(self.posterior.b)
        mean = a / (a + b)
        return f"{mean.numerator:,}/{mean.denominator:,}" if max(a.denominator, b.denominator) <= 2 else ""
