"""Find the threshold on a label's probability that meets a target for precision or recall.

The bounds are one-sided Clopper-Pearson bounds, so a small sample gives a cautious threshold or none.
"""

import math
from functools import partial
from numbers import Real

import numpy as np

from posterity.columns import ColumnLike, Label, TableLike
from posterity.display import format_quantity
from posterity.errors import InputError, Message, NoAnswerError, Option, warn
from posterity.text.features.overlap import TrainingFilter
from posterity.text.inference.evaluation import get_indicators, reduce_labelled_rows
from posterity.text.inference.predictor import BasePredictor
from posterity.text.inputs.batch import Cells, InputSchema, LabelledRows
from posterity.text.kernels.compilation import Floats, Ints, Mask

_ERROR_RATE = 0.05


def find_threshold(
    predictor: BasePredictor,
    schema: InputSchema,
    training_filter: TrainingFilter,
    X: TableLike,
    y: ColumnLike,
    label: Label,
    precision: float | None,
    recall: float | None,
) -> float:
    if (precision is None) == (recall is None):
        raise InputError(Message("give either ", Option("precision"), " or ", Option("recall")))
    metric, target = ("recall", recall) if precision is None else ("precision", precision)
    if not isinstance(target, Real) or not 0 < float(target) < 1:
        raise InputError(f"{metric} must be above 0 and below 1, such as 0.95, not {target!r:.60}")
    collect = partial(_collect_scores, predictor, predictor.find_label(label))
    parts, diagnostics = reduce_labelled_rows(collect, predictor, schema, X, y)
    warn(diagnostics.get_warnings(training_filter))
    probabilities, is_positive = map(np.concatenate, zip(*parts, strict=True))
    return select_threshold(probabilities, is_positive, metric, float(target), label)


def select_threshold(
    probabilities: Floats, is_positive: Mask, metric: str, target: float, label: Label
) -> float:
    """Return the lowest threshold whose bound on precision meets `target`, or the highest for recall."""
    thresholds, inverse = np.unique(probabilities, return_inverse=True)
    selected, correct = (
        np.cumsum(np.bincount(inverse, amounts)[::-1])[::-1] for amounts in (None, is_positive)
    )
    trials = selected if metric == "precision" else np.full(len(thresholds), correct[0])
    # A bound is below its estimate, so only these can meet the target.
    candidates = np.flatnonzero(correct > target * trials)
    is_met = _compute_p_values(correct[candidates], trials[candidates], target) <= _ERROR_RATE
    if is_met.any():
        return float(thresholds[candidates[is_met][0 if metric == "precision" else -1]])
    required = math.ceil(math.log(_ERROR_RATE) / math.log(target))
    reason = f"no threshold for {label!r:.60} has a {metric} of {target:g} with 95% confidence"
    if correct[0] < required:
        raise NoAnswerError(
            f"{reason}: that takes at least {required:,} rows with the label, and the data have "
            f"{format_quantity(int(correct[0]), 'such row')}; label more rows, or lower the target"
        )
    raise NoAnswerError(
        f"{reason}: the best lower bound is {_compute_best_bound(correct, trials):.3g}; lower the target, or "
        "improve the model"
    )


def _collect_scores(
    predictor: BasePredictor, label_index: int, rows: LabelledRows, span: slice, cells: Cells
) -> list[tuple[Floats, Mask]]:
    label = predictor.classes[[label_index]].tolist()
    if predictor.is_multilabel:
        is_positive = get_indicators(rows, span, label)[0][:, 0]
    else:
        is_positive = rows._replace(codes=rows.codes[span]).find_classes(label) == 0
    return [(predictor.predict_probabilities(cells)[:, label_index].copy(), is_positive)]


def _compute_p_values(successes: Floats | Ints, trials: Floats | Ints, rate: float) -> Floats:
    """Return the binomial probability of at least this many successes."""
    from scipy.special import betainc

    return betainc(successes, trials - successes + 1, rate)


def _compute_best_bound(successes: Floats | Ints, trials: Floats | Ints) -> float:
    from scipy.special import betaincinv

    counts, first = np.unique(successes[::-1], return_index=True)  # for each count, its fewest trials
    return float(np.nanmax(betaincinv(counts, trials[::-1][first] - counts + 1, _ERROR_RATE)))
