"""Estimate a rate from successes and trials, or rank the rates of groups.

  posterity rate 3/10
  posterity rate 0/12 --prior jeffreys --next 100
  posterity rate reviews.csv --successes good --trials reviews --by seller --prior pooled

Without --by, the rows of a file are added up, unless the prior is pooled: then each row is a group.
"""

import argparse
from functools import partial

from posterity.cli import inputs, output, trials
from posterity.cli.option_values import parse_positive_int, parse_proportion
from posterity.counts.rates import Rate, Rates
from posterity.counts.rates.api import estimate_rates
from posterity.counts.rates.priors import parse_prior
from posterity.counts.rates.totals import parse_named_counts, sum_counts
from posterity.errors import InputError


def add_arguments(parser: argparse.ArgumentParser) -> None:
    trials.add_arguments(parser, groups="one rate for each label", priors="jeffreys, haldane, pooled")
    add = parser.add_argument
    add("--hdi", dest="kind", action="store_const", const="hdi", default="central", help="shortest intervals")
    add("--next", type=parse_positive_int, metavar="M", help="predict the successes in the next M trials")
    add("--above", type=parse_proportion, metavar="P", help="give the probability that the rate is above P")
    add("--top", type=parse_positive_int, default=20, metavar="N", help="how many groups to print (20)")
    add("-o", "--output", metavar="OUT.csv", help="write the ranking of all groups")
    output.add_arguments(parser)
    inputs.add_arguments(parser)


def run(args: argparse.Namespace) -> None:
    prior, inline_counts = parse_prior(args.prior or "laplace"), trials.parse_inline_counts(args)
    if len(inline_counts) > 1:
        result = estimate_rates(parse_named_counts(inline_counts, "group"), prior, better=args.direction)
    elif inline_counts:
        result = estimate_rates(
            sum_counts(*inline_counts.popitem()[1]), prior, is_single=True, better=args.direction
        )
    else:
        table, is_single = inputs.open_table(args), args.by is None and not (prior is None and args.trials)
        trial_counts = None if args.trials is None else table.numbers(args.trials)
        by = None if args.by is None else table.labels(args.by)
        totals = sum_counts(
            table.get_outcome_column(args.successes, trial_counts), trial_counts, by, keep_rows=not is_single
        )
        result = estimate_rates(totals, prior, is_single=is_single, better=args.direction)
    if isinstance(result, Rate):
        _show_rate(args, result)
    else:
        _show_ranking(args, result)


def _show_rate(args: argparse.Namespace, result: Rate) -> None:
    if args.output:
        raise InputError("--output writes a ranking of groups; for one rate use --json")
    options = {"level": args.level, "kind": args.kind, "above": args.above, "next_trials": args.next}
    output.show_result(
        args,
        partial(result.build_page, **options),
        partial(result.to_dict, **options),
        result.build_figures(args.level),
    )


def _show_ranking(args: argparse.Namespace, result: Rates) -> None:
    if args.next:
        raise InputError("--next is about one rate; give that group's counts, as in 3/10")
    options = {"level": args.level, "kind": args.kind, "above": args.above}
    if not output.write_table(args, partial(result.table, **options)):
        page = partial(result.build_page, max_rows=args.top, **options)
        output.show_result(
            args, page, partial(result.to_dict, **options), result.build_figures(args.level, args.kind)
        )
