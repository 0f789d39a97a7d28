"""Compare the arms of an A/B test on any metric, and say which to choose or to go on.

posterity ab old=120/1000 new=150/1000 bold=141/1000 --higher-is-better --report test.html
posterity ab old=mean=52.1,sd=30,n=4000 new=mean=53.9,sd=31,n=4100
posterity ab visits.csv --by variant --unit user_id --metric revenue --covariate revenue_before
posterity ab visits.csv --by variant --unit user_id --metric bought --metric seconds \\
    --quantile seconds=95% --higher-is-better --better seconds=lower --guardrail seconds=5%
"""

import argparse
import os
import re
from collections.abc import Sequence
from contextlib import suppress
from functools import partial
from itertools import cycle
from typing import TYPE_CHECKING, Any

from posterity.cli import inputs, output, trials
from posterity.cli.option_values import parse_fraction, parse_named_numbers
from posterity.columns import ColumnKind
from posterity.counts.experiments import ABTest, ABTests, SummaryStatistics, ab
from posterity.counts.experiments.repeated_units import check_repeated_units
from posterity.errors import InputError

if TYPE_CHECKING:
    from posterity.tables import FileColumn, FileTable

STATISTICS_PATTERN = re.compile(r"(?:(.+?)=)??((?:mean|sd|n)=[^/]*,\s*(?:mean|sd|n)=[^/]*)")
FILE_OPTIONS = "unit", "segment", "strata", "covariate", "per", "quantile", "guardrail", "sd", "n"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    trials.add_arguments(parser, groups="the arm of each row", priors="jeffreys, haldane")
    add = parser.add_argument
    add_repeatable = partial(add, action="append")
    add_repeatable(
        "--metric", metavar="C[=VALUE]", help="numbers, or yes and no; the first of several decides"
    )
    inputs.add_wide_argument(add)
    add("--unit", metavar="COLUMN", help="whose each row is, as a user's id; none if rows are independent")
    add_repeatable("--per", metavar="[METRIC=]COLUMN", help="compare the metric's sum over this column's sum")
    add_repeatable(
        "--quantile", metavar="[METRIC=]P", help="compare this quantile, such as 0.95, not the mean"
    )
    add_repeatable(
        "--covariate", metavar="COLUMN", help="numbers from before the test, to reduce the variance"
    )
    add("--strata", metavar="COLUMN", help="compare within these groups, weighted by their sizes")
    add("--segment", metavar="COLUMN", help="also compare the arms within each of these groups")
    add_repeatable("--sd", metavar="COLUMN", help="if each row summarises a sample whose mean is --metric")
    add_repeatable("--n", metavar="COLUMN", help="the size of that sample")
    add("--baseline", metavar="NAME", help="the arm that changes are measured from (control, or the first)")
    add_repeatable("--better", metavar="[METRIC=]WAY", help="higher or lower, for all metrics or for one")
    add_repeatable("--guardrail", metavar="METRIC=P", help="the largest tolerable worsening, such as 5%%")
    add_repeatable("--split", metavar="A=0.9,B=0.1", help="the intended shares of the arms (equal), or any")
    add("--threshold", type=parse_fraction, metavar="LOSS", help="the expected loss that is tolerable")
    add("--days", type=float, metavar="N", help="how long the test has run, to be told the rest in days")
    output.add_arguments(parser)
    inputs.add_arguments(parser)


def run(args: argparse.Namespace) -> None:
    options = {"baseline": args.baseline, "prior": args.prior, "split": _parse_split(args.split)}
    if args.metric and args.successes:
        raise InputError("give the outcome with --metric or with --successes, not both")
    if args.wide:
        value_column = inputs.melt_input(args)
        args.metric = args.metric or (None if args.successes else [value_column])
    if arms := _parse_inline_statistics(args) or trials.parse_inline_counts(
        args, "--metric" if args.metric else "--successes"
    ):
        for name in FILE_OPTIONS:
            if getattr(args, name):
                raise InputError(
                    f"--{name} is for columns of a file, which typed counts and summaries do not have"
                )
        result = ab(arms, better=_parse_directions(args, [""]), **options)
    else:
        result = _analyze_files(args, options)
    settings = args.level, args.threshold, args.days
    output.show_result(
        args,
        partial(result.build_page, *settings),
        partial(result.to_dict, *settings),
        result.build_figures(args.level),
    )


