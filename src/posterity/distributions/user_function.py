"""The family defined by a user's log density function."""

import inspect
from annotationlib import Format
from collections.abc import Callable, Sequence
from math import prod

import numpy as np
from numpy.typing import ArrayLike

from posterity.distributions.family import Family
from posterity.distributions.hooks import Coordinates, Regularity, Start
from posterity.distributions.parameters import Parameter, Role
from posterity.distributions.sample import WeightedSample
from posterity.distributions.special import log_complement
from posterity.errors import VECTORIZATION_ADVICE, InputError, Message, NoAnswerError, Option
from posterity.numerics import Numeric

_FAR_FACTOR = 1e6  # times a value's magnitude: the distance at which `logsf` is probed for the support


class UserFunction:
    """Wraps a user's `f(x, a, b)`: calls it on flat arrays, validates its output, and makes it picklable.

    Attributes:
        label: how error messages refer to the function.
        names: its parameters after the data, except those that have a default.
    """

    def __init__(self, function: Callable[..., ArrayLike], label: str) -> None:
        self.function, self.label = function, label
        try:
            arguments = list(inspect.signature(function, annotation_format=Format.STRING).parameters.values())
        except TypeError, ValueError:
            arguments = []
        variadic = (inspect.Parameter.VAR_POSITIONAL, inspect.Parameter.VAR_KEYWORD)
        self.names = [a.name for a in arguments[1:] if a.kind not in variadic and a.default is a.empty]
        if not self.names:
            raise InputError(f"{label} must take the data and then each parameter by name, like f(x, a, b)")

    def __reduce__(self) -> tuple[Callable[[bytes, str], UserFunction], tuple[bytes, str]]:
        import cloudpickle  # pickle cannot serialise a lambda

        return _deserialize_function, (cloudpickle.dumps(self.function), self.label)

    def __call__(self, x: Numeric, q: Coordinates) -> np.ndarray:
        """Evaluate on arrays of any shapes: in the likelihood's layout if they have it, else elementwise."""
        x, arrays = np.asarray(x), [np.asarray(values) for values in q]
        varies_by_row_and_cell = any(array.ndim > 1 and 1 < array.shape[1] < array.size for array in arrays)
        if x.ndim >= max(2, *map(np.ndim, arrays)) and x.size == x.shape[1] and not varies_by_row_and_cell:
            return self._evaluate_on_grid(x, arrays)
        x, *arrays = np.broadcast_arrays(x, *arrays)
        rows = [array.reshape(1, -1) for array in arrays]
        return self._evaluate_flat(x.ravel(), rows, x.size).reshape(x.shape)

    def _evaluate_on_grid(self, x: np.ndarray, q: Sequence[np.ndarray]) -> np.ndarray:
        """Evaluate in the likelihood's layout: axis 1 indexes the data, and the others parameter sets."""
        shape = np.broadcast_shapes(x.shape, *map(np.shape, q))
        grid_shape = (shape[0], 1, *shape[2:])
        flat_q = [
            np.broadcast_to(array, grid_shape).reshape(-1, 1) if array.shape[1] == 1 else array.reshape(1, -1)
            for array in q
        ]
        result = np.broadcast_to(
            self._evaluate_flat(x.ravel(), flat_q, shape[1]), (prod(grid_shape), shape[1])
        )
        return np.moveaxis(result.reshape(shape[0], *shape[2:], shape[1]), -1, 1)

    def _evaluate_flat(self, x: np.ndarray, q: Sequence[np.ndarray], size: int) -> np.ndarray:
        """Return shape (parameter sets, `size`); each array of `q` is a column or a row."""
        shape = np.broadcast_shapes((1, size), *map(np.shape, q))
        try:
            result = np.asarray(self.function(x, **dict(zip(self.names, q, strict=True))))
        except Exception as error:
            raise InputError(
                f"{self.label} raised {type(error).__name__}: {error}; {VECTORIZATION_ADVICE}"
            ) from error
        if result.dtype.kind not in "fiu":
            raise InputError(f"{self.label} must return real numbers, but returned {result.dtype} values")
        if result.shape != shape and (1, *result.shape) != shape:
            raise InputError(
                f"{self.label} does not broadcast: given {size} values and {shape[0]} sets of parameters it "
                f"should return shape {shape}, not {result.shape}; do not sum over the values, and "
                f"{VECTORIZATION_ADVICE}"
            )
        return np.broadcast_to(result, shape)


def _deserialize_function(serialized: bytes, label: str) -> UserFunction:
    import cloudpickle

    return UserFunction(cloudpickle.loads(serialized), label)


class UserFamily(Family):
    """The family defined by a user's `logpdf(x, a, b)` and optional `logsf(x, a, b)`."""

    regularity, cost = Regularity.UNKNOWN, 10.0

    def __init__(
        self, logpdf: Callable[..., ArrayLike], logsf: Callable[..., ArrayLike] | None = None
    ) -> None:
        """`logsf` defaults to the attribute of that name on `logpdf`, if any."""
        self._logpdf, logsf = UserFunction(logpdf, "the log density"), logsf or getattr(logpdf, "logsf", None)
        self._logsf = None if logsf is None else UserFunction(logsf, "logsf")
        if self._logsf and self._logsf.names != self._logpdf.names:
            raise InputError(
                f"logsf must take the density's parameters, in order: {', '.join(self._logpdf.names)}"
            )
        self.name = str(getattr(logpdf, "__name__", "<")).replace("<lambda>", "<").replace("<", "custom")
        self.parameters = tuple(
            Parameter(name, Role.OTHER, default_prior=None) for name in self._logpdf.names
        )

    def logpdf(self, x: Numeric, /, *q: Numeric) -> np.ndarray:
        return self._logpdf(x, q)

    def logsf(self, x: Numeric, /, *q: Numeric) -> np.ndarray:
        """Correct the user's formula outside the support, where it may return NaN or positive values."""
        if self._logsf is None:
            message = "this needs the distribution function, and only a log density was given; add "
            raise NoAnswerError(Message(message, Option("logsf"), ", a function of the same arguments"))
        log_sf = self._logsf(x, q)
        if (is_undefined := np.isnan(log_sf)).any():
            # The support lies between x and zero, unless the formula is defined again far beyond x.
            is_support_beyond = ~np.isnan(self._logsf(x + np.sign(x) * _FAR_FACTOR * (np.abs(x) + 1), q))
            is_above_support = np.where(is_support_beyond, x < 0, x > 0)
            log_sf = np.where(is_undefined, np.where(is_above_support, -np.inf, 0), log_sf)
        log_sf = np.minimum(log_sf, 0.0)
        if np.any(x < 0):
            log_sf = np.where((x < 0) & (self._logsf(np.zeros_like(x), q) >= 0), 0, log_sf)
        return log_sf

    def logcdf(self, x: Numeric, /, *q: Numeric) -> np.ndarray:
        return log_complement(self.logsf(x, *q))

    def format_argument(self) -> str:
        return "logpdf"

    def start(self, sample: WeightedSample) -> Start:
        return [np.ones(1) for _ in self.parameters]

    def draw_random_starts(self, sample: WeightedSample, rng: np.random.Generator) -> np.ndarray:
        magnitudes = np.concatenate(
            [sample.quantiles(np.linspace(0.1, 0.9, 5))[:, 0], *sample.estimate_location_scale(), [1, 1]]
        )
        shape = (len(self.parameters), 300 * len(self.parameters))
        return rng.choice(magnitudes, shape) * np.exp(rng.normal(0, 1, shape) * rng.choice([0.01, 1], shape))
