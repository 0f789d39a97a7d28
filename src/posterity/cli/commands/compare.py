"""Rank the distributions that could describe measurements, and say whether even the best fits.

  posterity compare servings.csv
  posterity compare returns.csv --column hours --event failed --family weibull,lognormal,gamma
  posterity compare floods.csv --column flow --return-level 100
  posterity compare linear.model curved.model --quantile 0.1 --at temp=130

The families are ranked by AICc, and questions are averaged over them. Counts
are never ranked against densities. In place of a table, give the files that
`fit --save` or `curve --save` wrote for the same rows, to rank those fits.
"""

import argparse
import os
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Sequence
from functools import partial
from typing import TYPE_CHECKING, NoReturn

from posterity.belief import Belief, presentation
from posterity.cli import data_options, estimands, inputs, model_options, output
from posterity.cli.option_values import parse_assignments
from posterity.columns import Label, get_declared_levels, sort_levels
from posterity.container import FIT_FORMAT_NAME, read_format_name
from posterity.display import Figure, Page, Record, Table, build_data_frame, format_number
from posterity.errors import InputError
from posterity.measurements.api.comparing import compare
from posterity.measurements.api.fitting import mixture
from posterity.measurements.estimands.formatting import format_count
from posterity.measurements.plots.multiple_fits import build_best_family_figure
from posterity.measurements.results.comparison import Comparison
from posterity.measurements.results.elpd_comparison import ElpdComparison
from posterity.measurements.results.fit import Fit
from posterity.measurements.results.serialization import tabulate_comparisons

if TYPE_CHECKING:
    import polars as pl


def add_arguments(parser: argparse.ArgumentParser) -> None:
    _add_table_arguments(parser)
    estimands.add_arguments(parser)
    estimands.add_level_arguments(parser)
    parser.add_argument("-o", "--output", metavar="OUT.csv", help="write the ranking")
    output.add_arguments(parser)
    inputs.add_arguments(parser)


def _add_table_arguments(parser: argparse.ArgumentParser) -> None:
    """Add the files, and the options that saved fits do not take."""
    data_options.add_arguments(parser)
    add = parser.add_argument
    add("--family", "--families", action="append", metavar="F,G", help="by default all that suit the data")
    add("--counts", action=argparse.BooleanOptionalAction, help="whether whole numbers are counts")
    model_options.add_family_arguments(add)
    model_options.add_pooled_argument(add)
    model_options.add_prior_argument(add)
    add("--cross-validate", action="store_true", help="also rank by the leave-one-out elpd")


def run(args: argparse.Namespace) -> None:
    if any(map(_is_saved_fit, args.files)):
        _compare_saved_fits(args)
        return
    family_names = dict.fromkeys(
        argument.strip() for family_list in args.family or () for argument in family_list.split(",")
    )
    estimands.check_arguments(args)
    data_options.check_arguments(args)
    values, name, options = data_options.read_data(
        args, tries_all_families=not (family_names or args.formula)
    )
    families = list(map(model_options.parse_family, family_names))
    if args.components is not None:
        if not families:
            raise InputError("--components adds a mixture of each family that is named; add --family")
        families += [mixture(family, args.components) for family in families]
    options |= {
        "priors": model_options.parse_priors(args.prior, _refuse_partial_flat_prior),
        "zeros": args.zeros,
        "cured": args.cured,
    }
    result = compare(values, families or None, counts=args.counts, **options)
    if args.by is not None:
        labels = sort_levels(result, get_declared_levels(options["by"]), natural=True)
        _show_groups(args, {label: result[label] for label in labels})
    else:
        _show_comparison(args, result, name)


def _refuse_partial_flat_prior(named_priors: dict[str, str]) -> NoReturn:
    raise InputError("the families differ in their parameters; name each --prior, or give flat alone")


def _is_saved_fit(path: str) -> bool:
    try:  # opening a pipe would consume it
        return os.path.isfile(path) and read_format_name(path) == FIT_FORMAT_NAME
    except InputError:
        return False


def _compare_saved_fits(args: argparse.Namespace) -> None:
    from posterity.measurements.results.storage.reading import load_fit

    fits = {path: load_fit(path) for path in args.files}
    defaults = argparse.ArgumentParser()
    _add_table_arguments(defaults)
    inputs.add_arguments(defaults)
    for name, default in vars(defaults.parse_args(["-"])).items():
        if name not in ("files", "date_format", "time_unit") and getattr(args, name) != default:
            flag = "no-quotes" if name == "quotes" else name.replace("_", "-")
            raise InputError(f"saved fits hold no rows, and are ranked as they are; leave out --{flag}")
    estimands.check_arguments(args)
    label_names, time_units = {"group"}, set()
    at_names = parse_assignments(args.at, "--at", "exposure=2").keys()
    for path, fit in fits.items():
        if not isinstance(fit, Fit):
            raise InputError(f"{path} holds a fit for each group; compare the table itself, with --by")
        label_names |= (
            {v.name for v in formulas.variables} if (formulas := fit.specification.formulas) else set()
        )
        if at_names & fit.list_row_variables().keys():
            time_units.add(fit.build_summary().inputs.time_unit or "days")
    if len(time_units) > 1:
        raise InputError(
            f"the fits read durations in {' and '.join(sorted(time_units))}, so --at is ambiguous; "
            "fit them with the same --time-unit"
        )
    args.time_unit = args.time_unit or next(iter(time_units - {"days"}), None)
    if len(fits) < 2:
        raise InputError(f"{args.files[0]} holds one saved fit; give a second one to compare it with")
    _show_comparison(args, compare(fits), "", label_names)