def _analyze_files(args: argparse.Namespace, options: dict[str, Any]) -> ABTest | ABTests:
    if args.by is None:
        raise InputError("name the column that tells the arms apart with --by")
    names = args.metric or [args.successes]
    if len(set(names)) < len(names):
        raise InputError("the same --metric is given twice; give each once")
    denominators = _parse_per_metric(args.per, names, "--per")
    table = inputs.open_table(args, expected=list(denominators.values()))
    trial_counts = None if args.trials is None else table.numbers(args.trials)
    if args.sd or args.n:
        metrics: dict[str, Any] = _read_statistics(table, names, args.sd or [], args.n or [])
    else:
        metrics = {
            name: (table.get_metric_column if args.metric else table.get_outcome_column)(name, trial_counts)
            for name in names
        }
    by = table.labels(args.by)
    has_units = args.unit is not None and (args.unit.lower() != "none" or table.has_column(args.unit))
    if args.unit is None and not args.sd:
        used = {name.partition("=")[0].lower() for name in (*args.named_columns, *denominators.values())}
        used |= {name.lower() for name in args.named_columns}
        check_repeated_units(_get_id_candidates(table, used), by)
    quantiles = _parse_per_metric(args.quantile, names, "--quantile")
    guardrails = parse_named_numbers(args.guardrail or [], "--guardrail", "crashed=5%")
    result = ab(
        metrics if len(names) > 1 else metrics[names[0]],
        trial_counts,
        by=by,
        unit=table.get_id_column(args.unit) if has_units else None,
        per={metric: table.get_metric_column(column) for metric, column in denominators.items()},
        quantile={metric: _parse_fraction(text, "--quantile") for metric, text in quantiles.items()},
        covariate={name: table.get_metric_column(name) for name in args.covariate}
        if args.covariate
        else None,
        strata=None if args.strata is None else table.labels(args.strata),
        segment=None if args.segment is None else table.labels(args.segment),
        better=_parse_directions(args, names),
        guardrails={_match_metric(name, names): limit for name, limit in guardrails.items()},
        name=None if len(names) > 1 else names[0],
        **options,
    )
    if args.successes and not result.is_rate:
        raise InputError(
            f"{args.successes} is not a rate of yes and no; give the --trials that it counts successes in, "
            "or compare its values with --metric"
        )
    return result


def _get_id_candidates(table: FileTable, used: set[str]) -> dict[str, FileColumn]:
    """Return the columns that no option uses, as ids. One that a file lacks or has twice cannot be a unit."""
    candidates = {}
    for name in table.names:
        with suppress(InputError):
            if name.lower() not in used and table.infer_kind(name) != ColumnKind.VECTOR:
                candidates[name] = table.get_id_column(name)
    return candidates


def _read_statistics(
    table: FileTable, means: Sequence[str], sds: Sequence[str], sizes: Sequence[str]
) -> dict[str, SummaryStatistics]:
    if len(sds) != len(means) or len(sizes) not in (1, len(means)):
        raise InputError("summary statistics need an --sd for each --metric, and one --n for all or for each")
    return {
        mean: SummaryStatistics(table.numbers(mean), table.numbers(sd), table.numbers(size))
        for mean, sd, size in zip(means, sds, cycle(sizes), strict=False)
    }


def _parse_inline_statistics(args: argparse.Namespace) -> dict[str, SummaryStatistics]:
    """Return arguments such as `B=mean=53.9,sd=31,n=4100` by name; nothing if there are none."""
    matches = [None if os.path.exists(text) else STATISTICS_PATTERN.fullmatch(text) for text in args.files]
    if not any(matches):
        return {}
    if args.metric or args.successes or args.trials or args.by:
        raise InputError(
            "--metric, --successes, --trials and --by are for columns of a file, not typed summaries"
        )
    example, arms = "B=mean=53.9,sd=31,n=4100", []
    for text, match in zip(args.files, matches, strict=True):
        fields = parse_named_numbers([match[2]], "a summary", example) if match else {}
        if not match or fields.keys() != {"mean", "sd", "n"}:
            raise InputError(f"write every arm with its mean, sd and n, as in {example}, not {text!r:.60}")
        arms.append((match[1], SummaryStatistics(**fields)))
    return trials.assign_names(arms)


def _parse_per_metric(arguments: Sequence[str] | None, metrics: Sequence[str], flag: str) -> dict[str, str]:
    """Return the values of `[METRIC=]VALUE` arguments by metric. A named value overrides the one for all."""
    splits = (argument.rpartition("=") for argument in arguments or ())
    pairs = [(_match_metric(name, metrics), value) for name, _, value in splits]
    values = dict(pairs)
    if len(values) < len(pairs):
        raise InputError(f"{flag} is given twice; give it once for all metrics, or once for each")
    return (dict.fromkeys(metrics, values.pop("")) if "" in values else {}) | values


def _match_metric(name: str, metrics: Sequence[str]) -> str:
    """Return the metric as `--metric` spells it, since the names of columns match in any letter case."""
    matches = [metric for metric in metrics if metric.casefold() == name.casefold()]
    return matches[0] if len(matches) == 1 else name


def _parse_directions(args: argparse.Namespace, metrics: Sequence[str]) -> Any:
    return _parse_per_metric([*(args.better or ()), *filter(None, [args.direction])], metrics, "a direction")


def _parse_fraction(text: str, flag: str) -> float:
    try:
        return parse_fraction(text)
    except argparse.ArgumentTypeError as error:
        raise InputError(f"{flag}: {error}") from None


def _parse_split(arguments: list[str] | None) -> dict[str, float] | str | None:
    if arguments == ["any"]:
        return "any"
    return None if arguments is None else parse_named_numbers(arguments, "--split", "A=0.9,B=0.1")
