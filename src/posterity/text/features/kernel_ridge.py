"""The discriminative view of an embedding: kernel ridge regression on the class indicators.

The kernel is `exp(2 * (cosine - 1))` between centred vectors. The Nyström approximation restricts the
solution to a bounded number of landmarks. Each landmark is the mean of two rows of one class, so that the
model file does not hold the embeddings of single texts.
"""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np
from numpy.typing import NDArray

from posterity.container import require
from posterity.text.features.linear import DiscriminativeView
from posterity.text.features.moments import expand_classes
from posterity.text.features.serialization import Arrays, StoredArrays
from posterity.text.features.svm import TrainingPlan
from posterity.text.kernels.compilation import Classes, Floats, Floats32, Ints, Mask

_MAX_LANDMARKS = 1536
_ROWS_PER_LANDMARK = 2
_INVERSE_WIDTH = 2.0
_PENALTY = 0.05
_JITTER = 1e-3  # added to the diagonal of the landmarks' kernel matrix, which is singular if two are equal
_OUTPUT_SCALE = 2.0  # gives the outputs the range of an SVM's, from -1 to 1
_BATCH_ROWS = 4096


@dataclass(frozen=True, eq=False)
class KernelView(DiscriminativeView[Floats32, Floats32]):
    center: Floats32
    landmarks: NDArray[np.float16]
    coefficients: Floats  # landmarks × classes
    row_count: float  # the weight of the rows that it was trained on

    @classmethod
    def create_empty(cls, class_count: int) -> Self:
        center, landmarks = np.empty(0, np.float32), np.empty((0, 0), np.float16)
        return cls(np.zeros(class_count, bool), center, landmarks, np.empty((0, class_count)), 0.0)

    @classmethod
    def from_arrays(cls, stored: StoredArrays, field_width: int) -> Self:
        center = stored.read_array("center", (field_width,), -2, 2, np.float32)
        landmarks = stored.read_array("landmarks", (None, field_width), -2, 2, np.float16)
        require(len(landmarks) <= _MAX_LANDMARKS, "it has too many landmarks")
        coefficients = stored.read_array("coefficients", (len(landmarks), stored.class_count), -1e9, 1e9)
        return cls(
            cls._read_trained(stored), center, landmarks, coefficients, stored.read_number("rows", 0, 1e15)
        )

    def to_arrays(self) -> Arrays:
        arrays = {"center": self.center, "landmarks": self.landmarks, "coefficients": self.coefficients}
        return {**arrays, "rows": [self.row_count], "trained": self.trained}

    def remap(self, classes: Classes, class_count: int) -> Self:
        coefficients = np.ascontiguousarray(expand_classes(self.coefficients.T, classes, class_count).T)
        return replace(
            self, trained=expand_classes(self.trained, classes, class_count) > 0, coefficients=coefficients
        )

    def get_intercepts(self) -> Floats:
        return np.zeros(len(self.trained))

    def prepare_inputs(self, cells: Floats32) -> Floats32:
        return cells

    def fit(self, inputs: Floats32, plan: TrainingPlan) -> tuple[Self, Floats32]:
        is_present = ~np.isnan(inputs).any(axis=1)
        examples = [plan.get_examples(class_index) for class_index in range(len(self.trained))]
        positives = [rows[signs > 0] for rows, signs, *_ in examples]
        scores = np.zeros(plan.score_shape, np.float32)
        for fold in range(plan.held_out_folds):
            # A fold needs landmarks of its own: one that averages a held-out row would reveal its class.
            view = self._fit_rows(inputs, is_present & (plan.folds != fold), plan.weights, positives)
            rows = np.flatnonzero(plan.folds == fold)
            outputs = view._compute_outputs(inputs[rows])[0]
            for class_index, (members, _, _, score_indices) in enumerate(examples):
                is_scored = (plan.folds[members] == fold) & (score_indices >= 0)
                positions = np.searchsorted(rows, members[is_scored])
                scores.ravel()[score_indices[is_scored]] = outputs[positions, class_index]
        return self._fit_rows(inputs, is_present, plan.weights, positives), scores

    def _fit_rows(self, cells: Floats32, is_used: Mask, weights: Floats, positives: list[Ints]) -> Self:
        """The landmarks of a loaded view stand in for its rows, with its outputs as their targets."""
        positives = [rows[is_used[rows]] for rows in positives]
        view = self._select_landmarks(cells, is_used, positives, float(weights[is_used].sum()))
        gram, moments = view._sum_products(cells, np.flatnonzero(is_used), weights, positives)
        gram += _PENALTY * (view._compute_kernel(view.landmarks) + _JITTER * np.eye(len(view.landmarks)))
        if len(self.landmarks):
            kernel, weight = view._compute_kernel(self.landmarks), self.row_count / len(self.landmarks)
            gram += weight * kernel.T @ kernel
            moments += weight * kernel.T @ (self._compute_kernel(self.landmarks) @ self.coefficients)
        return replace(view, coefficients=np.ascontiguousarray(np.linalg.solve(gram, moments)))

    def _select_landmarks(
        self, cells: Floats32, is_present: Mask, positives: list[Ints], weight: float
    ) -> Self:
        """Return a view with the new centre and landmarks. Classes share the landmarks evenly."""
        total = self.row_count + weight
        old_count = min(len(self.landmarks), round(_MAX_LANDMARKS * self.row_count / (total or 1)))
        windows = [
            (start, rows[start : start + _ROWS_PER_LANDMARK])
            for rows in positives
            for start in range(
                min(max(len(rows) - _ROWS_PER_LANDMARK + 1, min(len(rows), 1)), 3 * _MAX_LANDMARKS)
            )
        ]
        windows.sort(key=lambda window: (window[0] % _ROWS_PER_LANDMARK, window[0]))  # disjoint ones first
        means = [cells[rows].mean(axis=0) for _, rows in windows[: _MAX_LANDMARKS - old_count]]
        landmarks = np.array([*self.landmarks[:old_count], *means], np.float16).reshape(-1, cells.shape[1])
        center = cells[is_present].sum(axis=0, dtype=np.float64) / max(int(is_present.sum()), 1)
        if self.row_count:
            center += self.row_count / total * (self.center - center)
        trained = np.ones_like(self.trained)
        return replace(
            self, trained=trained, center=center.astype(np.float32), landmarks=landmarks, row_count=total
        )

    def _sum_products(
        self, cells: Floats32, rows: Ints, weights: Floats, positives: list[Ints]
    ) -> tuple[Floats, Floats]:
        """Return K'WK and K'WY for the kernel matrix K, the weights W and the indicators Y of these rows."""
        gram, moments = np.zeros((len(self.landmarks),) * 2), np.zeros((len(self.landmarks), len(positives)))
        for start in range(0, len(rows), _BATCH_ROWS):
            batch = rows[start : start + _BATCH_ROWS]
            positions = np.full(len(cells), -1)
            positions[batch] = np.arange(len(batch))
            scales = np.sqrt(weights[batch])
            kernel = self._compute_kernel(cells[batch]) * scales[:, None]
            gram += kernel.T @ kernel
            for class_index, members in enumerate(positives):
                selected = positions[members][positions[members] >= 0]
                moments[:, class_index] += scales[selected] @ kernel[selected]
        return gram, moments

    def _compute_outputs(self, cells: Floats32) -> tuple[Floats, Mask]:
        batches = np.array_split(cells, len(cells) // _BATCH_ROWS + 1)
        outputs = np.concatenate([self._compute_kernel(batch) @ self.coefficients for batch in batches])
        return _OUTPUT_SCALE * outputs, ~np.isnan(cells).any(axis=1)

    def _attribute_evidence(self, cells: Floats32, contrast: Floats) -> Floats:
        return self._compute_outputs(cells)[0] @ contrast

    def _compute_kernel(self, vectors: NDArray[np.floating]) -> Floats:
        """Return the kernel between `vectors` and the landmarks, which is 0 for a missing vector."""
        cosines = self._normalize_vectors(vectors) @ self._unit_landmarks.T
        kernel = np.exp(np.float32(_INVERSE_WIDTH) * (cosines - 1))
        kernel[np.isnan(vectors).any(axis=1)] = 0
        return kernel.astype(np.float64)

    @cached_property
    def _unit_landmarks(self) -> Floats32:
        return self._normalize_vectors(self.landmarks)

    def _normalize_vectors(self, vectors: NDArray[np.floating]) -> Floats32:
        centered = np.nan_to_num(vectors.astype(np.float32) - self.center)
        return centered / np.maximum(np.linalg.norm(centered, axis=1, keepdims=True), np.float32(1e-6))
