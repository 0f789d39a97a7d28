"""A wrapper that validates a user's elementwise function and makes it picklable."""

import pickle
from collections.abc import Callable, Sequence
from contextlib import suppress

import numpy as np
from numpy.typing import ArrayLike

from posterity.errors import VECTORIZATION_ADVICE, InputError
from posterity.numerics import Numeric

_CHECK_FRACTIONS = np.array([0.71, 0.13, 0.47])  # relative indices of the points that are evaluated again
_REDUCTION_ADVICE = (
    "use np.maximum(a, b) and (a + b) / 2, not np.max or np.mean, which run over all the points"
)


class Pointwise:
    """Calls a function on arrays of one shape, and raises `InputError` unless it is elementwise.

    The function is deep-copied. It is called again whenever its belief is combined with a dependent one,
    by which time a variable that it captures, such as a loop variable, may have changed.
    """

    def __init__(self, function: Callable[..., ArrayLike]) -> None:
        import cloudpickle

        self.function = function
        with suppress(Exception):  # for example, a function that holds an open file
            self.function = pickle.loads(cloudpickle.dumps(function))

    def __reduce__(self) -> tuple[Callable[[bytes], Pointwise], tuple[bytes]]:
        import cloudpickle  # pickle cannot serialise a lambda

        return _deserialize_function, (cloudpickle.dumps(self.function),)

    def __call__(self, /, *values: Numeric, **keywords: Numeric) -> np.ndarray:
        """Broadcast the arrays together; scalar keyword arguments are passed unchanged."""
        constants = {name: value for name, value in keywords.items() if not np.ndim(value)}
        names = [name for name in keywords if name not in constants]

        def call_function(arrays: Sequence[np.ndarray]) -> np.ndarray:
            copies = [np.array(array, float) for array in arrays]
            by_name = dict(zip(names, copies[len(values) :], strict=True))
            try:
                result = np.asarray(self.function(*copies[: len(values)], **by_name, **constants), float)
            except Exception as error:
                raise InputError(
                    f"the function raised {type(error).__name__}: {error}; {VECTORIZATION_ADVICE}"
                ) from error
            if result.shape != (shape := arrays[0].shape if arrays else ()):
                advice = VECTORIZATION_ADVICE if result.ndim else _REDUCTION_ADVICE
                raise InputError(
                    f"the function does not broadcast: it gave shape {result.shape} for {shape}; {advice}"
                )
            return result

        arrays = np.broadcast_arrays(*values, *(keywords[name] for name in names))
        result = call_function(arrays)
        if result.size > 1:
            check_index = np.unravel_index((result.size * _CHECK_FRACTIONS).astype(int), result.shape)
            tolerance = 1e-7 * np.abs(np.nan_to_num(result[check_index], posinf=0, neginf=0)).max()
            repeated = call_function([array[check_index] for array in arrays])
            if not np.allclose(repeated, result[check_index], rtol=0, atol=tolerance, equal_nan=True):
                raise InputError(
                    f"the function's value at one point depends on the others; {_REDUCTION_ADVICE}"
                )
        return result


def _deserialize_function(serialized: bytes) -> Pointwise:
    return Pointwise(pickle.loads(serialized))
