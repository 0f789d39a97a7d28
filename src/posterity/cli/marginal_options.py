"""The options that request marginal means, contrasts, slopes and tests of terms."""

import argparse
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

from posterity.belief import Belief, presentation
from posterity.display import Panel, Record, Table
from posterity.errors import InputError
from posterity.measurements.estimands.means.marginal_beliefs import MarginalBeliefs
from posterity.measurements.estimands.term_tests import TermTests, compute_term_tests
from posterity.measurements.results.fit import Fit
from posterity.measurements.results.protocols import format_summary
from posterity.numerics import FloatOrArray

ESTIMAND_OPTIONS = ("means", "contrasts", "slopes")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument_group("marginal effects ('C | D' splits them by the predictor D)").add_argument
    repeatable: dict[str, Any] = {"action": "append", "default": [], "metavar": "C"}
    add(
        "--means",
        help="the mean response at each level of a predictor; --at C=1,2 lists values",
        **repeatable,
    )
    add("--contrasts", help="the differences between those means", **repeatable)
    add("--ratio", action="store_true", help="with --contrasts, ratios in place of differences")
    add("--against", metavar="LEVEL", help="with --contrasts, only those against this level")
    add("--slopes", help="the average derivative of the mean response", **repeatable)
    add("--equal-weights", action="store_true", help="average over a balanced grid, not the observed rows")
    add("--outcome", metavar="LEVEL", help="average this level's probability (ordinal or categorical)")
    add("--test-terms", action="store_true", help="a type II test of each term of the formula")


def is_requested(args: argparse.Namespace) -> bool:
    """Return whether means, contrasts or slopes are requested."""
    return any(getattr(args, name, None) for name in ESTIMAND_OPTIONS)


def check_arguments(args: argparse.Namespace) -> None:
    if (args.ratio or args.against is not None) and not args.contrasts:
        raise InputError("--ratio and --against belong to --contrasts; add that, as in --contrasts wool")
    if (args.equal_weights or args.outcome is not None) and not is_requested(args):
        raise InputError("--equal-weights and --outcome belong to --means, --contrasts or --slopes; add one")


@dataclass
class MarginalOutput:
    """The requested results of one fit, each after its key in the JSON and the user's argument."""

    level: float
    estimates: list[tuple[str, str, Belief[FloatOrArray]]] = field(default_factory=list)
    term_tests: TermTests | None = None

    @staticmethod
    def from_arguments(
        args: argparse.Namespace, fit: Fit, at: dict[str, Any], level: float
    ) -> MarginalOutput:
        output = MarginalOutput(level, term_tests=compute_term_tests(fit) if args.test_terms else None)
        for option_name in ESTIMAND_OPTIONS:
            for argument in getattr(args, option_name):
                column, _, by = map(str.strip, argument.partition("|"))
                options = {
                    "by": by or None,
                    "at": {
                        name: _split_values(fit, name, value) if name in (column, by) else value
                        for name, value in at.items()
                    },
                    "weights": "equal" if args.equal_weights else "observed",
                    "outcome": args.outcome,
                    "random_effects": getattr(args, "random_effects", None),
                }
                if option_name == "contrasts":
                    options |= {"kind": "ratio" if args.ratio else "difference", "baseline": args.against}
                output.estimates.append(
                    (option_name, argument, getattr(fit, f"estimate_{option_name}")(column, **options))
                )
        return output

    @property
    def beliefs(self) -> list[Belief[FloatOrArray]]:
        return [belief for _, _, belief in self.estimates]

    def generate_tables(self) -> Iterator[Table]:
        for belief in self.beliefs:
            if isinstance(belief, MarginalBeliefs):
                yield belief.build_table(self.level)
            else:
                yield from presentation.build_page(belief, self.level).tables
        if self.term_tests:
            yield self.term_tests.build_table()

    def list_notes(self) -> list[str]:
        return [
            f"--{option_name} {argument}: {note}"
            for option_name, argument, belief in self.estimates
            if isinstance(belief, MarginalBeliefs)
            for note in belief.list_notes()
        ]

    def generate_panels(self) -> Iterator[Panel]:
        for belief in self.beliefs:
            if isinstance(belief, MarginalBeliefs):
                yield belief.build_panel(presentation.to_central_level(self.level))
            else:
                yield presentation.build_panel(belief, self.level)

    def to_dict(self) -> Record:
        record: Record = {}
        for option_name, argument, belief in self.estimates:
            if isinstance(belief, MarginalBeliefs):
                entry = belief.to_dict(self.level)
            else:
                summary = format_summary(
                    belief.ppf(presentation.get_summary_probabilities(self.level)), self.level
                )
                entry = {"name": belief.name, "estimates": [{"label": {}, **summary}]}
            record.setdefault(option_name, {})[argument] = entry
        if self.term_tests:
            record["term_tests"] = [test._asdict() for test in self.term_tests.tests]
        return record


def _split_values(fit: Fit, name: str, value: object) -> object:
    """Return the comma-separated values of --at as a list, unless the text is one level of the predictor."""
    formulas = fit.specification.formulas
    levels = formulas.spreads[name].values if formulas and name in formulas.spreads else ()
    if not isinstance(value, str) or "," not in value or value in levels:
        return value
    return [part.strip() for part in value.split(",")]
