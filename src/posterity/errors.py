"""The errors and the warning that the package raises, and the messages that they carry."""

import os
import shlex
import sys
import warnings
from collections.abc import Iterable, Mapping
from difflib import get_close_matches
from itertools import islice
from typing import NamedTuple, Self

VECTORIZATION_ADVICE = (
    "it must work on NumPy arrays that broadcast: use np.exp and np.where, not math.exp or if"
)

_MAX_LISTED_CHOICES = 25  # in a message
_MAX_SEARCHED_CHOICES = 1000  # for a close match
_QUOTE = "'"  # choices that are labels come quoted already
_FLAGS = {
    "priors": "--prior",
    "fixed": "--fix",
    "formulas": "--formula",
}  # other flags are spelled like their arguments


class Option(NamedTuple):
    """An option that a message advises, which Python and the command spell differently.

    `Option("fixed", {"sigma": 2})` is `fixed={"sigma": 2}` in one and `--fix sigma=2` in the other.
    `...` stands for a value that the user has to choose, and `flag` for a command's own spelling.
    """

    name: str
    value: object = ...
    flag: str = ""

    def format_for_python(self) -> str:
        return f"{self.name}={_format_literal(self.value)}"

    def format_for_command(self) -> str:
        flag = self.flag or _FLAGS.get(self.name, "--" + self.name.replace("_", "-"))
        if self.value is True:
            return flag
        if isinstance(self.value, Mapping):
            return " ".join(
                f"{flag} {shlex.quote(f'{k}={_format_argument(v)}')}" for k, v in self.value.items()
            )
        values = self.value if isinstance(self.value, tuple) else (self.value,)
        return " ".join([flag, *(shlex.quote(_format_argument(value)) for value in values)])


class Message(str):
    """A warning, or the text of an error: a string in Python's terms that also knows the command's.

    It is made of parts: plain text, options and other messages. To add to one, make it a part of another,
    since `+` and f-strings give plain text.

    Attributes:
        code: the kind of warning, such as "no_mle", which selects its class in `WARNING_CATEGORIES`.
        parameter: the parameter that it is about, if any.
    """

    parts: tuple[str | Option, ...]
    code: str
    parameter: str

    def __new__(cls, *parts: str | Option, code: str = "", parameter: str = "") -> Self:
        text = "".join(part.format_for_python() if isinstance(part, Option) else part for part in parts)
        message = super().__new__(cls, text)
        message.parts, message.code, message.parameter = parts, code, parameter
        return message


def format_for_command(message: object) -> str:
    """Return a message, or that of an error or a warning, in the command's terms."""
    if isinstance(message, RowError):
        message = message.message
    elif isinstance(message, Exception) and len(message.args) == 1:
        message = message.args[0]
    if isinstance(message, Option):
        return message.format_for_command()
    return "".join(map(format_for_command, message.parts)) if isinstance(message, Message) else str(message)


def _format_literal(value: object) -> str:
    if isinstance(value, Mapping):
        return "{" + ", ".join(f"{_format_literal(k)}: {_format_literal(v)}" for k, v in value.items()) + "}"
    if isinstance(value, list):
        return "[" + ", ".join(map(_format_literal, value)) + "]"
    if isinstance(value, tuple):
        return "(" + ", ".join(map(_format_literal, value)) + ")"
    return f'"{value}"' if isinstance(value, str) else "None" if value is None else _format_argument(value)


def _format_argument(value: object) -> str:
    if isinstance(value, list):
        return ",".join(map(_format_argument, value))
    if isinstance(value, float):
        return f"{value:g}"
    return "..." if value is ... else "none" if value is None else str(value)


class InputError(ValueError):
    """The input cannot be used; the message names the cause and the remedy."""


class RowError(InputError):
    """One row is at fault. The code that partitioned the data maps `row` to the user's row or line."""

    def __init__(self, reason: str, row: int) -> None:
        super().__init__(reason, row)
        self.reason = reason
        self.row = int(row)

    @property
    def message(self) -> Message:
        return Message(f"row {self.row + 1} (index {self.row}): ", self.reason)

    def __str__(self) -> str:
        return str(self.message)


