"""Convert a page of the manual from the repository's Markdown to the site's.

A line `<!-- generate: SECTION -->` is replaced by that section of the reference, which comes from
`posterity.__all__` or from the commands' argument parsers.
"""

import argparse
import doctest
import inspect
import re
import textwrap
from collections.abc import Callable
from functools import partial
from importlib import import_module

import posterity
from posterity.cli.main import COMMANDS
from posterity.cli.parser import Parser

_DIRECTIVE = re.compile(r"<!-- generate: (\w+) -->")
_CODE_SPAN = re.compile(r"(`+).+?\1")
_CODE_SPAN_OR_SYNTAX = re.compile(r"(`[^`]+`)|[\\*_\[\]|`<&]")


def convert_line(line: str) -> list[str]:
    """Return the lines that replace `line` on the site."""
    if directive := _DIRECTIVE.fullmatch(line):
        return _SECTION_RENDERERS[directive[1]]().splitlines()
    if line == doctest.BLANKLINE_MARKER:
        return [""]
    if line.startswith("|"):
        # GitHub needs `\|` in a table's code spans, where Python-Markdown would show the backslash.
        return [_CODE_SPAN.sub(lambda span: span[0].replace("\\|", "|"), line)]
    return [line]


def render_api_directives(section: str) -> str:
    """Return a mkdocstrings directive for each public name that belongs to `section`."""
    names = [name for name in posterity.__all__ if _get_api_section(getattr(posterity, name)) == section]
    return "\n\n".join(f"::: posterity.{name}" for name in names)


def _get_api_section(member: object) -> str:
    if inspect.isfunction(member):
        return "functions"
    return "exceptions" if inspect.isclass(member) and issubclass(member, Exception) else "classes"


def render_commands() -> str:
    """Return a section for each command, with its description and a table for each group of options."""
    return "\n\n".join(map(_render_command, COMMANDS))


def _render_command(name: str) -> str:
    command = import_module(f"posterity.cli.commands.{name}")
    parser = Parser(prog=f"posterity {name}", add_help=False)
    command.add_arguments(parser)
    blocks = [f"## posterity {name}"]
    for paragraph in (command.__doc__ or "").strip().split("\n\n"):
        is_preformatted = any(line.startswith(" ") for line in paragraph.splitlines())
        blocks.append(
            f"```text\n{textwrap.dedent(paragraph)}\n```" if is_preformatted else _escape(paragraph)
        )
    for group in parser._action_groups:  # argparse has no public way to list a parser's options
        actions = [action for action in group._group_actions if action.help != argparse.SUPPRESS]
        if actions:
            blocks.append(f"**{_escape(group.title or '')}** {_escape(group.description or '')}")
            rows = [_render_option(parser, action) for action in actions]
            blocks.append("\n".join(["| argument | meaning |", "|---|---|", *rows]))
    return "\n\n".join(blocks)


def _render_option(parser: Parser, action: argparse.Action) -> str:
    formatter = argparse.HelpFormatter(parser.prog)
    formatter._set_color(False)
    description = _escape(formatter._expand_help(action)) if action.help else ""
    return f"| `{formatter._format_action_invocation(action)}` | {description} |"


def _escape(text: str) -> str:
    """Return help `text` as one line of Markdown, in which only its code spans are markup."""
    return _CODE_SPAN_OR_SYNTAX.sub(lambda match: match[1] or f"&#{ord(match[0])};", " ".join(text.split()))


_SECTION_RENDERERS: dict[str, Callable[[], str]] = {
    "commands": render_commands,
    **{name: partial(render_api_directives, name) for name in ("functions", "classes", "exceptions")},
}