def _show_comparison(
    args: argparse.Namespace, result: Comparison, name: str, label_names: Collection[str] = ()
) -> None:
    validation = result.cross_validate() if args.cross_validate else None
    if output.write_table(args, lambda: _append_elpd(result.table(), [result], [validation])):
        return
    answers, level = estimands.compute_estimands(args, result, label_names), estimands.get_level(args)
    args.shown_messages.update(result.warnings)  # an averaged answer needs no warning of near ties

    def build_page() -> Page:
        page = result.build_page(level, name=name, answers=answers)
        if not validation:
            return page
        return page._replace(
            tables=[*page.tables, validation.build_table()], warnings=[*page.warnings, *validation.warnings]
        )

    def generate_figures() -> Iterator[Figure]:
        yield from result.build_figures(name=name)
        if validation:
            yield validation.build_figure()

    record = partial(_build_record, result, level, answers, validation)
    output.show_result(args, build_page, record, generate_figures)


def _build_record(
    result: Comparison, level: float, answers: Sequence[Belief], validation: ElpdComparison | None
) -> Record:
    return result.to_dict(level, answers) | ({"cross_validation": validation.to_dict()} if validation else {})


def _append_elpd(
    table: pl.DataFrame, results: Iterable[Comparison], validations: Iterable[ElpdComparison | None]
) -> pl.DataFrame:
    """Add the elpd and its difference from the best to `table`, which has a row for each fit of `results`."""
    rows = []
    for result, validation in zip(results, validations, strict=True):
        if not validation:
            return table
        by_label = {row["model"]: row for row in validation.to_dict()["models"]}
        rows += [by_label.get(label, {}) for label in result.fits]
    names = {"elpd": "elpd"} | {f"elpd_{name}": name for name in ("se", "difference", "difference_se")}
    return table.hstack(
        build_data_frame({heading: [row.get(name) for row in rows] for heading, name in names.items()})
    )


def _show_groups(args: argparse.Namespace, results: dict[Label, Comparison]) -> None:
    if not results:
        raise InputError("no group has enough usable values to rank the families; leave out --by")
    for label, comparison in results.items():
        args.shown_messages.update(f"{label!r}: {warning}" for warning in comparison.warnings)
    validations = {
        label: result.cross_validate() if args.cross_validate else None for label, result in results.items()
    }
    if output.write_table(
        args, lambda: _append_elpd(tabulate_comparisons(results), results.values(), validations.values())
    ):
        return
    level = estimands.get_level(args)
    answers = {label: estimands.compute_estimands(args, comparison) for label, comparison in results.items()}
    tables = [
        Table(
            ["group", *presentation.format_headings(level)],
            [
                [label, *presentation.format_cells(belief, level)]
                for label, belief in zip(results, beliefs, strict=True)
            ],
            f"The {beliefs[0].name}, averaged over the families",
        )
        for beliefs in zip(*answers.values(), strict=True)
    ]
    elpd_tables = {label: validation.build_table() for label, validation in validations.items() if validation}
    if first := next(iter(elpd_tables.values()), None):
        elpd_rows = [[label, *row] for label, table in elpd_tables.items() for row in table.rows]
        tables.append(first._replace(columns=["group", *first.columns], rows=elpd_rows))
    rows = [
        [
            label,
            format_count(comparison.fits[comparison.best].n),
            comparison.best + " (fits badly)" * comparison.fits_badly,
            format_number(comparison.p_value, digits=2),
            ", ".join(comparison.close[1:]),
        ]
        for label, comparison in results.items()
    ]
    best_families = [comparison.best for comparison in results.values()]
    ((family, group_count),) = Counter(best_families).most_common(1)
    page = Page(
        f"Families compared in each group of {args.by}",
        f"{family} is the best family in {group_count:,} of {len(results):,}.",
        [*tables, Table(["group", "n", "best", "fit p", "too close to call"], rows)],
    )

    def build_record() -> Record:
        return {
            "groups": [
                {"group": label, **_build_record(results[label], level, answers[label], validations[label])}
                for label in results
            ]
        }

    output.show_result(args, page, build_record, [build_best_family_figure(best_families)])