class UnknownName(InputError, KeyError):
    """A name that is not among the choices, such as the parameters or the groups of a result."""

    __str__ = InputError.__str__


def build_unknown_error(noun: str, name: object, choices: Iterable[str]) -> UnknownName:
    """Return the error for a name that is not among the choices."""
    choices = list(islice(choices, _MAX_SEARCHED_CHOICES))
    close = get_close_matches(str(name)[:100].lower(), choices, 1)
    hint = f"did you mean {close[0].strip(_QUOTE)!r}? " if close else ""
    listed = format_names(choices, _MAX_LISTED_CHOICES)
    return UnknownName(f"there is no {noun} {name!r:.60}; {hint}choose from {listed}")


def format_names(names: Iterable[str], max_count: int = 5) -> str:
    """List names in a message, ending in "..." if there are more."""
    shown = list(islice(names, max_count + 1))
    return ", ".join(shown[:max_count] + ["..."] * (len(shown) > max_count))


class NoAnswerError(Exception):
    """The input is well formed, but the question has no answer."""


class PosterityWarning(UserWarning):
    """The base class of the package's warnings. The same text is in the result's `warnings`."""


class DataWarning(PosterityWarning):
    """The input may not mean what it was taken to mean: check the data, or how they are read."""


class MissingValueWarning(DataWarning):
    """Rows with missing values were dropped, or have no prediction."""


class ModelWarning(PosterityWarning):
    """The data contradict the model, or cannot identify or select it: consider another model."""


class PriorWarning(PosterityWarning):
    """A prior dominates the result or conflicts with the data, or the posterior is improper: set a prior."""


class ConvergenceWarning(PosterityWarning):
    """An estimate does not exist or is not unique, or a numerical approximation is inaccurate."""


class ExtrapolationWarning(PosterityWarning):
    """The requested quantity lies outside the range of the data, so it depends on the model alone."""


class ExperimentWarning(PosterityWarning):
    """The randomisation of an A/B test looks faulty, as with a sample ratio mismatch."""


_CODES_BY_CATEGORY: dict[type[PosterityWarning], str] = {
    PosterityWarning: "ignored_option several_categories",
    DataWarning: "ambiguous_input constant_arm failed_groups huge_values lookalikes no_rows not_comparable "
    "several_labels training_overlap unknown_values",
    MissingValueWarning: "missing_rows missing_values",
    ModelWarning: "confounded dependence group_slopes impossible influence influential_rows interaction "
    "misfit near_tie nonlinearity tail undefined_estimand unequal_variance",
    PriorWarning: "conflict improper leans_on_prior no_failures truncated_prior zero_prior",
    ConvergenceWarning: "local_mle modes no_map no_mle no_se rough_grid rough_summary search textbook_grid "
    "ties",
    ExtrapolationWarning: "beyond_the_data extrapolation unfamiliar_texts",
    ExperimentWarning: "covariate_imbalance incomplete_strata stray_units uneven_split",
}
WARNING_CATEGORIES = {
    code: category for category, codes in _CODES_BY_CATEGORY.items() for code in codes.split()
}


def get_warning_categories(message: object) -> set[type[PosterityWarning]]:
    """Return the class for the `code` of a message; without a code, the classes of the messages in it."""
    if not isinstance(message, Message):
        return set()
    if message.code in WARNING_CATEGORIES:
        return {WARNING_CATEGORIES[message.code]}
    return {category for part in message.parts for category in get_warning_categories(part)}


def warn(messages: Iterable[str]) -> None:
    """Issue each message as a warning, attributed to the first caller outside the package.

    A message that joins warnings of several classes is a plain `PosterityWarning`, so that a filter on one
    class never hides another.
    """
    for message in messages:
        frame, level = sys._getframe(), 1
        while frame.f_back and frame.f_code.co_filename.startswith(os.path.dirname(__file__) + os.sep):
            frame, level = frame.f_back, level + 1
        categories = get_warning_categories(message)
        warnings.warn(message, categories.pop() if len(categories) == 1 else PosterityWarning, level)
