"""Weigh causes by Bayes' rule.

posterity bayes --prior ill=1%,well=99% --likelihood ill=0.9,well=0.05
posterity bayes --likelihood fair=0.5,bent=0.8 --likelihood fair=0.5,bent=0.2 --plot causes.png
"""

import argparse

from posterity.cli import output
from posterity.cli.option_values import parse_named_numbers
from posterity.counts.causes import bayes


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--prior", nargs="+", metavar="A=P,B=P", help="each cause's probability or weight; equal by default")
    add(
        "--likelihood",
        nargs="+",
        action="append",
        required=True,
        metavar="A=P,B=P",
        help="the probability of one observation under each cause; repeat it for each observation",
    )
    add("--log", action="store_true", help="the likelihoods are natural logarithms")
    output.add_arguments(parser, report=False)


def run(args: argparse.Namespace) -> None:
    example = "ill=0.9,well=0.05"
    likelihoods = [parse_named_numbers(arguments, "--likelihood", example) for arguments in args.likelihood]
    prior = dict.fromkeys(likelihoods[0], 1.0)
    if args.prior:
        prior = parse_named_numbers(args.prior, "--prior", "ill=0.01,well=0.99")
    causes = bayes(prior, *likelihoods, log=args.log)
    output.show_result(args, causes.build_page, causes.to_dict, lambda: [causes.build_panel()])
