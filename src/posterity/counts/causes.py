"""Bayes' rule over named causes."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from posterity import columns
from posterity.columns import Label
from posterity.counts.rates.result import format_open_probability
from posterity.display import (
    Intervals,
    Number,
    Page,
    Panel,
    Printable,
    Record,
    Table,
    build_data_frame,
    draw_figure,
    format_number,
)
from posterity.errors import InputError, Message, NoAnswerError, RowError, format_names, warn

if TYPE_CHECKING:
    import polars as pl
    from matplotlib.axes import Axes


def bayes(
    prior: Mapping[Label, float] | Causes, *likelihoods: Mapping[Label, float], log: bool = False
) -> Causes:
    """Weigh causes by Bayes' rule.

    Args:
        prior: each cause's probability, or weights in proportion to it; or an earlier answer.
        likelihoods: for each independent observation, its probability or density under each cause.
        log: the likelihoods are given as natural logarithms.

    Raises:
        NoAnswerError: the observations are impossible under every cause that the prior allows.

    >>> round(bayes({"a": 0.5, "b": 0.5}, {"a": 0.9, "b": 0.2}).evidence, 2)
    0.55
    """
    if isinstance(prior, Causes):
        causes, log_prior = prior.causes, prior._log_posterior
    else:
        causes = tuple(prior) if isinstance(prior, Mapping) else ()
        log_prior = _parse_log_values([prior], causes, "the prior", False)[:, 0]
        if not np.isfinite(log_prior).any():
            raise InputError("the prior must give some cause a probability above zero")
        log_prior = _normalize_logs(log_prior)[0]
    log_likelihood = _parse_log_values(likelihoods, causes, "likelihood {}", log).sum(axis=1)
    if not np.isfinite(log_prior + log_likelihood).any():
        raise NoAnswerError(
            "no cause that the prior allows could give these observations; add one that could"
        )
    log_posterior, log_evidence = _normalize_logs(log_prior + log_likelihood)
    warnings = _check_zero_priors(
        [cause for cause, value in zip(causes, log_prior, strict=True) if value == -np.inf]
    )
    warn(warnings)
    return Causes(causes, log_evidence, warnings, log_prior, log_posterior)


@dataclass(frozen=True, eq=False, repr=False)
class Causes(Printable):
    """How probable each cause is after the observations.

    Attributes:
        log_evidence: the logarithm of `evidence`, which survives where that underflows.
    """

    causes: tuple[Label, ...]
    log_evidence: float
    warnings: tuple[str, ...]
    _log_prior: np.ndarray
    _log_posterior: np.ndarray

    @property
    def prior(self) -> dict[Label, float]:
        """The prior probability of each cause."""
        return self._key_by_cause(np.exp(self._log_prior))

    @property
    def posterior(self) -> dict[Label, float]:
        """The posterior probability of each cause."""
        return self._key_by_cause(np.exp(self._log_posterior))

    @property
    def log_posterior(self) -> dict[Label, float]:
        """The natural logarithm of each posterior probability, which does not underflow."""
        return self._key_by_cause(self._log_posterior)

    @property
    def evidence(self) -> float:
        """The marginal likelihood: the total probability of the observations, over all causes."""
        with np.errstate(over="ignore"):
            return float(np.exp(self.log_evidence))

    def update(self, *likelihoods: Mapping[Label, float], log: bool = False) -> Causes:
        """Return the posterior after further observations; its evidence is that of the new ones."""
        return bayes(self, *likelihoods, log=log)

    def table(self) -> pl.DataFrame:
        """Return a row for each cause, with its prior and posterior probability."""
        proportions = {"prior": np.exp(self._log_prior), "posterior": np.exp(self._log_posterior)}
        return build_data_frame({"cause": self.causes, **proportions})

    def to_dict(self) -> Record:
        """Return the result as plain data, as in the command's JSON."""
        names = "prior", "posterior", "log_posterior", "evidence", "log_evidence"
        return {name: getattr(self, name) for name in names} | {"warnings": list(self.warnings)}

    def build_page(self) -> Page:
        order = np.argsort(-self._log_posterior, kind="stable")[:40]
        rows = [
            [
                str(self.causes[index]),
                _format_log_probability(self._log_prior, index),
                _format_log_probability(self._log_posterior, index),
            ]
            for index in order
        ]
        is_representable = abs(self.log_evidence) < 690
        evidence = (
            format_number(self.evidence, digits=4)
            if is_representable
            else f"exp({format_number(self.log_evidence)})"
        )
        return Page(
            "Bayes' rule",
            f"The likeliest cause is {rows[0][0]}, with probability {rows[0][2]}.",
            [Table(["cause", "prior", "posterior"], rows, omitted=len(self.causes) - len(rows))],
            [f"Total probability of the observations: {evidence}."],
            self.warnings,
        )

    def build_panel(self) -> Panel:
        """Return what `plot` draws."""
        order = np.argsort(-self._log_posterior, kind="stable")
        before, after = np.exp(self._log_prior[order]), np.exp(self._log_posterior[order])
        limits = np.minimum(before, after), np.maximum(before, after)
        mark = Intervals(
            [self.causes[index] for index in order], after, *limits, "posterior", 0, before, "prior"
        )
        return Panel([mark], "How the observations moved each cause", "probability", xpercent=True)

    def plot(self, *, ax: Axes | None = None) -> Axes:
        """Draw each cause's move from its prior to its posterior, and return the matplotlib axes."""
        return draw_figure(self.build_panel(), ax)

    def _key_by_cause(self, values: np.ndarray) -> dict[Label, float]:
        return dict(zip(self.causes, values.tolist(), strict=True))


