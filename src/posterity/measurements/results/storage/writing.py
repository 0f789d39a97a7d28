"""Write a fit, or the fits of several groups, to one file."""

import os
from collections.abc import Collection, Mapping
from typing import NamedTuple

import numpy as np

from posterity.columns import Label
from posterity.container import write_container
from posterity.display import Page
from posterity.errors import InputError
from posterity.measurements.data.rows import EXPOSURE
from posterity.measurements.estimands.fitted import Fitted
from posterity.measurements.model.terms.random_effects import GROUP
from posterity.measurements.posterior.analysis import Analysis
from posterity.measurements.results.storage import FIT_FORMAT
from posterity.measurements.results.storage.arrays import ArrayStore
from posterity.measurements.results.storage.effects import count_effects
from posterity.measurements.results.storage.models import encode_specification
from posterity.measurements.results.storage.posteriors import encode_solution
from posterity.measurements.results.storage.values import Json, encode_page, encode_value

MAX_GROUPS, MAX_EFFECTS = 5000, 100_000
_MAX_POINTS, _MIN_POINTS, _TOTAL_POINTS = 2**15, 2**12, 2**19  # of each group's posterior, and of all


class InputColumns(NamedTuple):
    """Where `posterity predict` finds a model's inputs in a file.

    Attributes:
        names: the column's name, by its name in `at=`, where that is known.
        by: the column of the groups' labels, if its name is known.
        time_unit: that in which the command read durations, if it was given one.
    """

    names: Mapping[str, str] = {}
    by: str | None = None
    time_unit: str | None = None


class StoredSummary(NamedTuple):
    """What a loaded result prints, what it gives as `to_dict()`, and its `InputColumns`."""

    page: Page
    record: Mapping[str, object]
    inputs: InputColumns


def list_input_columns(analysis: Analysis) -> InputColumns:
    """Return the names that the library saw: those of a curve's x, and those of a formula's options."""
    curve, formulas = analysis.specification.curve, analysis.specification.formulas
    names = dict(zip(curve.predictors, curve.labels, strict=True)) if curve else {}
    options = formulas.named_options if formulas else {}
    names |= {name: column for column, name in formulas.aliases.items()} if formulas else {}
    names |= {GROUP: options["pooled"]} if "pooled" in options else {}
    names |= (
        {EXPOSURE: names.get(EXPOSURE, EXPOSURE)} if EXPOSURE in analysis.data.summary.column_names else {}
    )
    return InputColumns(names, options.get("by"))


def check_can_save(analysis: Analysis, fits: Collection[Fitted]) -> None:
    """Raise `InputError` if the result cannot be saved, before any time is spent on it."""
    encode_specification(analysis.specification)
    if len(fits) > MAX_GROUPS:
        raise InputError(
            f"there are {len(fits):,} groups, and a model file holds at most {MAX_GROUPS:,}; pool them in "
            "one model, or keep table()"
        )
    if (count := sum(map(count_effects, fits))) > MAX_EFFECTS:
        raise InputError(
            f"there are {count:,} random effects, and a model file holds at most {MAX_EFFECTS:,}; keep "
            "table() and get_random_effects()"
        )


def write_fits(
    path: str | os.PathLike[str],
    analysis: Analysis,
    summary: StoredSummary,
    fits: Fitted | Mapping[Label, Fitted | str],
) -> None:
    """Write the file atomically. `fits` is one fit, or by label each group's fit or why it has none."""
    store, data = ArrayStore({}), analysis.data
    settings = {
        "model": encode_specification(analysis.specification),
        "unit": None if data.unit is None else str(data.unit),
        "page": encode_page(summary.page),
        "record": encode_value(summary.record),
        "inputs": summary.inputs._asdict(),
        "groups": None,
    }
    if isinstance(fits, Mapping):
        sizes = dict(zip(data.labels or (), data.group_sizes.tolist(), strict=True))
        settings["groups"] = [{"label": encode_value(label), "size": sizes[label]} for label in fits]
    members = list(fits.values()) if isinstance(fits, Mapping) else [fits]
    max_points = int(np.clip(_TOTAL_POINTS / len(members), _MIN_POINTS, _MAX_POINTS))
    with np.errstate(all="ignore"):
        settings["fits"] = [_encode_fit(fit, store.select(k), max_points) for k, fit in enumerate(members)]
    write_container(path, FIT_FORMAT, settings, store.arrays)


def _encode_fit(fit: Fitted | str, store: ArrayStore, max_points: int) -> Json:
    if isinstance(fit, str):
        return {"refusal": str(fit)}
    encoded = encode_solution(fit, store, max_points)
    if fit.has_posterior and (logistic := fit.exceedance_fit):
        encoded["exceedance"] = encode_solution(logistic, store.select("exceedance"), max_points)
    return encoded
