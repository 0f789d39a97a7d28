"""The user's curve: a name, an expression, or a Python function."""

import inspect
import re
from abc import ABC, abstractmethod
from annotationlib import Format
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from numbers import Real

import numpy as np
from numpy.typing import ArrayLike

from posterity.errors import VECTORIZATION_ADVICE, InputError, Message, Option, build_unknown_error
from posterity.expressions import Expression

type CurveLike = str | Callable[..., ArrayLike]
type StartLike = Mapping[str, float] | Sequence[float] | np.ndarray

NAMED_CURVES = {
    "line": "a + b*x",
    "power": "a * x**b",
    "exponential": "c + a*exp(-k*x)",
    "michaelis_menten": "vmax*x / (km + x)",
    "hill": "bottom + (top - bottom) / (1 + (ec50/x)**hill)",
    "gaussian": "c + a*exp(-((x - m)/s)**2 / 2)",
    "lorentzian": "c + a / (1 + ((x - m)/s)**2)",
    "sine": "c + a*sin(2*pi*f*x + phase)",
}
DOSE_SCALES = {"log10": "10**x", "log2": "2**x", "ln": "exp(x)"}  # the dose, in terms of x
_HILL_SYNONYMS = ("4pl", "ll.4", "logistic", "sigmoid", "emax", "dose_response", "ec50", "ic50")
_POSITIVE_PARAMETERS = {"michaelis_menten": ("km",), "hill": ("ec50",)}
_MIXED_SHAPE_SETS = 8  # parameter sets at which broadcasting between different shapes is tested


class CurveFunction(ABC):
    """A function of x and of named parameters, vectorised over parameter sets.

    Attributes:
        names: the names of the parameters.
        defaults: default starting values, by name.
        positive: the parameters that are positive by definition.
        is_dose_response: whether it is the Hill curve, which needs a trend and has no negative doses.
        dose_scale: the key of `DOSE_SCALES` if x holds logarithms of doses.
        title: the curve's name in a heading.
        formula: its expression, or "" for a Python function.
        source: its source text as an argument of `fit_curve`.
        text: the name or expression that `parse_curve` was given; None for a Python function.
    """

    names: Sequence[str]
    defaults: dict[str, float]
    positive: Sequence[str] = ()
    is_dose_response = False
    dose_scale: str | None = None
    text: str | None = None
    title, formula, source = "Curve", "", "function"

    @property
    def is_custom(self) -> bool:
        """Whether the user chose the names of the parameters, in an expression or a function."""
        return self.title == CurveFunction.title

    @abstractmethod
    def __call__(self, x: np.ndarray, values: Sequence[ArrayLike]) -> np.ndarray:
        """Evaluate at `x`, shape (predictors, rows). The last axis of each of `values` runs over the rows."""

    def evaluate_elementwise(self, x: Sequence[ArrayLike], values: Sequence[ArrayLike]) -> np.ndarray:
        """Evaluate where each predictor and each parameter is an array of its own, and all broadcast."""
        arrays = np.broadcast_arrays(*x, *values)
        flat = np.reshape(arrays, (len(arrays), -1))
        return self(flat[: len(x)], list(flat[len(x) :])).reshape(arrays[0].shape)

    def validate(self, x: np.ndarray, values: Sequence[np.ndarray]) -> None:  # noqa: B027
        """Detect at `values` whether the function broadcasts. Raise `InputError` if it is not pointwise."""


def parse_curve(
    curve: CurveLike,
    labels: Sequence[str],
    axis: int | None,
    start: StartLike | None,
    dose_scale: str | None = None,
) -> CurveFunction:
    """Return the function that `curve` specifies.

    Args:
        labels: the name of each column of x.
        axis: the axis of x along which a Python function expects the columns; None for one column.
        start: the starting values, whose length sets the number of a Python function's `*args`.
        dose_scale: a key of `DOSE_SCALES`, if x holds logarithms of the values that `curve` takes.
    """
    if dose_scale is not None:
        if not isinstance(dose_scale, str) or dose_scale not in DOSE_SCALES:
            raise build_unknown_error("dose scale", dose_scale, DOSE_SCALES)
        if len(labels) > 1:
            raise InputError(
                Message(
                    Option("dose_scale"), " needs a single x; write 10**x1 for the dose in the expression"
                )
            )
        return _LogDoseCurve(parse_curve(curve, labels, axis, start), dose_scale)
    if isinstance(curve, str):
        return _ExpressionCurve(curve, labels)
    if not callable(curve):
        raise InputError(
            f'the curve must be a name such as "hill", an expression such as "a + b*x" or a function, not '
            f"{curve!r:.60}; it comes first: fit_curve(curve, x, y)"
        )
    return _CallableCurve(curve, axis, start)


