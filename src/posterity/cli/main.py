"""The entry point: it dispatches to a subcommand, and turns any error into one message.

A subcommand is a module of `commands` with a docstring (its --help), `add_arguments(parser)` and `run(args)`.
A `PosterityWarning` that its answer does not carry is printed on standard error at the end.
"""

import gc
import io
import os
import shlex
import signal
import sys
import warnings
from collections.abc import Sequence
from importlib import import_module
from types import ModuleType
from typing import NoReturn

from posterity import __version__
from posterity.cli.parser import Parser
from posterity.cli.startup import import_command
from posterity.errors import InputError, NoAnswerError, PosterityWarning, format_for_command

COMMANDS = {
    "fit": "fit a distribution to measurements",
    "compare": "rank the distributions that could describe measurements",
    "curve": "fit a curve through points, and read values off it",
    "rate": "estimate a rate from successes and trials",
    "ab": "compare the arms of an A/B test, and decide",
    "plan": "find the size that an A/B test needs",
    "categories": "estimate the share of each category, and of unseen ones",
    "bayes": "weigh causes by Bayes' rule",
    "train": "train a text classifier",
    "predict": "predict each row with a trained classifier or a saved fit",
    "evaluate": "score a classifier on labelled texts",
    "explain": "show the words behind one prediction",
    "suspects": "list the training rows whose label looks wrong",
    "shares": "estimate the share of each class among unlabelled texts",
}

_HELP = """\
usage: posterity COMMAND [options]

Bayesian estimates from everyday data: measurements, counts and text.

commands:
{commands}

examples:
  posterity fit lifetimes.csv --column hours --family weibull --plot fit.png
  posterity rate 3/10
  posterity ab 120/1000 150/1000 --report test.html
  posterity train tickets.csv --text message --label team -o tickets.model

`posterity COMMAND --help` lists a command's options; --version prints the version."""


class _TerminationSignal(BaseException):
    """SIGTERM or SIGHUP as an exception, so that temporary files are removed while the stack unwinds."""


def main(argv: Sequence[str] | None = None) -> int:
    """Run the command and return its exit status. Without `argv`, the process is the command's own."""
    if argv is None:
        _configure_process()
    try:
        _dispatch_command(list(sys.argv[1:] if argv is None else argv), is_own_process=argv is None)
        sys.stdout.flush()
    except BrokenPipeError:  # the reader, such as `head`, has stopped reading
        return 141
    except (InputError, NoAnswerError, OSError, MemoryError) as error:
        _print_message("error", _describe_error(error))
        return 2
    except KeyboardInterrupt:
        return 128 + signal.SIGINT
    except _TerminationSignal as termination:
        return 128 + termination.args[0]
    except SystemExit as request:  # after --help
        return int(request.code or 0)
    finally:
        if argv is None:
            _prepare_exit()
    return 0


def _configure_process() -> None:
    def raise_terminated(number: int, _: object) -> NoReturn:
        raise _TerminationSignal(number)

    for number in signal.Signals:
        if number.name in ("SIGTERM", "SIGHUP") and signal.getsignal(number) is signal.SIG_DFL:  # not nohup
            signal.signal(number, raise_terminated)
    # The matrices are small, and BLAS threads spin while NumPy and SciPy are being imported.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    os.environ["MPLBACKEND"] = "agg"  # a notebook that runs the command passes on a backend that we may lack
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")


def _prepare_exit() -> None:
    try:
        sys.stdout.flush()
    except OSError:  # a closed pipe or a full disk, of which Python would complain again at exit
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    gc.freeze()  # otherwise the exit searches all imported objects for garbage


def _dispatch_command(arguments: list[str], *, is_own_process: bool) -> None:
    if arguments[:1] == ["help"]:
        arguments = [*arguments[1:2], "--help"]
    if not arguments or arguments[0] in ("-h", "--help"):
        print(
            _HELP.format(
                commands="\n".join(f"  {name:<12}{description}" for name, description in COMMANDS.items())
            )
        )
    elif arguments[0] in ("-V", "--version"):
        print(f"posterity {__version__}")
    elif arguments[0] in COMMANDS:
        module_name = f"posterity.cli.commands.{arguments[0]}"
        command = import_command(module_name) if is_own_process else import_module(module_name)
        _run_command(command, *arguments)
    else:
        raise InputError(f"there is no command {arguments[0]!r}; choose from {', '.join(COMMANDS)}")


def _run_command(command: ModuleType, name: str, *arguments: str) -> None:
    parser = Parser(prog=f"posterity {name}", description=command.__doc__)
    command.add_arguments(parser)
    args = parser.parse(list(arguments))
    args.command_line = shlex.join(["posterity", name, *arguments])
    args.shown_messages = set()
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("default", PosterityWarning)
        command.run(args)
    for file, encoding in args.table.get_guessed_encodings().items() if hasattr(args, "table") else ():
        _print_message("note", f"{file} was read as {encoding}; if its text looks wrong, give --encoding")
    if caught:
        shown_messages = "\n".join(args.shown_messages)
        for message in dict.fromkeys(format_for_command(warning.message) for warning in caught):
            if message not in args.shown_messages and message not in shown_messages:
                _print_message("warning", message)


def _describe_error(error: Exception) -> str:
    if isinstance(error, MemoryError):
        return "the memory ran out; close other programs, or try a part of the data"
    if isinstance(error, OSError) and error.strerror:
        return f"{error.filename}: {error.strerror}" if error.filename else error.strerror
    return format_for_command(error)


def _print_message(kind: str, message: str) -> None:
    from posterity.display import escape_controls

    print(f"posterity: {kind}: {escape_controls(message)}", file=sys.stderr)
