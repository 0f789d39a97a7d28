"""`plan`: the sample size of a test, in advance."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from math import ceil, inf, isfinite
from numbers import Integral, Real

import numpy as np

from posterity.columns import Floats, Label
from posterity.counts.experiments.checks import parse_split
from posterity.counts.experiments.formatting import format_count, format_percentage
from posterity.counts.experiments.options import find_default_baseline
from posterity.counts.experiments.power import DEFAULT_POWER, DEFAULT_PROB_BEST, PowerAnalysis
from posterity.display import Page, Printable, Record, Table, format_number, format_quantity
from posterity.errors import InputError, Message, Option

MAX_PLANNED_ARMS = 100


@dataclass(frozen=True, eq=False, repr=False)
class Plan(Printable):
    """The size of a test.

    Attributes:
        sizes: the units that each arm needs, by its name in `split`, or else by its index.
        baseline: the baseline's rate or mean.
        difference: the true difference that the test should find.
        sd: the standard deviation of one unit's value; None for a rate.
        prob_best: what the right arm must reach; None if the plan is `sequential`.
        days: how long that takes, if the units per day were given.
    """

    sizes: dict[Label, int]
    baseline: float | None
    difference: float
    sd: float | None
    correlation: float
    power: float
    prob_best: float | None
    days: int | None
    _analysis: PowerAnalysis

    @property
    def size(self) -> int:
        """The units that each arm needs; with an unequal split, those of the smallest."""
        return min(self.sizes.values())

    @property
    def total(self) -> int:
        """The units of all arms together."""
        return sum(self.sizes.values())

    @property
    def sequential(self) -> bool:
        """Whether the size is that at which `decision().clear` has the planned power."""
        return self.prob_best is None

    def to_dict(self) -> Record:
        """Return the attributes, as in the command's JSON."""
        fields = {name: value for name, value in vars(self).items() if not name.startswith("_")}
        return {"size": self.size, "total": self.total, "sequential": self.sequential} | fields

    def build_page(self) -> Page:
        def format_value(value: float) -> str:
            return format_percentage(value) if self.sd is None else format_number(float(value))

        change = f"a true difference of {format_value(self.difference)}"
        if self.baseline is not None:
            before, after = format_value(self.baseline), format_value(self.baseline + self.difference)
            change = f"a true change from {before} to {after}"
        is_equal = len(set(self.sizes.values())) == 1
        sizes = f"Each arm needs {self.size:,} units"
        if not is_equal:
            sizes = "The arms need " + ", ".join(
                f"{size:,} units ({arm})" for arm, size in self.sizes.items()
            )
        days = f", which takes {format_quantity(self.days, 'day')}" if self.days else ""
        outcome = "find the right arm clearly ahead, by a rule that is valid however often it is checked"
        if self.prob_best is not None:
            outcome = f"give the right arm a probability of {format_percentage(self.prob_best)} or more"
        rows = []
        for fraction in 1, 0.75, 0.5:
            size = (
                self.size
                if fraction == 1
                else replace(self._analysis, difference=fraction * self.difference).find_size()
            )
            if isfinite(size):
                rows.append([f"{fraction:.0%} of that change", format_count(size)])
        notes = (
            [f"The standard deviation is taken to be {format_number(self.sd)} in every arm."]
            if self.sd
            else []
        )
        if len(self.sizes) > 2:
            notes.append(
                f"One of the {len(self.sizes)} arms has that change, and the others equal the baseline."
            )
        if self.correlation:
            notes.append(f"The covariate is taken to remove {self.correlation**2:.0%} of the variance.")
        if not self.sequential:
            notes.append(
                Message(
                    "This is for one look at the end. To decide on any day, plan with ",
                    Option("sequential", True),
                    ".",
                )
            )
        return Page(
            "Plan of an A/B test",
            f"{sizes}: {self.total:,} in all{days}. With {change}, "
            f"{format_percentage(self.power)} of such tests {outcome}.",
            [Table(["to find", "units per arm" if is_equal else "units in the smallest arm"], rows)],
            notes,
        )