class _LogDoseCurve(CurveFunction):
    """A curve of the dose, where x is the dose's logarithm. The parameters keep the units of the dose."""

    def __init__(self, curve: CurveFunction, dose_scale: str) -> None:
        self._curve, self._dose, self.dose_scale = curve, Expression(DOSE_SCALES[dose_scale]), dose_scale
        self.names, self.defaults, self.positive = curve.names, curve.defaults, curve.positive
        self.title, self.source, self.is_dose_response = curve.title, curve.source, curve.is_dose_response
        self.text = curve.text
        self.formula = re.sub(r"\bx\b", f"({DOSE_SCALES[dose_scale]})", curve.formula)

    def __call__(self, x: np.ndarray, values: Sequence[ArrayLike]) -> np.ndarray:
        return self._curve(self._dose(x=x), values)

    def validate(self, x: np.ndarray, values: Sequence[np.ndarray]) -> None:
        self._curve.validate(self._dose(x=x), values)


class _ExpressionCurve(CurveFunction):
    """A named curve or an expression."""

    def __init__(self, text: str, labels: Sequence[str]) -> None:
        self.text, name = text, text.strip().lower().replace("-", "_").replace(" ", "_")
        if name in NAMED_CURVES:
            self.title = f"{name.replace('_', '-').title()} curve" if name != "line" else "Line"
            self.positive, self.source = _POSITIVE_PARAMETERS.get(name, ()), repr(name)
            text, self.is_dose_response = NAMED_CURVES[name], name == "hill"
        elif name in _HILL_SYNONYMS:
            raise InputError(
                f"there is no named curve {text!r}; use hill, the four-parameter logistic in log(x), or for "
                "a logistic in x the expression 'top / (1 + exp((midpoint - x) / width))'"
            )
        elif text.strip().isidentifier():
            raise build_unknown_error("named curve", text, NAMED_CURVES)
        else:
            self.source = repr(text)
        left, equals, right = text.partition("=")
        if equals and left.strip().isidentifier() and not right.startswith("="):  # as in "y = a + b*x"
            text = right
        self._expression = Expression(text, "the curve", comparisons=True)
        self.formula, self.defaults = " ".join(text.split()), {}
        variables = self._expression.names
        default_names = ["x"] if len(labels) == 1 else [f"x{k + 1}" for k in range(len(labels))]
        # A column that is itself called x1 is read by name, whatever its position.
        is_by_position = not set(labels) >= set(default_names) & set(variables)
        self._predictors = default_names if is_by_position else list(labels)
        is_x_ambiguous = len(labels) > 1 and "x" in variables and "x" not in labels
        if is_x_ambiguous or not set(self._predictors) & set(variables):
            raise InputError(
                f"the curve {text!r:.200} must be written in terms of {', '.join(default_names)}"
            )
        self.names = [name for name in variables if name not in self._predictors]
        if not self.names:
            raise InputError(f"the curve {text!r:.200} has no parameter to fit; name one, as in a*x")

    def __call__(self, x: np.ndarray, values: Sequence[ArrayLike]) -> np.ndarray:
        return self.evaluate_elementwise(list(x), values)

    def evaluate_elementwise(self, x: Sequence[ArrayLike], values: Sequence[ArrayLike]) -> np.ndarray:
        variables = dict(zip([*self._predictors, *self.names], [*x, *values], strict=True))
        return self._expression(**variables)


