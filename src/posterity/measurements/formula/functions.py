"""The functions that a formula may call, beside mathematical ones, and the values that they give."""

from collections.abc import Sequence
from functools import cache
from types import SimpleNamespace
from typing import Any, NamedTuple

import numpy as np

from posterity.columns import Between, ColumnKind, ColumnLike, Label, encode_labels, infer_kind, read_numbers
from posterity.errors import InputError, Message, Option, RowError
from posterity.expressions import FUNCTIONS
from posterity.measurements.formula.variables import Labels

BASES = ("poly", "bs", "cr", "cs", "cc")
RESPONSE_CALLS = ("Between", "Surv", "cbind")

_TRANSFORMS = ("center", "scale", "standardize", *BASES, "Treatment", "Sum", "Helmert", "Diff", "Poly")
_CONTRASTS = ("treatment", "sum", "helmert", "diff", "poly", "SAS")

CALLS = ("I", "C", "offset", *RESPONSE_CALLS, *_TRANSFORMS, *(f"contr.{name}" for name in _CONTRASTS))


class CodedLabels(NamedTuple):
    """What `C(...)` gives."""

    labels: Labels
    contrasts: Any = None
    levels: Sequence[Label] | None = None


class BinomialCounts(NamedTuple):
    """What `cbind(successes, failures)` gives."""

    successes: np.ndarray
    trials: np.ndarray


class ComparableDays(np.ndarray):
    """Dates as days since 1970, which a formula can compare with a date in quotes."""

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **options: Any) -> Any:
        operands = (_parse_date(item) if isinstance(item, str) else np.asarray(item) for item in inputs)
        return getattr(ufunc, method)(*operands, **options)


@cache
def get_namespace() -> dict[str, Any]:
    from formulaic.transforms import TRANSFORMS

    transforms = {name: TRANSFORMS[name] for name in (*_TRANSFORMS, "I", "contr")}
    return {
        **FUNCTIONS,
        **transforms,
        "np": SimpleNamespace(**FUNCTIONS, pi=np.pi),
        "C": _build_categorical,
        "offset": _build_offset,
        "Between": Between,
        "Surv": _build_survival_limits,
        "cbind": _build_binomial_counts,
    }


def _parse_date(text: str) -> float:
    if infer_kind([text]) is not ColumnKind.DATE:
        raise InputError(f'{text!r:.40} is not a date; write one such as "2021-03-14"')
    return float(read_numbers([text], "the date")[0])


def _build_categorical(
    values: ColumnLike, contrasts: Any = None, *, levels: Sequence[Label] | None = None
) -> CodedLabels:
    """A level in place of `contrasts` is the reference level."""
    if isinstance(contrasts, str | int | float):
        contrasts = get_namespace()["Treatment"](contrasts)
    if isinstance(values, CodedLabels):
        return CodedLabels(values.labels, contrasts or values.contrasts, levels or values.levels)
    labels = values if isinstance(values, Labels) else Labels(*encode_labels(values, "C"))
    return CodedLabels(labels, contrasts, levels)


def _build_offset(values: np.ndarray) -> np.ndarray:
    return 1.0 * values


def _build_binomial_counts(successes: np.ndarray, failures: np.ndarray, /) -> BinomialCounts:
    return BinomialCounts(1.0 * successes, 1.0 * successes + failures)


def _build_survival_limits(
    time: np.ndarray, event: np.ndarray | Labels | float = 1.0, *extra_arguments: object, **options: object
) -> Between:
    if extra_arguments or options:
        cause = "Surv takes a time and an event; for values within limits write Between(low, high), and "
        raise InputError(Message(cause, "for late entry give ", Option("truncated", ("start", None))))
    if isinstance(event, Labels):
        example = f"Surv(time, status == {event.distinct[0]!r:.40})"
        raise InputError(f"the event of Surv holds words; say which means a failure, as in {example}")
    if (is_invalid := np.atleast_1d((event != 0) & (event != 1) & ~np.isnan(event))).any():
        remedy = "for other codes say which means a failure, as in Surv(time, status == 2)"
        raise RowError(f"the event of Surv must be 0 or 1; {remedy}", int(is_invalid.argmax()))
    return Between(np.where(event == 1, time, np.nextafter(time, np.inf)), np.where(event == 1, time, np.inf))