def _parse_log_values(
    mappings: Sequence[Mapping[Label, float]], causes: tuple[Label, ...], name: str, is_log_scale: bool
) -> np.ndarray:
    """Return a row of logarithms for each cause; errors put the mapping's number into `name`."""
    cause_set = set(causes)
    for count, mapping in enumerate(mappings, 1):
        if not (isinstance(mapping, Mapping) and cause_set and mapping.keys() == cause_set):
            raise InputError(f"{name.format(count)} {_describe_mismatch(mapping, causes)}")
    try:
        values = columns.read_numbers([mapping[cause] for cause in causes for mapping in mappings], "it")
        is_valid = values < 1e300 if is_log_scale else (values >= 0) & (values < np.inf)
        if not is_valid.all():
            kind = "a logarithm" if is_log_scale else "a finite number, 0 or more"
            raise RowError(f"it must be {kind}, but is {values[is_valid.argmin()]:g}", int(is_valid.argmin()))
    except RowError as error:
        cause, count = divmod(error.row, len(mappings))
        raise InputError(f"{name.format(count + 1)} of the cause {causes[cause]!r}: {error.reason}") from None
    with np.errstate(divide="ignore"):
        return (values if is_log_scale else np.log(values)).reshape(len(causes), -1)


def _describe_mismatch(mapping: object, causes: tuple[Label, ...]) -> str:
    if not isinstance(mapping, Mapping) or not mapping:
        return f"must map each cause to a number, like {{'a': 0.9, 'b': 0.2}}, not {mapping!r:.60}"
    if missing_causes := [cause for cause in causes if cause not in mapping]:
        return f"has no value for the cause {missing_causes[0]!r}; give 0 if it rules that cause out"
    extra = next(cause for cause in mapping if cause not in causes)
    return f"names the cause {extra!r}, which the prior lacks; add it there"


def _normalize_logs(logs: np.ndarray) -> tuple[np.ndarray, float]:
    """Return the logarithms of the proportions, and of the total."""
    shifted = logs - logs.max()
    log_sum = np.log1p(np.exp(np.delete(shifted, shifted.argmax())).sum())
    return shifted - log_sum, float(logs.max() + log_sum)


def _check_zero_priors(ruled_out: list[Label]) -> tuple[str, ...]:
    if not ruled_out:
        return ()
    names = format_names(map(repr, ruled_out))
    return (
        Message(
            f"the prior of {names} is zero, which no evidence can overturn (Cromwell's rule); "
            "give a small probability to whatever is not logically impossible",
            code="zero_prior",
        ),
    )


def _format_log_probability(logs: np.ndarray, index: int) -> Number:
    other_logs = np.delete(logs, index)
    if logs[index] == -np.inf or not np.isfinite(other_logs).any():
        return Number("0%" if logs[index] == -np.inf else "100%")
    return format_open_probability(np.exp(logs[index]), np.exp(other_logs).sum())