class _CallableCurve(CurveFunction):
    """A Python function. It is called once on all parameter sets if it broadcasts, else once for each.

    If it also broadcasts parameters of different shapes against each other, they are not expanded to a common
    shape, so that the nonlinear part of a curve is computed once for all values of its linear parameters.
    """

    def __init__(self, function: Callable[..., ArrayLike], axis: int | None, start: StartLike | None) -> None:
        self._function, self._axis, self._broadcasts = function, axis, True
        self._accepts_mixed_shapes = False
        try:
            signature = inspect.signature(function, annotation_format=Format.STRING)
        except TypeError, ValueError:
            signature = inspect.Signature()
        self.names, self.defaults, self._positional_count = [], {}, 0
        for argument in list(signature.parameters.values())[1:]:
            kind, default = argument.kind, argument.default
            if kind is argument.VAR_POSITIONAL and isinstance(start, Sequence | np.ndarray):
                self.names += [f"{argument.name}{k}" for k in range(len(start) - len(self.names))]
            elif kind is argument.KEYWORD_ONLY and default is not argument.empty:
                continue  # a setting, such as a keyword bound by functools.partial
            elif isinstance(default, Real) and not isinstance(default, bool):
                self.names.append(argument.name)
                self.defaults[argument.name] = float(default)
            elif default is argument.empty and kind not in (argument.VAR_POSITIONAL, argument.VAR_KEYWORD):
                self.names.append(argument.name)
            if kind in (argument.POSITIONAL_ONLY, argument.VAR_POSITIONAL):
                self._positional_count = len(self.names)
        if not self.names:
            raise InputError("the curve must take x and then each parameter by name, like f(x, a, b)")

    def __getstate__(self) -> bytes:
        import cloudpickle  # the standard pickle cannot serialise a lambda

        return bytes(cloudpickle.dumps(vars(self)))

    def __setstate__(self, state: bytes) -> None:
        import cloudpickle

        vars(self).update(cloudpickle.loads(state))

    def __call__(self, x: np.ndarray, values: Sequence[ArrayLike]) -> np.ndarray:
        arrays = [np.atleast_1d(value) for value in values]
        batch_shape = np.broadcast_shapes(*{array.shape[:-1] for array in arrays})
        if self._accepts_mixed_shapes:
            try:
                return np.broadcast_to(self._call_function(x, arrays), (*batch_shape, x.shape[1]))
            except Exception:  # `y += c` fails only for some shapes; any other error recurs below
                self._accepts_mixed_shapes = False
        columns = [np.broadcast_to(array, (*batch_shape, array.shape[-1])) for array in arrays]
        columns = [column.reshape(-1, column.shape[-1]) for column in columns]
        evaluate = self._evaluate_batch if self._broadcasts else self._evaluate_in_loop
        try:
            curves = evaluate(x, columns)
        except InputError:
            raise
        except Exception as error:
            raise InputError(
                f"the curve raised {type(error).__name__}: {error}; {VECTORIZATION_ADVICE}"
            ) from error
        return curves.reshape(*batch_shape, x.shape[1])

    def validate(self, x: np.ndarray, values: Sequence[np.ndarray]) -> None:
        self._broadcasts = self._accepts_mixed_shapes = False
        expected = self(x, values)
        if np.isnan(expected).all():  # raise any exception that the loop converted to NaN
            self._broadcasts = True
            self(x, values)
        rows = slice(x.shape[1] // 2, None)
        sliced = [value[..., rows] if np.shape(value)[-1:] == x.shape[1:] else value for value in values]
        if not self._reproduces_curves(x[:, rows], sliced, expected[..., rows]):
            raise InputError(
                "the curve's value at one x depends on the other points, as it does with x.mean(), x[0] or "
                "an external array, so it cannot be evaluated at a new x; compute such a number first, "
                "as in x0 = x.mean(), and pass every other column as part of x"
            )
        self._broadcasts = True
        self._broadcasts = self._reproduces_curves(x, values, expected)
        if self._broadcasts:
            self._validate_mixed_shapes(x, values)

    def _validate_mixed_shapes(self, x: np.ndarray, values: Sequence[np.ndarray]) -> None:
        """Detect whether the function gives the same curves where alternate parameters span separate axes."""
        factors = np.reshape([1.0, 0.99], (2, 1, 1, 1)), np.reshape([1.0, 0.98, 0.97], (3, 1, 1))
        mixed = [np.atleast_2d(value)[:_MIXED_SHAPE_SETS] * factors[k % 2] for k, value in enumerate(values)]
        with suppress(InputError):
            expected = self(x, mixed)
            self._accepts_mixed_shapes = True
            if not self._reproduces_curves(x, mixed, expected):
                self._accepts_mixed_shapes = False

    def _reproduces_curves(self, x: np.ndarray, values: Sequence[np.ndarray], expected: np.ndarray) -> bool:
        """Return whether 95% of the curves equal `expected`; the others may amplify rounding errors."""
        try:
            actual = self(x, values)
        except InputError:
            return False
        magnitude = np.nan_to_num(np.abs(expected), posinf=0).max(axis=-1, keepdims=True)
        is_close = np.abs(actual - expected) <= 1e-7 * magnitude
        differs = ~is_close & (np.isfinite(actual) | np.isfinite(expected))
        return bool(differs.any(axis=-1).mean() <= 0.05)

    def _evaluate_batch(self, x: np.ndarray, columns: list[np.ndarray]) -> np.ndarray:
        return np.broadcast_to(self._call_function(x, columns), (len(columns[0]), x.shape[1]))

    def _evaluate_in_loop(self, x: np.ndarray, columns: list[np.ndarray]) -> np.ndarray:
        curves = np.full((len(columns[0]), x.shape[1]), np.nan)
        for row, *values in zip(curves, *columns, strict=True):
            try:
                curve = self._call_function(x, [value[0] if len(value) == 1 else value for value in values])
            except InputError:
                raise
            except ArithmeticError, ValueError:  # the math module's overflow and domain errors
                continue
            if curve.shape not in ((), row.shape):
                raise InputError(
                    f"the curve returned shape {curve.shape} for {len(row)} points; {VECTORIZATION_ADVICE}"
                )
            row[:] = curve
        return curves

    def _call_function(self, x: np.ndarray, values: Sequence[ArrayLike]) -> np.ndarray:
        # Pass copies, because the function may modify its arguments.
        x = (x[0] if self._axis is None else np.moveaxis(x, 0, self._axis)).copy()
        arguments, split = [np.copy(value)[()] for value in values], self._positional_count
        keywords = dict(zip(self.names[split:], arguments[split:], strict=True))
        result = np.asarray(self._function(x, *arguments[:split], **keywords))
        if result.dtype.kind not in "fiu":
            raise InputError(f"the curve must return real numbers, but returned {result.dtype} values")
        return result.astype(float, copy=False)
