"""Find how many units each arm of an A/B test needs.

posterity plan --rate 4% --lift 10% --per-day 5000
posterity plan --rate 4% --lift 10% --arms 3 --sequential
posterity plan --mean 52 --sd 30 --difference 2 --correlation 0.6 --split control=0.9,new=0.1
"""

import argparse

from posterity.cli import output
from posterity.cli.option_values import (
    parse_fraction,
    parse_named_numbers,
    parse_positive_int,
    parse_proportion,
)
from posterity.counts.experiments import plan


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--rate", type=parse_proportion, metavar="P", help="the baseline's rate, for outcomes of yes and no")
    add("--mean", type=float, metavar="X", help="instead, the baseline's mean")
    add("--sd", type=float, metavar="X", help="and the standard deviation of one unit's value")
    add("--lift", type=parse_fraction, metavar="L", help="the relative change to find, such as 0.1 or 10%%")
    add("--difference", type=parse_fraction, metavar="D", help="instead, the change in the metric's units")
    add("--power", type=parse_proportion, default=0.8, metavar="P", help="how often to find it (0.8)")
    add("--prob-best", type=parse_proportion, metavar="P", help="how sure to be, at one look (0.975)")
    add("--sequential", action="store_true", help="instead, plan for a result that is clear on any day")
    add("--arms", type=parse_positive_int, metavar="N", help="the number of arms, with the baseline (2)")
    add("--split", action="append", metavar="A=0.9,B=0.1", help="the shares of the arms (equal)")
    add("--correlation", type=parse_fraction, default=0.0, metavar="R", help="of the metric with a covariate")
    add("--per-day", type=float, metavar="N", help="the units that enter the test each day, in all arms")
    output.add_arguments(parser, plot=False, report=False)


def run(args: argparse.Namespace) -> None:
    effect = {
        name: getattr(args, name) for name in ("rate", "mean", "sd", "lift", "difference", "correlation")
    }
    design = {name: getattr(args, name) for name in ("power", "prob_best", "sequential", "arms", "per_day")}
    split = parse_named_numbers(args.split, "--split", "A=0.9,B=0.1") if args.split else None
    result = plan(**effect, **design, split=split)
    output.show_result(args, result.build_page, result.to_dict)
