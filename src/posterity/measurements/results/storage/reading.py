"""Read a saved fit. The file is untrusted, so every value is validated before it is used."""

import os
from contextlib import suppress
from typing import cast

import numpy as np

from posterity.columns import Label
from posterity.container import CorruptFileError, Settings, read_container, require
from posterity.errors import InputError
from posterity.measurements.data.dataset import Dataset
from posterity.measurements.model.building import build_exceedance_specification
from posterity.measurements.model.specification import Specification
from posterity.measurements.posterior.analysis import Analysis
from posterity.measurements.results.storage import FIT_FORMAT
from posterity.measurements.results.storage.arrays import ArrayStore
from posterity.measurements.results.storage.loaded import LoadedFit, LoadedGroups, StoredAnalysis
from posterity.measurements.results.storage.models import decode_specification
from posterity.measurements.results.storage.posteriors import decode_solution
from posterity.measurements.results.storage.stored import StoredDataset
from posterity.measurements.results.storage.values import check_type, decode_number, decode_page, decode_value
from posterity.measurements.results.storage.writing import MAX_GROUPS, InputColumns, StoredSummary

_TIME_UNITS = (None, "days", "hours", "minutes", "seconds")


def load_fit(path: str | os.PathLike[str]) -> LoadedFit | LoadedGroups:
    """Return the result that `save` wrote.

    Raises:
        InputError: if the file is missing, damaged, of another kind or of a newer version.
    """
    return read_container(path, FIT_FORMAT, _deserialize)


def _deserialize(version: int, settings: Settings, arrays: dict[str, np.ndarray]) -> LoadedFit | LoadedGroups:
    try:
        with np.errstate(all="ignore"):
            analysis = _decode_analysis(settings, ArrayStore(arrays))
    except InputError as error:  # such as a formula that the parser refuses
        raise CorruptFileError(str(error)) from None
    return LoadedGroups(analysis) if analysis.data.is_grouped else LoadedFit.from_analysis(analysis)


def _decode_analysis(settings: Settings, store: ArrayStore) -> StoredAnalysis:
    specification = decode_specification(settings["model"])
    data = _decode_dataset(settings, specification)
    _check_encoding(specification)
    logistic = build_exceedance_specification(specification)
    exceedance = Analysis(logistic or specification, data, [], {})
    analysis = StoredAnalysis(
        specification, data, [], {}, _decode_summary(settings), exceedance if logistic else None
    )
    labels: list[Label] = data.labels or [None]
    for index, (label, encoded) in enumerate(zip(labels, settings["fits"], strict=True)):
        if "refusal" in encoded:
            require(data.is_grouped, "it holds no fit")
            analysis.refusals[label] = check_type(encoded["refusal"], str, "a refusal")
            continue
        arrays = store.select(index)
        analysis.solutions.append(solution := decode_solution(encoded, arrays, specification, index))
        if logistic and encoded["failure"] is None and solution.model.batch.n_below_threshold[0]:
            part = decode_solution(encoded["exceedance"], arrays.select("exceedance"), logistic, index)
            exceedance.solutions.append(part)
        elif logistic:
            exceedance.refusals[label] = "the fit has no posterior"
    return analysis


def _decode_dataset(settings: Settings, specification: Specification) -> Dataset:
    groups, unit = settings["groups"], settings["unit"]
    labels = None if groups is None else [decode_value(group["label"]) for group in groups]
    require(
        labels is None or 0 < len(set(labels)) == len(labels) <= MAX_GROUPS, "its groups are not distinct"
    )
    sizes = np.array([decode_number(group["size"], "a group's size", 0, 1e300) for group in groups or ()])
    unit = None if unit is None else check_type(unit, str, "a unit")
    pooling = bool(specification.latent_blocks), specification.pooled_block is not None
    return cast(Dataset, StoredDataset(labels, sizes, unit, *pooling))


def _decode_summary(settings: Settings) -> StoredSummary:
    inputs = InputColumns(**settings["inputs"])
    names = [*inputs.names.values(), *([] if inputs.by is None else [inputs.by])]
    require(all(isinstance(name, str) for name in names), "a column's name is not text")
    require(inputs.time_unit in _TIME_UNITS, "its unit of time is unknown")
    record = check_type(decode_value(settings["record"]), dict, "the summary")
    return StoredSummary(decode_page(settings["page"]), record, inputs)


def _check_encoding(specification: Specification) -> None:
    """Encode one row, so that a malformed design fails now and not in a later estimand."""
    if (formulas := specification.formulas) and formulas.spreads:
        states = [state for term in formulas.terms for state in term.design.states]
        stored_calls = list(map(set, states))
        with suppress(InputError):  # the typical values of several columns need not form a valid row
            row = formulas.encode_table({name: [spread.typical] for name, spread in formulas.spreads.items()})
            require(all(np.shape(values) == (1,) for values in row.values()), "its design is malformed")
        # A transform that lacks its stored state would take its centre or knots from the new rows.
        require(list(map(set, states)) == stored_calls, "it lacks the state of a transform")
