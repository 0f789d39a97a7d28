"""The few aggregates of a fit's rows that reports and comparisons need, and that a saved fit keeps."""

from functools import cached_property, partial

import numpy as np

from posterity.distributions.family import Family
from posterity.measurements.data.dataset import Dataset
from posterity.measurements.data.rows import EXPOSURE
from posterity.measurements.data.summary import EXACT, Summary
from posterity.measurements.model.model import Model
from posterity.measurements.model.predictors import WeightedRows
from posterity.measurements.model.terms.base import Term
from posterity.measurements.model.terms.latent import LatentBlock
from posterity.measurements.model.terms.linear import LinearTerm

# Condensed rows preserve the sums of exact values to rounding error, and those of limits less closely.
_FINGERPRINT_TOLERANCES = np.array([[1e-7], [1e-3]])


class DataSummary:
    """Each attribute is computed when it is first read. Lists follow the model's `latent_blocks`."""

    def __init__(self, model: Model, group_index: int, data: Dataset) -> None:
        self._model, self._group_index, self._data = model, group_index, data

    @cached_property
    def has_exposure(self) -> bool:
        return EXPOSURE in self._model.batch.column_names

    @cached_property
    def design_factors(self) -> list[np.ndarray | None]:
        """For each block of random effects, its `compute_design_factor`."""
        return [
            compute_design_factor(block, self._rows) if has_random_effects(block) else None
            for block in self._model.specification.latent_blocks
        ]

    @cached_property
    def nesting(self) -> list[list[bool]]:
        """Entry `[i][j]` says whether each level of block `i` lies within one level of block `j`."""
        table, blocks = self._model.batch.level_table, self._model.specification.latent_blocks
        codes = [table.encode_factor(block.grouping).codes for block in blocks if table]
        return [[_is_nested(inner, outer) for outer in codes] for inner in codes]

    @cached_property
    def typical_variance(self) -> float | None:
        """Of estimates with known variances: `(k - p) / trace(P)`, where `P` gives the weighted residuals.

        None unless the variances are known, and the `k` estimates outnumber the `p` coefficients.
        """
        model = self._model
        if not (has_known_variances(model) and model.specification.latent_blocks):
            return None
        rows, units, main = (
            self._rows,
            model.batch.units.take(self._group_index),
            model.specification.terms[0],
        )
        log_sd = sum(term.compute_predictor({}, rows.columns, units) for term in list_sigma_terms(model))
        sds = units.get_transform(model.family.parameters[1]).to_value(log_sd)
        precisions = np.broadcast_to(sds**-2.0, rows.weights.shape)
        keys = main.keys if isinstance(main, LinearTerm) else [None]
        design = np.empty((len(precisions), len(keys)))
        for index, key in enumerate(keys):
            design[:, index] = rows.columns[key] if key else 1
        basis = np.linalg.qr(design * np.sqrt(rows.weights * precisions)[:, None]).Q
        if (degrees_of_freedom := rows.weights.sum() - len(keys)) <= 0:
            return None
        return float(degrees_of_freedom / (precisions @ (rows.weights - np.vecdot(basis, basis))))

    @cached_property
    def fingerprint(self) -> np.ndarray:
        """The sums of the powers 0, 1 and 2 of the exact values and, in a second row, of censoring limits."""
        model, data = self._model, self._data
        data = data.select_group(model.batch.groups[self._group_index]) if data.is_grouped else data
        sum_powers = partial(_sum_powers, model.family, model.specification.threshold or 0.0)
        is_sampled = data.summary.sample_fraction < 1
        return data.sum_over_rows(sum_powers) if is_sampled else sum_powers(data.summary)

    def has_same_response(self, other: DataSummary) -> bool:
        counts, _, squares = np.maximum(self.fingerprint, other.fingerprint).T
        scales = np.column_stack([counts, np.sqrt(counts) * np.sqrt(squares), squares])
        return not (np.abs(self.fingerprint - other.fingerprint) > _FINGERPRINT_TOLERANCES * scales).any()

    @cached_property
    def _rows(self) -> WeightedRows:
        return WeightedRows.from_batch(self._model.batch, self._group_index)


def has_random_effects(block: LatentBlock) -> bool:
    return bool(block.grouping and block.sds)


def compute_design_factor(block: LatentBlock, rows: WeightedRows) -> np.ndarray:
    """Return a square `R` such that `R.T @ R` holds the mean products of the block's design columns."""
    *design, weights = np.broadcast_arrays(*block.get_design_columns(rows.columns), rows.weights)
    factor = np.linalg.qr(np.multiply(design, np.sqrt(weights / weights.sum())).T, mode="r")
    return np.pad(factor, [(0, len(design) - len(factor)), (0, 0)])


def list_sigma_terms(model: Model) -> list[Term]:
    return [term for term in model.specification.all_terms if term.parameter.name == "sigma"]


def has_known_variances(model: Model) -> bool:
    return model.family.is_gaussian and not any(term.coefficients for term in list_sigma_terms(model))


def _is_nested(inner_codes: np.ndarray, outer_codes: np.ndarray) -> bool:
    outer_by_inner = np.zeros(inner_codes.max() + 2, int)
    outer_by_inner[inner_codes] = outer_codes
    return np.array_equal(outer_by_inner[inner_codes], outer_codes)


def _sum_powers(family: Family, threshold: float, rows: Summary) -> np.ndarray:
    sums = np.zeros((2, 3))
    for key, block in rows.blocks.items():
        for column in block.columns[: key[0].limit_count] if key[1] > 0 else ():
            x, weights = column + threshold, block.get_weights()
            if key != EXACT:  # a positive family may take a lower limit of 0 as no limit
                weights = weights * (x != 0)
            elif family.levels and getattr(family, "values", None) is None:
                # Each family orders the labels in its own way.
                x = np.argsort(np.argsort(list(map(str, family.levels))))[x.astype(int) - 1] + 1.0
            sums[int(key != EXACT)] += weights.sum(), weights @ x, weights @ (x * x)
    return sums