def plan(
    *,
    rate: float | None = None,
    mean: float | None = None,
    sd: float | None = None,
    lift: float | None = None,
    difference: float | None = None,
    power: float = DEFAULT_POWER,
    prob_best: float | None = None,
    per_day: float | None = None,
    arms: int | None = None,
    split: Mapping[Label, float] | Sequence[float] | None = None,
    correlation: float = 0.0,
    sequential: bool = False,
) -> Plan:
    """Return the size at which a test is likely to find a change in one of its arms.

    Args:
        rate: the baseline's rate, for outcomes of yes and no.
        mean: instead, the baseline's mean.
        sd: with `mean` or `difference`, the standard deviation of one unit's value.
        lift: the true change relative to the baseline: 0.1 is 10% higher, and -0.1 is 10% lower.
        difference: instead, the true change in the metric's own units.
        power: the fraction of tests that should find it.
        prob_best: the probability that the right arm must reach for that; 0.975 by default.
        per_day: the units that enter the test each day, in all arms together.
        arms: the number of arms, with the baseline; by default 2, or the length of `split`.
        split: the arms' shares, as a mapping as for `ab`, or as a sequence with the baseline's first. The
            change is in the smallest of the other arms.
        correlation: that of the metric with the covariate that `ab` will be given.
        sequential: plan for `decision().clear`, which may be checked at any time, in place of `prob_best`.

    >>> plan(rate=0.04, lift=0.10).size
    39473
    """
    _check_range(0, 1, "between 0 and 1, such as 0.04", rate=rate)
    _check_range(0, 1, "between 0 and 1, such as 0.8", power=power)
    _check_range(0.5, 1, "between 0.5 and 1, such as 0.975", prob_best=prob_best)
    _check_range(-1, 1, "between -1 and 1, such as 0.6", correlation=correlation)
    _check_range(0, inf, "above zero", sd=sd, per_day=per_day)
    _check_range(-inf, inf, "a finite number", mean=mean, lift=lift, difference=difference)
    if (rate is None) == (sd is None) or (rate is not None and mean is not None):
        raise InputError(
            Message("give either ", Option("rate", 0.04), ", or ", Option("mean"), " and ", Option("sd"))
        )
    baseline = mean if rate is None else rate
    if lift is not None and difference is None and baseline is not None:
        change = float(lift * abs(baseline))
    elif lift is None and difference is not None:
        change = float(difference)
    else:
        alternatives = Option("lift", 0.1), " with the rate or mean, or ", Option("difference")
        raise InputError(Message("give the change to find: either ", *alternatives))
    if rate is not None and not 0 <= rate + change <= 1:
        raise InputError(
            f"that change takes the rate to {rate + change:.3g}, outside 0 to 1; a lift of 10% is 0.1"
        )
    if sequential and prob_best is not None:
        raise InputError(
            Message(
                Option("prob_best"),
                " is for one look at the end; leave it out with ",
                Option("sequential", True),
            )
        )
    prob_best = None if sequential else prob_best or DEFAULT_PROB_BEST
    if power <= 1 - (prob_best or DEFAULT_PROB_BEST):
        raise InputError(f"a power of {power:g} is reached by chance alone; ask for more, such as 0.8")
    labels, relative_sizes = _parse_allocation(arms, split)
    baseline_index = labels.index(find_default_baseline(labels))
    treatment = min(
        (index for index in range(len(labels)) if index != baseline_index), key=relative_sizes.item
    )
    sd, treatment_first = None if sd is None else float(sd), np.roll(relative_sizes, -treatment)
    analysis = PowerAnalysis(treatment_first, rate, sd, change, 1 - (correlation or 0) ** 2, power, prob_best)
    if not isfinite(size := analysis.find_size()):
        raise InputError("no test of up to 1e15 units can find so small a change; plan for a larger one")
    sizes = {label: ceil(round(size * ratio, 6)) for label, ratio in zip(labels, relative_sizes, strict=True)}
    days = None if per_day is None else ceil(sum(sizes.values()) / per_day)
    return Plan(sizes, baseline, change, sd, correlation, power, prob_best, days, analysis)


def _parse_allocation(
    arm_count: int | None, split: Mapping[Label, float] | Sequence[float] | None
) -> tuple[list[Label], Floats]:
    """Return the arms' labels, and their sizes relative to the smallest."""
    if isinstance(split, list | tuple | np.ndarray):
        split = dict(enumerate(split))
    if not (split is None or isinstance(split, Mapping)):
        raise InputError(
            Message("split needs the share of each arm, as in ", Option("split", {"A": 0.9, "B": 0.1}))
        )
    if arm_count is None:
        arm_count = 2 if split is None else len(split)
    if not (isinstance(arm_count, Integral) and 2 <= arm_count <= MAX_PLANNED_ARMS):
        raise InputError(f"arms must be a whole number from 2 to {MAX_PLANNED_ARMS}, not {arm_count!r:.40}")
    labels: list[Label] = list(split or range(arm_count))
    if len(labels) != arm_count:
        raise InputError(f"arms is {arm_count}, but split has {len(labels)} shares; give one for each arm")
    proportions = parse_split(split, labels)
    assert proportions is not None
    return labels, proportions / proportions.min()


def _check_range(low: float, high: float, description: str, **options: float | None) -> None:
    for name, value in options.items():
        if value is not None and not (isinstance(value, Real) and low < float(value) < high):
            raise InputError(f"{name} must be {description}, not {value!r:.40}")
