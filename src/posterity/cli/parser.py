"""The parser of every command's options, and what it refuses for all of them.

An option's metavar says what its value is, to the user and to the checks here:

    C, COLUMN, C[=VALUE]    the name of a column, which helps to find the header and the sheet
    FILE, MODEL             a file that is read
    OUT.csv, OUT.png, ...   a file that is written, as is the value of -o
"""

import argparse
import os
import re
import stat
import sys
from collections.abc import Iterator, Sequence
from contextlib import suppress
from difflib import get_close_matches
from functools import partial
from pathlib import Path
from typing import Any, NoReturn

from posterity.errors import InputError

_COLUMN = re.compile(r"(C|COLUMN)\b")
_INPUT = re.compile(r"(.*\|)?(FILE|MODEL)\b")
_OUTPUT = re.compile(r"OUT\b")
_UNKNOWN_FLAG = re.compile(r"unrecognized arguments: --([\w-]{1,60})")


class _StoreOnce(argparse.Action):
    """Stores a value as argparse does, except that a second one is an error instead of winning."""

    def __call__(self, parser: Any, namespace: argparse.Namespace, values: Any, flag: Any = None) -> None:
        if flag and (earlier := parser.seen_flags.get(self.dest)):
            is_repeated = earlier in self.option_strings
            parser.error(
                f"{flag} is given twice; give it once" if is_repeated else f"give {earlier} or {flag}"
            )
        parser.seen_flags[self.dest] = flag
        setattr(namespace, self.dest, self.const if self.nargs == 0 else values)


class Parser(argparse.ArgumentParser):
    """Options are repeatable only if their action is "append" or "extend"."""

    def __init__(self, **options: Any) -> None:
        super().__init__(formatter_class=argparse.RawDescriptionHelpFormatter, **options)
        self.seen_flags: dict[str, str] = {}
        self.register("action", None, _StoreOnce)
        self.register("action", "store", _StoreOnce)
        self.register("action", "store_const", partial(_StoreOnce, nargs=0))
        self.register("action", "store_true", partial(_StoreOnce, nargs=0, const=True, default=False))
        self.register("action", "store_false", partial(_StoreOnce, nargs=0, const=False, default=True))
        # By itself argparse takes -1e3, -5:5, -inf and -1/5 for options.
        self._negative_number_matcher = re.compile(r"-(\.?\d|inf(inity)?\b)", re.IGNORECASE)

    def error(self, message: str) -> NoReturn:
        if unknown := _UNKNOWN_FLAG.match(message):
            flags = [flag.lstrip("-") for flag in self._option_string_actions if flag.startswith("--")]
            similar = get_close_matches(unknown[1], flags, 2)
            message += f"; did you mean --{' or --'.join(similar)}?" if similar else ""
        raise InputError(f"{message} (see `{self.prog} --help`)")

    def parse(self, arguments: Sequence[str]) -> argparse.Namespace:
        """Return the options, with the columns that they name as `named_columns`."""
        args = self.parse_intermixed_args(arguments)
        for name in ("json", "plot", "report") if getattr(args, "output", None) == "-" else ():
            if getattr(args, name, None):
                raise InputError(f"-o - prints the table alone; give -o a file name, or leave out --{name}")
        args.named_columns = [name for _, name in self._iter_values(args, _COLUMN)]
        outputs = [(flag, path) for flag, path in self._iter_values(args, _OUTPUT) if path != "-"]
        # `train --update M -o M` is meant to replace M.
        inputs = [path for flag, path in self._iter_values(args, _INPUT) if flag != "--update"]
        _check_distinct_inputs(inputs)
        _check_outputs(outputs, inputs)
        return args

    def _iter_values(self, args: argparse.Namespace, kind: re.Pattern[str]) -> Iterator[tuple[str, str]]:
        """Yield the flag and each value of the options of one kind."""
        for action in self._actions:
            if kind.match("OUT" if action.dest == "output" else str(action.metavar)):
                value, flag = getattr(args, action.dest, None), "".join(action.option_strings[:1])
                values = value if isinstance(value, list) else [value]
                yield from ((flag, value) for value in values if isinstance(value, str))


def _check_distinct_inputs(inputs: list[str]) -> None:
    first_indices: dict[object, int] = {}
    for number, path in enumerate(inputs):
        identity = _identify_file(path) or (path if path == "-" else number)
        if (earlier := first_indices.setdefault(identity, number)) != number:
            problem = (
                "is given twice" if inputs[earlier] == path else f"is the same file as {inputs[earlier]}"
            )
            raise InputError(f"{path} {problem}, so its rows would count twice; give it once")
    for path in inputs:
        if _identify_parents(path) & first_indices.keys():
            raise InputError(f"{path} is in a directory that is given too, so its rows would count twice")


def _check_outputs(outputs: list[tuple[str, str]], inputs: list[str]) -> None:
    """Refuse, before any work is done, to write over an input or another output, or where no file can go."""
    from posterity.atomic import check_writable

    input_ids = {_identify_file(path) for path in inputs} - {None} if outputs else set()
    written: dict[str, str] = {}
    for flag, path in outputs:
        real_path = os.path.realpath(path)
        if (
            _identify_file(path) in input_ids or _identify_file(real_path) in input_ids
        ):  # they differ for absent/../data.csv
            raise InputError(f"{path} is also an input, and would be lost; choose another name for {flag}")
        if _identify_parents(path) & input_ids:
            raise InputError(
                f"{path} is in a directory that is read as input; choose another location for {flag}"
            )
        if (other := written.setdefault(real_path, flag)) != flag:
            raise InputError(f"{other} and {flag} would both write {path}; give each a name of its own")
        check_writable(path)


def _identify_parents(path: str) -> set[object]:
    return {
        _identify_file(str(directory)) for directory in Path(os.path.realpath(path)).parents if path != "-"
    }


def _identify_file(path: str) -> tuple[int, int] | None:
    """Return the device and inode, which are the same under every name or link."""
    with suppress(OSError, ValueError, AttributeError):  # no such file, or no standard input
        status = os.fstat(sys.stdin.fileno()) if path == "-" else os.stat(path)
        if stat.S_ISREG(status.st_mode) or stat.S_ISDIR(status.st_mode):
            return status.st_dev, status.st_ino
    return None
