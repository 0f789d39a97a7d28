"""A message is worded once, and reads well both in Python and on the command line."""

import pickle

import pytest

from posterity.errors import InputError, Message, Option, RowError, format_for_command


@pytest.mark.parametrize(
    ("option", "python", "command"),
    [
        (
            Option("priors", {"df": "gamma(2, 0.1)"}),
            'priors={"df": "gamma(2, 0.1)"}',
            "--prior 'df=gamma(2, 0.1)'",
        ),
        (Option("fixed", {"sigma": ...}), 'fixed={"sigma": ...}', "--fix sigma=..."),
        (Option("truncated", (0.5, None)), "truncated=(0.5, None)", "--truncated 0.5 none"),
        (Option("per_year", 365), "per_year=365", "--per-year 365"),
        (Option("zeros", True), "zeros=True", "--zeros"),
    ],
)
def test_an_option_has_two_spellings(option, python, command):
    message = Message("try ", option)
    assert (message, format_for_command(message)) == (f"try {python}", f"try {command}")


def test_a_message_keeps_its_record_inside_errors_and_pickles():
    warning = Message("give ", Option("zeros", True), code="misfit", parameter="rate")
    again = pickle.loads(pickle.dumps(warning))
    assert (again, again.code, again.parameter) == (warning, "misfit", "rate")
    assert format_for_command(InputError(Message("'A': ", again))) == "'A': give --zeros"
    assert format_for_command(RowError(warning, 2)) == "row 3 (index 2): give --zeros"
    assert str(RowError(warning, 2)) == "row 3 (index 2): give zeros=True"
