"""Input that is not a log of rows: counts, samples and summary statistics of each arm."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from posterity import columns
from posterity.columns import ColumnLike, Floats, Label
from posterity.counts.experiments.moments import CellMoments
from posterity.counts.experiments.rows import CellKey, MetricProfile, check_magnitude, encode_cells
from posterity.counts.rates.totals import is_pair, is_scalar, parse_named_counts, parse_whole_numbers
from posterity.errors import InputError, RowError
from posterity.partitions import reduce_partitions

MIN_SAMPLE_SIZE = 3  # two values are read as (successes, trials)


@dataclass(frozen=True)
class SummaryStatistics:
    """The mean, sample standard deviation and size of a sample, as input to `ab`.

    Each field is a number for one arm, or, with `by=`, a column with a row per sample.
    """

    mean: ColumnLike
    sd: ColumnLike
    n: ColumnLike


def parse_statistics(metric: ColumnLike) -> SummaryStatistics | None:
    """Return the summary statistics in `metric` as three columns, or None if it holds observations."""
    if isinstance(metric, SummaryStatistics):
        return metric
    if not (isinstance(metric, list | tuple) and metric and isinstance(metric[0], SummaryStatistics)):
        return None
    if not all(isinstance(sample, SummaryStatistics) for sample in metric):
        raise InputError("give every arm as SummaryStatistics, or none")
    return SummaryStatistics(
        **{name: [getattr(sample, name) for sample in metric] for name in ("mean", "sd", "n")}
    )


def summarize_statistics(
    metrics: Mapping[str, SummaryStatistics],
    by: ColumnLike,
    segment: ColumnLike = None,
    strata: ColumnLike = None,
) -> CellMoments:
    """Pool the samples that share a cell."""
    fields = {name: dict(vars(statistics)) for name, statistics in metrics.items()}
    return reduce_partitions(_summarize_samples, metrics=fields, by=by, segment=segment, strata=strata)


def summarize_arm_mapping(arms: Mapping[Label, ColumnLike]) -> CellMoments | None:
    """Return the moments of arms given as counts or summary statistics; None if they are given as values."""
    labels, inputs = list(arms), list(arms.values())
    cells = [CellKey(label) for label in labels]
    if any(isinstance(arm, SummaryStatistics) for arm in inputs):
        inputs.sort(key=lambda arm: not isinstance(arm, SummaryStatistics))  # so that a mixture is refused
        statistics = parse_statistics(inputs)
        assert statistics is not None
        indices = np.arange(len(labels))
        try:
            return summarize_statistics({"": statistics}, indices).regroup(indices, cells)
        except RowError as error:
            raise InputError(f"arm {labels[error.row]!r}: {error.reason}") from None
    if any(is_pair(arm) or is_scalar(arm) for arm in inputs):
        counts = parse_named_counts(arms, "arm")
        profile = MetricProfile(is_rate=True, minimum=0, maximum=1)
        return CellMoments.from_counts(cells, [profile], counts.successes[:, None], counts.trials[:, None])
    for label, arm in arms.items():
        if isinstance(arm, Mapping):
            raise InputError(
                f"arm {label!r} is a mapping; give posterity.SummaryStatistics(mean=, sd=, n=), "
                "a pair (successes, trials), or a list of values"
            )
        if isinstance(arm, tuple) and len(arm) == 3:
            mean, sd, n = arm
            raise InputError(
                f"arm {label!r} is a tuple of three numbers, which is ambiguous; write "
                f"posterity.SummaryStatistics(mean={mean}, sd={sd}, n={n}) for a summary, or the list "
                f"[{mean}, {sd}, {n}] for three measurements"
            )
    return None


def get_metric_unit(metric: ColumnLike) -> object:
    """Return the unit of a column, or of the first sample that has one in a mapping of arms; else None."""
    samples = metric.values() if isinstance(metric, Mapping) else [metric]
    units = (columns.get_unit(sample) for sample in samples if not is_pair(sample) and not is_scalar(sample))
    return next((unit for unit in units if unit is not None), None)


def stack_samples(arms: Mapping[Label, ColumnLike]) -> tuple[Floats, np.ndarray]:
    """Return the values of all arms as one column, and the column of their arms."""
    if any(map(columns.is_missing, arms)):
        raise InputError("the name of an arm cannot be None or NaN; give each arm a name")
    unit, names = get_metric_unit(arms), [f"arm {label!r}" for label in arms]
    samples = [
        columns.read_outcomes(columns.convert_unit(values, unit, name), name).values
        for name, values in zip(names, arms.values(), strict=True)
    ]
    if min(map(len, samples)) < MIN_SAMPLE_SIZE:
        raise InputError("give every arm as a pair of counts (successes, trials), or as three values or more")
    return np.concatenate(samples), np.repeat(np.fromiter(arms, object), list(map(len, samples)))


def _summarize_samples(
    metrics: Mapping[str, Mapping[str, ColumnLike]], by: ColumnLike, segment: ColumnLike, strata: ColumnLike
) -> CellMoments:
    cell_codes, cells = encode_cells(by, segment, strata)
    profiles, sums = [], []
    for fields in metrics.values():
        mean, sd = columns.read_numbers(fields["mean"], "mean"), columns.read_numbers(fields["sd"], "sd")
        size = parse_whole_numbers(fields["n"], "n")
        columns.check_same_length(by=cell_codes, mean=mean, sd=sd, n=size)
        sd = np.where(size == 1, np.nan_to_num(sd), sd)  # one value has no standard deviation
        for name, values in ("mean", mean), ("sd", sd), ("n", size):
            check_magnitude(name, values)
            if (is_missing := np.isnan(values) & (size != 0)).any():
                raise RowError(f"{name} is missing; a summary needs mean, sd and n", int(is_missing.argmax()))
        if (sd < 0).any():
            raise RowError(f"sd must be 0 or more, but is {np.nanmin(sd):g}", int(np.nanargmin(sd)))
        means = mean[size > 0]
        extent = float(means.min(initial=np.inf)), float(means.max(initial=-np.inf))
        profiles.append(MetricProfile(False, *extent, missing_count=int((cell_codes < 0).sum())))
        sums.append(np.where(size > 0, [size, size * mean, (size - 1) * sd**2, 0 * size], 0))
    samples = CellMoments.from_statistics(
        [CellKey(None)] * len(cell_codes), profiles, *np.stack(sums, axis=-1)
    )
    return samples.regroup(cell_codes, cells)
