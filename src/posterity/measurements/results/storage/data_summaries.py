"""A fit's `DataSummary` as JSON, and back."""

import numpy as np

from posterity.container import require
from posterity.measurements.estimands.data_summary import DataSummary, has_random_effects
from posterity.measurements.model.specification import Specification
from posterity.measurements.results.storage.values import Json, check_type, decode_number, encode_value


def encode_data_summary(summary: DataSummary) -> Json:
    return {
        "fingerprint": encode_value(summary.fingerprint.tolist()),
        "has_exposure": summary.has_exposure,
        "design_factors": [None if m is None else encode_value(m.tolist()) for m in summary.design_factors],
        "nesting": summary.nesting,
        "typical_variance": encode_value(summary.typical_variance),
    }


class StoredDataSummary(DataSummary):
    """Reads and validates the JSON of `encode_data_summary`."""

    def __init__(self, encoded: Json, specification: Specification) -> None:
        blocks, variance = specification.latent_blocks, encoded["typical_variance"]
        self.fingerprint = _decode_matrix(encoded["fingerprint"], (2, 3), "the fingerprint")
        require((self.fingerprint[:, ::2] >= 0).all(), "the fingerprint is out of range")
        self.has_exposure = check_type(encoded["has_exposure"], bool, "has_exposure")
        self.design_factors = [
            _decode_matrix(factor, (len(block.effect_names),) * 2, "a design's factor")
            if has_random_effects(block)
            else None
            for block, factor in zip(blocks, encoded["design_factors"], strict=True)
        ]
        self.nesting = [[check_type(flag, bool, "the nesting") for flag in row] for row in encoded["nesting"]]
        require(
            list(map(len, self.nesting)) == [len(blocks)] * len(blocks), "the nesting has the wrong shape"
        )
        self.typical_variance = None if variance is None else decode_number(variance, "a variance", 0)


def _decode_matrix(encoded: Json, shape: tuple[int, ...], description: str) -> np.ndarray:
    matrix = np.array([[decode_number(entry, description) for entry in row] for row in encoded])
    require(matrix.shape == shape and not np.isnan(matrix).any(), f"{description} is malformed")
    return matrix
