"""The ranking of fits that the user has made, of any kinds, to the same rows."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass

import numpy as np

from posterity.columns import ColumnLike, Label
from posterity.display import Figure
from posterity.errors import InputError, NoAnswerError, warn
from posterity.measurements.results.comparison import Comparison, compute_aicc
from posterity.measurements.results.fit import Fit
from posterity.measurements.results.ranking import find_invalid_aicc_reason


@dataclass(frozen=True, eq=False, repr=False)
class FitComparison(Comparison[Label]):
    """Finished fits ranked by AICc. Each goes by its index in the user's list, or by its key."""

    _labels: tuple[Label, ...]
    noun = "model"

    @property
    def fits(self) -> dict[Label, Fit]:
        return dict(zip(self._labels, self._fits, strict=True))

    def build_columns(self) -> dict[str, ColumnLike]:
        """Return the table's columns: `fit` holds the index or key, and `family` describes the model."""
        columns = super().build_columns()
        return {"fit": columns["family"]} | columns | {"family": list(map(_describe_model, self._fits))}

    def format_label(self, label: Label) -> str:
        return f"{label} ({_describe_model(self.fits[label])})" if label in self.fits else str(label)

    def build_figures(self, *, name: str = "") -> Iterator[Figure]:
        yield self.build_weight_figure()

    def _format_call(self) -> str:
        return "po.compare(fits)"


def compare_fits(fits: Mapping[Label, Fit]) -> FitComparison:
    """Rank `fits`.

    Raises:
        InputError: unless they are fits of the same values.
    """
    for label in (label for label, fit in fits.items() if fit.specification.weight_type == "sampling"):
        raise InputError(f"the fit {label!r} has sampling weights, and so no AIC; use its test_terms()")
    (first_label, first), *other_fits = fits.items()
    for label, fit in other_fits:
        pair = f"the fits {first_label!r} and {label!r}"
        if fit.model.family.discrete != first.model.family.discrete:
            raise InputError(f"of {pair}, only one is of counts, which cannot be ranked against a density")
        if fit.specification.threshold != first.specification.threshold:
            raise InputError(f"{pair} have different thresholds, so their likelihoods cannot be compared")
        if not np.isclose(fit.n, first.n, rtol=1e-9):
            raise InputError(
                f"{pair} have {first.n:,} and {fit.n:,} rows, so their likelihoods cannot be compared; "
                "fit both to the rows that have a value in every column of either"
            )
        if not fit.data_summary.has_same_response(first.data_summary):
            raise InputError(
                f"{pair} are of different values, so their likelihoods cannot be compared; in place of a "
                "transformed response, use a family such as lognormal"
            )
    with np.errstate(all="ignore"):
        reasons = {label: reason for label, fit in fits.items() if (reason := find_invalid_aicc_reason(fit))}
    labels = sorted(
        (label for label in fits if label not in reasons), key=lambda label: compute_aicc(fits[label])
    )
    if not labels:
        raise NoAnswerError(f"none of the fits can be ranked; of the first, {reasons[first_label]}")
    result = FitComparison(tuple(fits[label] for label in labels), tuple(reasons.items()), tuple(labels))
    warn(result.warnings)
    return result


def _describe_model(fit: Fit) -> str:
    specification = fit.specification
    terms = [specification.curve.function.formula or "curve"] if specification.curve else []
    terms += [*fit.formulas, *["pooled"] * fit.is_pooled]
    return ": ".join(filter(None, [specification.family.name, "; ".join(terms)]))
